"""The binary decisions that checks measure."""

from dataclasses import dataclass, replace
from itertools import dropwhile
from typing import NamedTuple

import numpy as np
import pandas as pd

from lookback.analysis.categories import CategoricalColumn, list_pooled_categories, pool_rare_categories
from lookback.analysis.context import AuditContext, Shard, cache_per_audit
from lookback.config import System
from lookback.config.stages import OVERALL_TARGET
from lookback.config.values import normalize_category
from lookback.records.parsing.columns import map_categories
from lookback.records.rankings import label_top_ranks
from lookback.results.details.fairness import TargetKind
from lookback.stats.arrays import BoolArray, FloatArray, mask_values, to_flags

_DECISION_COLUMN = CategoricalColumn("log", "decision")


class TargetKey(NamedTuple):
    """The address of a target other than the main one."""

    kind: TargetKind
    name: str


@dataclass(frozen=True)
class DecisionTarget:
    """A binary decision on the rows of a shard."""

    name: str | None  # None for the main target
    values: FloatArray  # 1 for favourable, 0 for adverse, and NaN for the rows that it was not made on

    @property
    def eligible(self) -> BoolArray:
        return ~np.isnan(self.values)

    @property
    def favourable(self) -> BoolArray:
        return np.equal(self.values, 1)

    @property
    def adverse(self) -> BoolArray:
        return np.equal(self.values, 0)


def get_main_target(shard: Shard) -> DecisionTarget:
    """Return the decision that `[decision]` or the cut-off defines. No row is eligible in a system of amounts only."""
    return DecisionTarget(None, shard.decisions.get_column("favourable"))


def list_targets(context: AuditContext, kind: TargetKind | None = None) -> list[TargetKey]:
    """Return the named targets of `kind`, or of every kind. Stages are measured on `get_funnel_context`."""
    system = context.system
    names_by_kind: dict[TargetKind, list[str]] = {
        "cut": list_cuts(system),
        "class": list_decision_classes(context) if system.decision and not system.decision.order else [],
        "stage": [stage.name for stage in system.decided_stages],
        "overall": [OVERALL_TARGET] if system.stages or system.log.requisition else [],
        "top": [f"top_{count}" for count in system.ranking.top] if system.ranking else [],
    }
    return [TargetKey(k, name) for k, names in names_by_kind.items() if kind in (None, k) for name in names]


def get_target(shard: Shard, key: TargetKey) -> DecisionTarget:
    match key.kind:
        case "cut":
            return get_cut_target(shard, key.name)
        case "class":
            return get_class_target(shard, key.name)
        case "stage":
            return get_stage_target(shard, key.name)
        case "overall":
            return replace(get_main_target(shard), name=key.name)
        case "top":
            labels = label_top_ranks(shard.decisions.log, get_top_count(key))
            return DecisionTarget(key.name, labels)


def get_top_count(key: TargetKey) -> int:
    return int(key.name.removeprefix("top_"))


def get_stage_labels(shard: Shard, stage: str) -> FloatArray:
    """Return the labels that `records.funnels` describes."""
    return shard.decisions.get_column(f"stage:{stage}")


def get_stage_target(shard: Shard, stage: str) -> DecisionTarget:
    """Return the target that is made on those who reached `stage` and had a decision there."""
    labels = get_stage_labels(shard, stage)
    return DecisionTarget(stage, mask_values(labels, labels >= 0))


def list_decision_classes(context: AuditContext) -> list[str]:
    """Return the values of the decision field, with rare ones pooled, if there are more than two."""
    classes = list_pooled_categories(context, _DECISION_COLUMN)
    return classes if len(classes) > 2 else []


def get_class_target(shard: Shard, decision_class: str) -> DecisionTarget:
    """Return the target that is favourable where the decision is `decision_class`."""
    class_mask = np.asarray(_get_pooled_decisions(shard) == decision_class)
    return DecisionTarget(decision_class, to_flags(class_mask, get_main_target(shard).eligible))


def list_cuts(system: System) -> list[str]:
    """Return the upper class of each cut of `decision.order`, worst first, if that has more than two ranks."""
    order = system.decision.order if system.decision else []
    return [rank[0] for rank in order[1:]] if len(order) > 2 else []


def get_cut_target(shard: Shard, upper_class: str) -> DecisionTarget:
    """Return the target that is favourable where the decision is `upper_class` or a better one."""
    assert shard.system.decision is not None
    upper_ranks = dropwhile(lambda rank: upper_class not in rank, shard.system.decision.order)
    upper_keys = {normalize_category(value) for rank in upper_ranks for value in rank}
    upper_mask = map_categories(_DECISION_COLUMN.get_values(shard), upper_keys.__contains__) == 1
    return DecisionTarget(upper_class, to_flags(upper_mask, get_main_target(shard).eligible))


@cache_per_audit
def _get_pooled_decisions(shard: Shard) -> pd.Categorical:
    return pool_rare_categories(shard, _DECISION_COLUMN)
