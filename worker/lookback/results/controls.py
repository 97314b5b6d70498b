"""`Control`, the assessment of one control of a compliance framework."""

from datetime import date
from typing import Literal

from msgspec import Struct

ControlStatus = Literal["supported", "contradicted", "not_enough_evidence", "needs_attestation", "attested"]
EvidenceState = Literal["against", "lacking", "for"]
ControlTiming = Literal["not_yet", "replaced"]


class ControlEvidence(Struct):
    """The state of one topic that a control depends on, and the check that measured it."""

    state: EvidenceState
    check: str | None


class ControlAttestation(Struct):
    """The attestation that applies to a control."""

    by: str
    on: date
    until: date
    document: str


class ControlDetail(Struct, kw_only=True):
    """The catalogue's text and dates for a control, and the structured form of its evidence."""

    asks: str
    note: str | None
    role: Literal["provider", "deployer"] | None
    evidence: list[ControlEvidence]  # aligned with `Control.evidence`
    attestation: ControlAttestation | None
    kind: str
    standing: str | None
    source: str | None
    checked: date | None
    applies_from: date | None
    replaced_on: date | None
    timing: ControlTiming | None  # None if the control applies on the as-of date


class Control(Struct, kw_only=True):
    """The status of one control of a framework."""

    framework: str
    id: str
    title: str
    status: ControlStatus
    evidence: list[str]  # one sentence for each topic, the most severe first
    checks: list[str]
    next_step: str | None
    detail: ControlDetail
