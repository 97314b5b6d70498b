"""The runs whose figures were emailed, and which of those figures a reader could subtract."""

from collections.abc import Sequence

from sqlalchemy import Connection

from lookback.database import outbox, runs
from lookback.database.record_reader import Snapshot
from lookback.database.runs import Run
from lookback.results import Measure, Result

# Their `n` counts every decision of a group, so it adds up across periods and filters.
_ADDITIVE_METRICS = ["favourable_rate", "above_median_rate"]


def list_published_runs(db: Connection, system_id: int) -> list[Run]:
    """Return the runs whose figures were emailed, as an attachment or in the trends of one, oldest first."""
    completed_runs = sorted(runs.list_completed_runs(db, system_id), key=lambda run: run.id)
    attached_ids = outbox.list_attached_run_ids(db, system_id)
    quoted_ids = {run_id for run in completed_runs if run.id in attached_ids for run_id in run.earlier_runs}
    return [run for run in completed_runs if run.id in attached_ids or run.id in quoted_ids]


def get_latest_snapshot(published_runs: Sequence[Run]) -> Snapshot:
    """Return the snapshot of the latest of `published_runs`. Readers may know every period as it has it."""
    return Snapshot(published_runs[0].system_id, max(run.last_batch for run in published_runs))


def list_additive_measures(result: Result) -> list[Measure]:
    return [m for m in result.select(metric=_ADDITIVE_METRICS, scenario=None, segment=None) if m.count is not None]
