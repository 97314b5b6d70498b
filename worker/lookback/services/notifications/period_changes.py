"""Finds the few decisions of an emailed period that differ between two snapshots."""

from functools import partial
from itertools import chain

import pandas as pd
from sqlalchemy import Connection

from lookback.config import System
from lookback.database import deferrals, runs
from lookback.database.record_reader import Snapshot
from lookback.database.runs import Run
from lookback.period import Period
from lookback.records.decision_log import DecisionLog
from lookback.records.decisions import Decisions
from lookback.services.notifications.changed_subjects import find_isolated_ids, select_inputs
from lookback.services.notifications.published_runs import list_additive_measures

_RESULT_COLUMNS = "^(favourable|decision|score|amount|rank)$|^stage:"


class PeriodChanges:
    """The ids of the period of `run` that changed from `base` to `snapshot`, as each of the two has them."""

    def __init__(self, db: Connection, system: System, run: Run, base: Snapshot, snapshot: Snapshot) -> None:
        self._db, self._run, self.period = db, run, Period.parse(run.period)
        self.before, self.after = (
            DecisionLog.from_batches(
                system,
                deferrals.iter_changed_bodies(db, base, snapshot, source, run.starts_at, run.ends_at),
                (),
                run.filter,
            )
            for source in (base, snapshot)
        )

    def find_isolated_ids(self) -> set[str]:
        """Return the ids in each of the run's groups where too few changed. An outcome is no change."""
        sides = self.before.load_partitions(self.period), self.after.load_partitions(self.period)
        if not any(len(shard.append_unfinished()) for shard in chain(*sides)):
            return set()
        measures = list_additive_measures(runs.load_result(self._db, self._run.id))
        groups = [{}, *(measure.group for measure in measures if measure.group)]
        record_ids = find_isolated_ids(*sides, groups, select_inputs)
        for name in sides[1][0].log.filter(regex=_RESULT_COLUMNS):  # many changes of one do not hide a few of another
            record_ids |= find_isolated_ids(*sides, groups, partial(_select_log_column, name=name))
        return record_ids


def _select_log_column(decisions: Decisions, name: str) -> pd.DataFrame:
    return decisions.log[[name]]
