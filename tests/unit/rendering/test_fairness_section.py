"""The trend chart and the notes of the fairness section."""

import pandas as pd

from lookback import pipeline
from lookback.config import Bundle
from lookback.rendering.sections import build_section
from lookback.services.audits.file_audit import load_audit_context
from tests.support.common import write_system_file
from tests.support.fairness import DATED_SYSTEM, PROTECTED_TABLE, make_group_log, make_monthly_log, run_fairness_checks
from tests.support.reports import render_section


def test_group_with_resolved_finding_stays_in_trend_chart(tmp_path):
    others = {"b": (1400, 2000), "c": (1300, 2000)}
    log = pd.concat(
        [make_monthly_log({"a": (count, 2000)} | others, [month]) for month, count in ((10, 900), (11, 1380))]
    )
    bundle, results = Bundle.load(write_system_file(tmp_path, DATED_SYSTEM + PROTECTED_TABLE)), []
    for period in ("2026-10", "2026-11"):
        context, _ = load_audit_context(bundle, log, None, period, {}, None)
        results.append(pipeline.run_audit(context, previous_results=list(results)))
    assert [finding.trend for finding in results[-1].findings if finding.check == "fairness"] == ["resolved"]
    chart = build_section(results[-1], "fairness").view.selection_rates.trend_chart
    assert [entry.name for entry in chart.drawing.legend] == ["g a"]


def test_note_names_group_that_declared_reference_is_compared_with(tmp_path):
    log = make_group_log({"Male": (200, 500), "Female": (350, 500)}, ("sex",))
    result = run_fairness_checks(tmp_path, log, '[protected]\nsex = { reference = "Male" }')
    assert "The declared reference, men, is itself compared with women" in render_section(result, "fairness")
