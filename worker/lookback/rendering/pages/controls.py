"""The view of the checklist of controls."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date

from lookback.formatting import format_date
from lookback.rendering.components import SectionLink
from lookback.rendering.measures import group_by
from lookback.results import Control, ControlStatus, Result
from lookback.results.controls import ControlDetail

_VERB_BY_STATUS: dict[ControlStatus, str] = {
    "contradicted": "contradicts",
    "supported": "supports",
    "not_enough_evidence": "is not enough for",
}
_MAX_CONTROLS_PER_ROW = 10


@dataclass(frozen=True)
class EvidenceView:
    sentence: str
    link: SectionLink | None
    is_decisive: bool  # it has the state that determined the control's status


@dataclass(frozen=True)
class ControlView:
    name: str
    status: ControlStatus
    next_step: str
    detail: ControlDetail
    role: str | None  # None if the system file declares the organisation's role
    evidence: list[EvidenceView]


@dataclass(frozen=True)
class FrameworkView:
    name: str
    detail: ControlDetail  # of the first control; the fields that describe the framework are the same in all
    replaced_on: date | None  # None if `detail.standing` already gives the date
    applies_from: date | None  # the earliest date of the controls that do not apply yet
    controls: list[ControlView]
    # In print, controls with no evidence and no attestation share rows, because their other cells are identical.
    single_rows: list[ControlView]
    shared_rows: list[list[ControlView]]


@dataclass(frozen=True)
class ControlsView:
    control_count: int
    evidence_clauses: list[str]  # such as "supports 3"
    attestable_count: int
    attested_count: int
    frameworks: list[FrameworkView]


def build_controls_view(result: Result, links: Mapping[str, SectionLink]) -> ControlsView:
    counts = Counter(control.status for control in result.controls)
    return ControlsView(
        control_count=len(result.controls),
        evidence_clauses=[f"{verb} {counts[status]}" for status, verb in _VERB_BY_STATUS.items() if counts[status]],
        attestable_count=counts["attested"] + counts["needs_attestation"],
        attested_count=counts["attested"],
        frameworks=[
            _build_framework_view(name, [_build_control_view(result, control, links) for control in controls])
            for name, controls in group_by(result.controls, lambda control: control.framework).items()
        ],
    )


def _build_control_view(result: Result, control: Control, links: Mapping[str, SectionLink]) -> ControlView:
    evidence = control.detail.evidence
    return ControlView(
        name=control.id if control.title == control.id else f"{control.id}: {control.title}",
        status=control.status,
        next_step=control.next_step or "",
        detail=control.detail,
        role=None if result.system.role else control.detail.role,
        evidence=[
            EvidenceView(sentence, links.get(item.check or ""), item.state == evidence[0].state)
            for sentence, item in zip(control.evidence, evidence, strict=False)
        ],
    )


def _build_framework_view(name: str, controls: list[ControlView]) -> FrameworkView:
    detail = controls[0].detail
    replaced_on = detail.replaced_on if detail.timing == "replaced" else None
    start_dates = [c.detail.applies_from for c in controls if c.detail.timing == "not_yet"]
    shared = [c for c in controls if c.status == "needs_attestation" and not (c.evidence or c.detail.attestation)]
    return FrameworkView(
        name=name,
        detail=detail,
        replaced_on=replaced_on if replaced_on and format_date(replaced_on) not in (detail.standing or "") else None,
        applies_from=min(filter(None, start_dates), default=None),
        controls=controls,
        single_rows=[control for control in controls if control not in shared],
        shared_rows=[shared[i : i + _MAX_CONTROLS_PER_ROW] for i in range(0, len(shared), _MAX_CONTROLS_PER_ROW)],
    )
