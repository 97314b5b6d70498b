"""A stage that fails keeps its verdict, and gives away no final results of the few who passed it."""

import numpy as np
import pytest

from lookback import audit
from lookback.rendering.environment import render_template
from lookback.rendering.pages.report import build_report_view
from lookback.rendering.report_email import render_report_email
from tests.support.common import write_system_file
from tests.support.funnels import (
    STAGES,
    TABLES_BY_LAYOUT,
    audit_funnel,
    draw_candidates,
    format_system,
    make_candidates,
)
from tests.support.subtraction import count_cells, mark_group, minimize_isolated_size

LARGE_GROUPS = {"a": (400, 200, 100, 50), "b": (400, 200, 100, 50)}
ATTRIBUTE_KEYS = {"recorded": "g = {}", "estimated": 'g = { probabilities = { a = "p_a", b = "p_b", c = "p_c" } }'}


def audit_counts(directory, counts, attribute_kind):
    log = make_candidates(LARGE_GROUPS | {"c": counts})
    log = log.assign(**{f"p_{name}": (log["g"] == name).astype(float) for name in "abc"})
    text = format_system(TABLES_BY_LAYOUT["field_per_stage"], top_level_keys='frameworks = ["four-fifths"]')
    result = audit(write_system_file(directory, text.replace("g = {}", ATTRIBUTE_KEYS[attribute_kind])), log)
    assert not result.manifest.crashed
    return result


@pytest.mark.parametrize("attribute_kind", ATTRIBUTE_KEYS)
def test_number_who_passed_a_failing_stage_changes_no_output_if_under_ten(tmp_path, attribute_kind):
    # Two of group c are hired in each log: both of the two who passed the screen, or two of seven.
    results = [audit_counts(tmp_path, (200, count, 2, 2), attribute_kind) for count in (2, 7)]
    ratio = results[0].find_measure(metric="impact_ratio", target="screen", group={"g": "c"})
    assert (ratio.status, ratio.withheld) == ("fail", True)
    assert (ratio.value, ratio.count, ratio.n, ratio.p) == (None,) * 4
    assert "The gap opens at the stage “screen”." in results[0].findings[0].sentence
    published = [
        [m for m in result.select(target=STAGES) if m.group is None or m.group == {"g": "c"}] for result in results
    ]
    if attribute_kind == "recorded":
        assert published[0] == published[1]
    else:  # the total is published, so another estimated group is withheld
        for result in results:
            rates = result.select(metric="favourable_rate", target="screen", withheld=False)
            assert len(rates) <= 2
            assert {"g": "c"} not in [m.group for m in rates]


@pytest.mark.parametrize("attribute_kind", ATTRIBUTE_KEYS)
def test_withheld_failure_is_a_finding_where_the_end_to_end_ratio_is_none(tmp_path, attribute_kind):
    result = audit_counts(tmp_path, (70, 9, 9, 9), attribute_kind)
    (finding,) = result.findings
    assert finding.sentence.startswith("At the stage “screen”, people of ")
    assert "The rates are withheld" in finding.sentence
    assert finding.people is None
    html = render_template("report.html", build_report_view(result), logo_url=None, is_screen=False)
    assert "withheld, past the limit of 0.80" in html
    assert "The rates are withheld" in str(render_report_email(result))


def test_significant_gap_within_the_limit_is_withheld_and_no_failure(tmp_path):
    log = make_candidates(LARGE_GROUPS | {"c": (70, 9, 9, 9)})
    tables = TABLES_BY_LAYOUT["field_per_stage"] + "[policy]\nimpact_ratio = 0.2\n"
    result = audit(write_system_file(tmp_path, format_system(tables)), log)
    ratio = result.find_measure(metric="impact_ratio", target="screen", group={"g": "c"})
    assert (ratio.status, ratio.withheld) == ("inconclusive", True)


@pytest.mark.parametrize("seed", range(6))
def test_no_combination_isolates_few_who_go_on_from_a_biased_stage(tmp_path, seed):
    rng, attributes = np.random.default_rng(seed), ["g", "h"]
    log = draw_candidates(rng, 1200 + 200 * seed)
    rejected_mask = ((log["g"] == "c") | (log["h"] == "z")) & (rng.random(len(log)) < 0.88)
    log.loc[rejected_mask, STAGES] = ["fail", None, None]
    result = audit_funnel(tmp_path, log, attributes=attributes)
    assert result.find_measure(metric="impact_ratio", target="screen", group={"g": "c"}).status == "fail"
    finished_mask = (log[STAGES] != "withdrawn").all(axis=1)
    for stage in STAGES[:-1]:
        cells = count_cells(log[(log[stage] == "pass") & finished_mask], attributes)
        measures = result.select(check="fairness", target=stage, withheld=False)
        groups = [*(m.group for m in measures), *(m.reference for m in measures if m.reference)]
        assert minimize_isolated_size(cells["size"], [mark_group(cells, group) for group in groups]) >= 10
