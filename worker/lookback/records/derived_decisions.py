"""Derives the main decision of a funnel or a ranking, and sets aside the applications that have none yet."""

from dataclasses import replace

import numpy as np
import pandas as pd

from lookback.config import System
from lookback.config.stages import NOT_SELECTED, SELECTED
from lookback.records.decisions import Decisions
from lookback.records.funnels import build_applications
from lookback.records.label_mapping import IGNORED_LABEL, LabelMapping
from lookback.records.partitions import assign_columns
from lookback.records.rankings import label_top_ranks

UNFINISHED_LABEL = 2.0  # unlike an ignored row, such a row is typed with the audited ones


def derive_decisions(system: System, rows: pd.DataFrame, mapping: LabelMapping | None) -> pd.DataFrame:
    """Return `rows` with the derived `decision`, its label `favourable`, and a label `stage:NAME` for each stage."""
    stage_columns = {}
    if system.stages:
        decision_labels = mapping.map_values(rows["decision"].array) if mapping and system.logged_decision else None
        rows, stage_labels, labels = build_applications(system, rows, decision_labels)
        labels = np.where(labels == IGNORED_LABEL, UNFINISHED_LABEL, labels)
        names = [f"stage:{stage.name}" for stage in system.decided_stages]
        stage_columns = dict(zip(names, stage_labels.T, strict=True))
    else:
        assert system.ranking is not None
        labels = label_top_ranks(rows, system.ranking.top[0])
    codes = np.select([labels == 0, labels == 1], [0, 1], -1)
    decisions = pd.Categorical.from_codes(codes, pd.Index([NOT_SELECTED, SELECTED], dtype="str"))
    return assign_columns(rows, favourable=labels, decision=decisions, **stage_columns)


def split_unfinished(decisions: Decisions, *, require_decision: bool) -> Decisions:
    """Move the withdrawn and pending applications to `unfinished`, with a null label.

    Without `require_decision` they stay.
    """
    unfinished_mask = decisions.get_column("favourable") == UNFINISHED_LABEL
    log = decisions.log.assign(favourable=decisions.log["favourable"].mask(unfinished_mask))
    decisions = replace(decisions, log=log)
    if not require_decision:
        return decisions
    return replace(decisions.select_rows(~unfinished_mask), unfinished=decisions.select_rows(unfinished_mask))
