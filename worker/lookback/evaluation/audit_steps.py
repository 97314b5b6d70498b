"""The four steps of the published behavioural audit, evaluated with that procedure's own thresholds."""

from lookback.results import Measure, filter_measures, find_measure
from lookback.results.audit_steps import AuditStep, AuditStepName

_MAX_ACCURACY_GAP = 0.1
_SIGNIFICANCE_LEVEL = 0.05  # not corrected for multiple comparisons, as in the procedure


def evaluate_audit_steps(measures: list[Measure]) -> list[AuditStep]:
    """Return the four steps in order. A step whose measures are missing or withheld is "not_assessed"."""
    totals = [m for m in filter_measures(measures, check="stress", scenario="main", group=None) if m.value is not None]
    gap = find_measure(totals, metric="borderline_gap", model=None)
    flip_rates = [m.value or 0 for m in filter_measures(totals, metric="flip_rate", descriptive=False)]
    ks_tests = filter_measures(measures, check="drift", metric="ks", scenario=None)
    return [
        _evaluate_borderline_cases(find_measure(totals, metric="borderline_share")),
        _evaluate_threshold("borderline_accuracy", gap.value if gap else None, _MAX_ACCURACY_GAP),
        _evaluate_threshold("recording_errors", max(flip_rates, default=None), 0),
        _evaluate_input_drift([m.p for m in ks_tests if m.p is not None]),
    ]


def _evaluate_borderline_cases(share: Measure | None) -> AuditStep:
    if share is None:
        return AuditStep("borderline_cases", "not_assessed", 0)
    return AuditStep(
        "borderline_cases", "triggered" if share.count else "not_triggered", 0, count=share.count, n=share.n
    )


def _evaluate_threshold(name: AuditStepName, value: float | None, threshold: float) -> AuditStep:
    if value is None:
        return AuditStep(name, "not_assessed", threshold)
    return AuditStep(name, "triggered" if value > threshold else "not_triggered", threshold, value)


def _evaluate_input_drift(p_values: list[float]) -> AuditStep:
    if not p_values:
        return AuditStep("input_drift", "not_assessed", _SIGNIFICANCE_LEVEL)
    count = sum(p < _SIGNIFICANCE_LEVEL for p in p_values)
    return AuditStep(
        "input_drift", "triggered" if count else "not_triggered", _SIGNIFICANCE_LEVEL, count=count, n=len(p_values)
    )
