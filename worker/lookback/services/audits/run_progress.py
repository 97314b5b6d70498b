"""The progress of a running run, which the worker that holds it stores in its row."""

from dataclasses import dataclass
from typing import Self

from lookback.database.runs import Run


@dataclass(frozen=True)
class RunProgress:
    """A run's current step. The counts are 0 for a run that one worker reads alone."""

    step: str
    slices_done: int
    slices_total: int  # it grows when a check reads another period

    @classmethod
    def from_run(cls, run: Run) -> Self | None:
        return cls(**run.progress) if run.state == "running" and run.progress else None

    def __str__(self) -> str:
        counts = f" ({self.slices_done:,} of {self.slices_total:,} slices done)" if self.slices_total else ""
        return self.step + counts
