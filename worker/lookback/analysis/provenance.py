"""Describes what an audit was of: its system, its period, and the inputs and software behind it."""

from functools import cache
from importlib.metadata import distributions, version
from itertools import chain

import msgspec
from msgspec.structs import replace

from lookback.analysis.context import AuditContext
from lookback.analysis.features.fixed_samples import list_fixed_samples
from lookback.config import System
from lookback.records.estimation.tables import get_table_digests
from lookback.results import (
    Manifest,
    PeriodDescription,
    SystemDescription,
)
from lookback.results.manifest import AttestationDescription, RepeatedRecords
from lookback.results.metrics import MetricRegistry
from lookback.value_labels import ValueLabeller

_LIBRARIES = (
    "lookback-audit", "numpy", "pandas", "pyarrow", "scipy", "statsmodels", "scikit-learn", "lightgbm",
    "fairlearn", "onnxruntime", "shap", "dice-ml", "weasyprint",
)  # fmt: skip


def build_manifest(
    context: AuditContext, check_names: list[str], crashed: dict[str, str], metrics: MetricRegistry
) -> Manifest:
    system = context.system
    return Manifest(
        checks=check_names,
        crashed=crashed,
        recomputable=not any(model.is_remote for model in context.models.values()),
        labels={metric: definition.label for (_, metric), definition in metrics.items()},
        system_hash=context.bundle.digest,
        files=context.bundle.file_hashes,
        samples=system.samples.model_dump() | list_fixed_samples(context),
        libraries=get_library_versions(),
        tables=get_table_digests(system) or None,
        shards=len(context.shards),
        repeated=_describe_repeated_records(context.repeated),
        inferred_unfavourable=dict(context.create_empty_shard().decisions.inferred_unfavourable) or None,
        weight=system.log.weight or None,
    )


@cache
def get_library_versions() -> dict[str, str]:
    xgboost = next(chain(distributions(name="xgboost-cpu"), distributions(name="xgboost")))  # one module, two builds
    return {name: version(name) for name in _LIBRARIES} | {"xgboost": xgboost.version}


def _describe_repeated_records(repeated: RepeatedRecords) -> RepeatedRecords | None:
    if repeated.later_stages:
        return replace(repeated, later_stages=None)
    return repeated if repeated.total or repeated.reused else None


def describe_system(system: System) -> SystemDescription:
    return SystemDescription(
        name=system.name,
        title=system.title or system.name,
        timezone=system.timezone.key,
        features={name: system.get_feature_label(name) for name in system.features},
        protected=list(system.attributes),
        labels=ValueLabeller.from_system(system).labels,
        stages=[stage.name for stage in system.decided_stages],
        requisition=system.log.requisition,
        top=system.ranking.top if system.ranking else [],
        is_decided_by_rank=system.is_decided_by_rank,
        frameworks=system.frameworks,
        policy=system.policy,
        organisation=system.report.organisation,
        logo=system.report.logo,
        paper=system.report.paper,
        role=system.report.role,
        attestations=msgspec.convert(system.report.attestations, list[AttestationDescription], from_attributes=True),
    )


def describe_period(context: AuditContext) -> PeriodDescription:
    period = context.period
    start, end = period.get_bounds(context.system.timezone) if period else (None, None)
    return PeriodDescription(
        label=period.label if period else "all",
        title=period.title if period else "All records",
        start=start,
        end=end,
        as_of=context.as_of,
        where=dict(context.where),
    )
