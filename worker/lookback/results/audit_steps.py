"""`AuditStep`, the outcome of one step of the four-step behavioural audit."""

from typing import Literal

from msgspec import Struct

AuditStepName = Literal["borderline_cases", "borderline_accuracy", "recording_errors", "input_drift"]
AuditStepStatus = Literal["triggered", "not_triggered", "not_assessed"]


class AuditStep(Struct):
    """One step of the behavioural audit. Healthy systems trigger steps too, so a step never causes a finding."""

    name: AuditStepName
    status: AuditStepStatus
    threshold: float  # triggered above it; for "input_drift", the p-value below which a feature counts as shifted
    value: float | None = None  # the accuracy gap, or the largest flip rate
    count: int | None = None  # borderline cases, or shifted features
    n: int | None = None  # decisions, or tested features
