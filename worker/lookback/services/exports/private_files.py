"""The outputs of an audit that identify people. They are written only on request, and never stored or emailed."""

from dataclasses import dataclass
from pathlib import Path

from lookback.analysis import AuditContext
from lookback.errors import InputError
from lookback.pipeline import ProgressCallback
from lookback.services.exports.decision_file import write_decisions
from lookback.services.file_output import validate_file_path


@dataclass(frozen=True)
class PrivateFiles:
    """The requested paths. Construction validates them, so that a bad one fails before the audit."""

    decisions: Path | None
    file_review: Path | None

    def __post_init__(self) -> None:
        if self.decisions:
            validate_file_path(self.decisions, "The per-decision file", (".csv", ".parquet"))
        if self.file_review:
            validate_file_path(self.file_review, "The file review", (".xlsx", ".csv"))
        if self.decisions and self.file_review and self.decisions.resolve() == self.file_review.resolve():
            raise InputError(f"The file review and the per-decision file need different paths, got {self.decisions}.")

    def write(self, context: AuditContext, progress: ProgressCallback) -> None:
        if self.file_review:
            from lookback.services.file_review.writer import write_file_review

            progress("Writing the file review")
            write_file_review(context, self.file_review)
        if self.decisions:
            progress("Explaining each decision")
            write_decisions(context, self.decisions)

    def write_for_run(self, run_id: int, progress: ProgressCallback) -> None:
        """Write the files of a completed run, from the records, system file and models that it used."""
        from lookback.services.audits.run_inputs import load_run_context

        self.write(load_run_context(run_id), progress)
