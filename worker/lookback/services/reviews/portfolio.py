"""The portfolio of systems, and each system's reports and measures over time. It reads only the runs' summaries."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec
from sqlalchemy import Connection, Row

from lookback.database import engine, findings, run_summaries, sign_offs, systems
from lookback.errors import InputError, NotFoundError
from lookback.period import Cadence
from lookback.rendering.measures import group_by
from lookback.results import Status
from lookback.services.audits.scheduler import find_next_scheduled_period
from lookback.services.reviews.sign_offs import SignOff, get_reported_run
from lookback.services.reviews.summaries import AreaVerdict, MeasureSummary

TREND_LENGTH = 12
DEFAULT_HISTORY_LENGTH = 36


@dataclass(frozen=True)
class ReportSummary:
    run: int
    system: str
    period: str
    revision: int
    where: dict[str, str]
    is_scheduled: bool
    finished_at: datetime
    status: str  # that of page one: pass, fail, inconclusive or not_assessed
    headline: str
    audited: int
    finding_count: int
    areas: list[AreaVerdict]
    changes: list[str]  # why it differs from the revision that it replaces
    superseded_by: int | None
    digest: str  # the SHA-256 of report.pdf
    sign_offs: list[SignOff]


@dataclass(frozen=True)
class TrendPoint:
    run: int
    period: str
    status: str
    finding_count: int
    min_impact_ratio: float | None


@dataclass(frozen=True)
class NextReport:
    period: str
    due_at: datetime


@dataclass(frozen=True)
class PortfolioEntry:
    name: str
    title: str
    latest_report: ReportSummary | None
    open_findings: int
    overdue_findings: int
    unanswered_findings: int
    trend: list[TrendPoint]  # of the cadence of `latest_report`, oldest first
    last_record: datetime | None
    next_report: NextReport | None


@dataclass(frozen=True)
class MeasurePoint:
    run: int
    period: str
    value: float | None
    low: float | None
    high: float | None
    limit: float | None
    status: Status | None


@dataclass(frozen=True)
class MeasureHistory:
    latest: MeasureSummary
    points: list[MeasurePoint]  # oldest first; a period in which it has no value has no point


def list_portfolio(system_names: Collection[str] | None = None) -> list[PortfolioEntry]:
    """Return an entry for each of `system_names`, by name. None is every system. The number of queries is constant."""
    with engine.begin_transaction() as db:
        now, system_rows = engine.get_current_time(db), systems.list_latest_versions(db, system_names)
        system_ids = [row.id for row in system_rows]
        trend_rows = group_by(run_summaries.list_trend_rows(db, system_ids, TREND_LENGTH), lambda row: row.system_id)
        trends = {row.id: _select_main_cadence(trend_rows.get(row.id, []), row.cadences) for row in system_rows}
        latest_rows = run_summaries.list_summaries(db, [rows[-1].run_id for rows in trends.values() if rows])
        reports = {report.system: report for report in _build_reports(db, latest_rows)}
        finding_counts = findings.count_open_findings(db)
        arrival_times = run_summaries.get_last_arrival_times(db, system_ids)
    entries = []
    for row in system_rows:
        try:
            registered = systems.build_registered_system(row)
            title, next_period = registered.system.title, find_next_scheduled_period(registered, now)
        except InputError:  # `lookback status` reports an invalid stored system file
            title, next_period = None, None
        counts = finding_counts.get(row.name)
        entries.append(
            PortfolioEntry(
                name=row.name,
                title=title or row.name,
                latest_report=reports.get(row.name),
                open_findings=counts.open if counts else 0,
                overdue_findings=counts.overdue if counts else 0,
                unanswered_findings=counts.unanswered if counts else 0,
                trend=[
                    TrendPoint(point.run_id, point.period, point.status, point.findings, point.min_impact_ratio)
                    for point in trends[row.id]
                ],
                last_record=arrival_times[row.id],
                next_report=NextReport(next_period[0].label, next_period[1]) if next_period else None,
            )
        )
    return entries


def list_reports(system_name: str) -> list[ReportSummary]:
    """Return all the system's reports, with superseded revisions and filtered runs, newest period first."""
    with engine.begin_transaction() as db:
        return _build_reports(db, run_summaries.list_system_summaries(db, _get_system_row(db, system_name).id))


def get_report(run_id: int) -> ReportSummary:
    with engine.begin_transaction() as db:
        get_reported_run(db, run_id)
        if not (reports := _build_reports(db, run_summaries.list_summaries(db, [run_id]))):
            raise NotFoundError(f"Run {run_id} has no summary. Run: lookback migrate")
    return reports[0]


def list_measure_histories(
    system_name: str, cadence: Cadence | None = None, period_count: int = DEFAULT_HISTORY_LENGTH
) -> list[MeasureHistory]:
    """Return each judged main measure over the last `period_count` reports, by default of the portfolio's cadence."""
    with engine.begin_transaction() as db:
        system = _get_system_row(db, system_name)
        rows = run_summaries.list_trend_rows(db, [system.id], period_count)
        rows = (
            [row for row in rows if row.cadence == cadence] if cadence else _select_main_cadence(rows, system.cadences)
        )
        measure_rows = run_summaries.list_measure_rows(db, [row.run_id for row in rows])
    histories: dict[str, MeasureHistory] = {}
    for run_id, period, measures in reversed(measure_rows):
        for m in msgspec.convert(measures, list[MeasureSummary]):
            point = MeasurePoint(run_id, period, m.value, m.low, m.high, m.limit, m.status)
            histories.setdefault(m.key, MeasureHistory(m, [])).points.insert(0, point)
    return list(histories.values())


def _get_system_row(db: Connection, system_name: str) -> Row[Any]:
    if not (rows := systems.list_latest_versions(db, [system_name]) if system_name.isprintable() else []):
        raise NotFoundError(f"No system {system_name!r} is registered.")
    return rows[0]


def _select_main_cadence(rows: Sequence[Row[Any]], scheduled_cadences: Collection[str]) -> list[Row[Any]]:
    """Return the trend rows of one cadence: a scheduled one if possible, then the most recent, then the shortest."""
    rows_by_cadence = group_by(rows, lambda row: row.cadence)

    def get_priority(cadence: str) -> tuple[bool, bool, datetime, int]:
        is_calendar_period, end = cadence != run_summaries.RANGE_CADENCE, rows_by_cadence[cadence][-1].ends_at
        return cadence in scheduled_cadences, is_calendar_period, end, -run_summaries.CADENCES.index(cadence)

    return rows_by_cadence[max(rows_by_cadence, key=get_priority)] if rows else []


def _build_reports(db: Connection, rows: Sequence[Row[Any]]) -> list[ReportSummary]:
    sign_off_rows = sign_offs.list_sign_offs(db, [row.run_id for row in rows])
    sign_offs_by_run = group_by(map(SignOff.from_row, sign_off_rows), lambda sign_off: sign_off.run)
    return [
        ReportSummary(
            run=row.run_id,
            system=row.name,
            period=row.period,
            revision=row.revision,
            where=row.filter,
            is_scheduled=row.scheduled,
            finished_at=row.finished_at,
            status=row.status,
            headline=row.headline,
            audited=row.audited,
            finding_count=row.findings,
            areas=msgspec.convert(row.areas, list[AreaVerdict]),
            changes=row.changes,
            superseded_by=row.superseded_by,
            digest=row.digest,
            sign_offs=sign_offs_by_run.get(row.run_id, []),
        )
        for row in rows
    ]
