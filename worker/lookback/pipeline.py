"""Runs one audit: checks, disclosure, evaluation and controls. File audits and stored runs share it."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from datetime import date

from msgspec.structs import replace

from lookback import spill
from lookback.analysis import AuditContext, CheckOutput, RawMeasure
from lookback.analysis.attrition import compute_usable_proportion
from lookback.analysis.estimated.coverage import append_unassessed_groups
from lookback.analysis.provenance import build_manifest, describe_period, describe_system
from lookback.analysis.scoring.call_budget import guard_model_measures
from lookback.analysis.scoring.replay import replay_decisions
from lookback.analysis.scoring.scores import compute_model_scores, get_active_models
from lookback.analysis.summaries.period_summaries import PeriodSummaries
from lookback.analysis.weighting import guard_unweighted_output
from lookback.checks.registry import CHECKS, Check
from lookback.checks.summaries import summarize_audited_periods
from lookback.compliance.controls import assess_controls, load_catalogues
from lookback.compliance.notice_template import validate_notice_template
from lookback.config import Bundle
from lookback.config.logo import get_logo_media_type
from lookback.disclosure import apply_disclosure, prepare_context
from lookback.errors import LookbackError
from lookback.evaluation.audit_steps import evaluate_audit_steps
from lookback.evaluation.findings import build_findings
from lookback.evaluation.policy import build_metric_registry
from lookback.evaluation.verdicts import discount_rejected, evaluate_measure, require_declared_codes, require_replay
from lookback.models.base import CallBudgetError, Model
from lookback.models.loader import load_models
from lookback.period import Period
from lookback.records.decisions import Decisions
from lookback.records.estimation.private_fields import check_private_fields
from lookback.records.validation.file_schema import check_reference
from lookback.results import (
    Case,
    HistoricalResult,
    Measure,
    Result,
    Series,
)
from lookback.results.metrics import MetricRegistry

logger = logging.getLogger(__name__)


DecisionLoader = Callable[[Period | None], Sequence[Decisions]]
ProgressCallback = Callable[[str], None]


def validate_bundle(bundle: Bundle) -> dict[str, Model]:
    """Raise `InputError` for anything in `bundle` that would stop an audit later. Return its loaded models."""
    build_metric_registry(bundle.system)
    check_private_fields(bundle.system)
    load_catalogues(bundle)
    validate_notice_template(bundle)
    check_reference(bundle)
    if logo := bundle.system.report.logo:
        get_logo_media_type(logo, bundle.files[logo])
    return load_models(bundle)


def build_audit_context(
    bundle: Bundle,
    load_decisions: DecisionLoader,
    period: Period | None,
    as_of: date | None = None,
    where: Mapping[str, str] | None = None,
    models: Mapping[str, Model] | None = None,
) -> AuditContext:
    """Load the shards of `period`. Other periods are loaded when a check first needs them."""
    as_of = as_of or (period.end if period else None)
    loaded_models = models or load_models(bundle)

    def load_period(period: Period | None) -> AuditContext:
        return AuditContext(bundle, loaded_models, load_decisions(period), period, as_of, where or {}, load_period)

    return load_period(period)


def run_audit(
    context: AuditContext,
    checks: Sequence[Check] = CHECKS,
    *,
    previous_results: Sequence[Result] = (),
    progress: ProgressCallback = lambda step: None,
    summaries: PeriodSummaries | None = None,
) -> Result:
    """Run `checks` on `context` and evaluate them. `previous_results` are those of earlier periods, oldest first."""
    context = prepare_context(context)
    context.open_summary = summaries.open_summary if summaries else None
    system, metrics = context.system, build_metric_registry(context.system)
    output: list[Measure | Series | Case] = []
    crashed = {}
    with _start_replay(context):
        for check in checks:
            progress(f"Checking {check.name.replace('_', ' ')}")
            try:
                output += _run_check(check, context, metrics)
            except (LookbackError, MemoryError):
                raise
            except Exception as error:
                crashed[check.name] = type(error).__name__
                logger.error("check crashed", extra={"check": check.name}, exc_info=True)
    if summaries:
        _finish_summaries(context, summaries)

    measures = require_declared_codes(require_replay([item for item in output if isinstance(item, Measure)]))
    series = [item for item in output if isinstance(item, Series)]
    result = Result(
        system=describe_system(system),
        period=describe_period(context),
        counts=replace(context.counts, suppressed=context.counts.audited - context.decision_count),
        findings=build_findings(measures, metrics, system, previous_results[-1] if previous_results else None),
        measures=measures,
        series=series,
        history=[_build_historical_result(result) for result in previous_results],
        cases=[item for item in output if isinstance(item, Case)],
        controls=assess_controls(context.bundle, measures, context.as_of),
        audit_steps=evaluate_audit_steps(measures),
        manifest=build_manifest(context, [check.name for check in checks], crashed, metrics),
    )
    # The round trip through JSON makes a fresh result equal to a stored one.
    return Result.from_json(result.to_json())


@contextmanager
def _start_replay(context: AuditContext) -> Iterator[None]:
    """Call the active models on the logged inputs before any check does.

    A remote model's call budget goes to replay first, since none of its measures can pass without replay. A local model
    scores in the background, because its library releases the GIL and the first checks use only one core.
    """
    executor = ThreadPoolExecutor(1)
    for model in get_active_models(context):
        if context.models[model].is_remote:
            with suppress(CallBudgetError):
                replay_decisions(context, model)
        else:
            for shard in context.shards:
                executor.submit(copy_context().run, compute_model_scores, shard, model)
                executor.submit(spill.release_pages)
    try:
        yield
    finally:
        executor.shutdown(cancel_futures=True)


def _finish_summaries(context: AuditContext, summaries: PeriodSummaries) -> None:
    try:
        summarize_audited_periods(context)
    except (LookbackError, MemoryError):
        raise
    except Exception:  # later audits read the records instead
        logger.error("period not summarized", exc_info=True)
    # A model remembers the features that it rejects in any period, and a summary would keep those rows from it.
    if any(model.rejected_features for model in context.models.values()):
        summaries.discard_changes()


def _run_check(check: Check, context: AuditContext, metrics: MetricRegistry) -> list[Measure | Series | Case]:
    def evaluate(measure: Measure) -> Measure:
        audited_proportion = compute_usable_proportion(context, measure.group, measure.reference)
        return evaluate_measure(discount_rejected(measure, audited_proportion), metrics, context.system)

    def process_output(raw_output: CheckOutput) -> list[Measure | Series | Case]:
        published = apply_disclosure(context, guard_unweighted_output(context, raw_output))
        return [evaluate(item) if isinstance(item, Measure) else item for item in published]

    fallback = RawMeasure(check.name, next(metric for name, metric in metrics if name == check.name))
    raw_output = append_unassessed_groups(context, check.name, check.compute_measures(context))
    output = process_output(guard_model_measures(context, raw_output, fallback))
    measures = [item for item in output if isinstance(item, Measure)]
    if check.revise_failures and any(measure.status == "fail" for measure in measures):
        revisions = process_output(check.revise_failures(context, measures))
        revision_by_key = {item.key: item for item in revisions if isinstance(item, Measure)}
        output = [revision_by_key.get(item.key, item) if isinstance(item, Measure) else item for item in output]
    if check.compute_follow_up:
        inconclusive = [item for item in output if isinstance(item, Measure) and item.status == "inconclusive"]
        output += process_output(check.compute_follow_up(context, inconclusive))
    measures = [item for item in output if isinstance(item, Measure)]
    if check.investigate_failures and any(measure.status == "fail" for measure in measures):
        output += process_output(check.investigate_failures(context, measures))
    return output


def _build_historical_result(result: Result) -> HistoricalResult:
    evaluated = [m for m in result.measures if m.status and m.value is not None and not m.is_subgroup]
    return HistoricalResult(result.period.label, result.counts, evaluated)
