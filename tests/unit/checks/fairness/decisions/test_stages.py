"""Funnels: each layout, the denominators, the tests within requisitions and the findings."""

import numpy as np
import pandas as pd
import pytest

from lookback.errors import InputError
from lookback.settings import Settings, install_settings
from tests.support.common import get_public_data
from tests.support.funnels import (
    FURTHEST_VALUES,
    STAGES,
    TABLES_BY_LAYOUT,
    audit_funnel,
    audit_tables,
    convert_layout,
    draw_candidates,
    make_candidates,
)

A, B = {"g": "a"}, {"g": "b"}
REQUISITION = 'requisition = "requisition"'
HIDDEN_GAP = {"a": (2000, 1000, 500, 350), "b": (2000, 1500, 480, 350)}
EQUAL_RATES = {"a": (400, 200, 100, 50), "b": (400, 200, 100, 50)}


def get_counts(result, group):
    rates = result.select(metric="favourable_rate", group=group, target=[*STAGES, "overall"])
    return {m.target: (m.count, m.n) for m in rates}


@pytest.mark.parametrize("layout", TABLES_BY_LAYOUT)
def test_withdrawn_candidates_count_in_earlier_stages_and_in_no_later_denominator(tmp_path, layout):
    log = draw_candidates(np.random.default_rng(0), 3000)
    result = audit_funnel(tmp_path, log, layout)
    group = log[log["g"] == "b"]
    expected = {name: ((group[name] == "pass").sum(), group[name].isin(["pass", "fail"]).sum()) for name in STAGES}
    finished_count = (group[STAGES] != "withdrawn").all(axis=1).sum()
    assert get_counts(result, B) == expected | {"overall": (expected["offer"][0], finished_count)}
    withdrawn_count = (log[STAGES] == "withdrawn").any(axis=1).sum()
    assert (result.counts.received, result.counts.ignored, result.counts.suppressed) == (3000, withdrawn_count, 0)
    assert not result.findings


@pytest.mark.parametrize("layout", TABLES_BY_LAYOUT)
def test_result_is_independent_of_shards_and_record_order(tmp_path, layout):
    log = convert_layout(draw_candidates(np.random.default_rng(1), 1500), layout)
    options = {"log_keys": REQUISITION, "attributes": ("g", "h")}
    single = audit_tables(tmp_path, log, TABLES_BY_LAYOUT[layout], **options)
    with install_settings(Settings.from_environment({"LOOKBACK_SHARD_ROWS": "600"})):
        sharded = audit_tables(tmp_path, log.sample(frac=1, random_state=0), TABLES_BY_LAYOUT[layout], **options)
    assert sharded.manifest.shards > 1
    assert sharded.measures == single.measures
    assert any(m.gap for m in single.select(target="interview"))


def test_pending_candidate_is_in_the_stages_passed_and_not_end_to_end(tmp_path):
    log = make_candidates(EQUAL_RATES)
    log.loc[:19, ["interview", "offer"]] = None
    assert get_counts(audit_funnel(tmp_path, log), A) == {
        "screen": (200, 400),
        "interview": (80, 180),
        "offer": (30, 80),
        "overall": (30, 380),
    }


def test_flag_of_a_stage_that_was_not_reached_is_no_failure(tmp_path):
    log = make_candidates(EQUAL_RATES)
    assert audit_funnel(tmp_path, log.fillna("fail")).measures == audit_funnel(tmp_path, log).measures


def test_reached_may_repeat_later_values_and_a_status_field_marks_withdrawals(tmp_path):
    log = convert_layout(make_candidates(EQUAL_RATES), "furthest_stage")
    log["status"] = np.where(log["furthest"] == "hired", "hired", "rejected")
    log.loc[100:119, "status"] = "withdrew"
    tables = '[decision]\nfield = "status"\nfavourable = "hired"\nunfavourable = "rejected"\nignore = "withdrew"\n'
    tables += "".join(
        f'[[stages]]\nname = "{name}"\nfield = "furthest"\nreached = {FURTHEST_VALUES[index:]}\n'
        for index, name in enumerate(STAGES)
    )
    counts = get_counts(audit_tables(tmp_path, log, tables), A)
    assert counts == {"screen": (200, 400), "interview": (100, 180), "offer": (50, 100), "overall": (50, 380)}


def test_stage_rows_take_the_group_from_any_row_and_the_latest_decision(tmp_path):
    rows = convert_layout(make_candidates(EQUAL_RATES), "row_per_stage").assign(at="2026-01-10")
    rows.loc[rows["stage"] != "screen", "g"] = None
    superseded = rows[rows["stage"] == "interview"].assign(at="2026-01-05", result="fail")
    begun = rows[rows["stage"] == "offer"].assign(at="2026-01-20", result=None)
    log = pd.concat([rows, superseded, begun])
    result = audit_tables(tmp_path, log, TABLES_BY_LAYOUT["row_per_stage"], log_keys='time = "at"')
    assert get_counts(result, B) == {
        "screen": (200, 400),
        "interview": (100, 200),
        "offer": (50, 100),
        "overall": (50, 400),
    }
    assert result.counts.conflicting == 200
    assert (result.counts.received, result.manifest.repeated.later_stages) == (log["candidate"].nunique(), None)


def test_gap_that_a_favourable_stage_hides_is_found_and_named(tmp_path):
    result = audit_funnel(tmp_path, make_candidates(HIDDEN_GAP))
    assert result.find_measure(metric="impact_ratio", target="interview", group=B).value == pytest.approx(0.32 / 0.5)
    assert {m.status for m in result.select(metric="impact_ratio", target=[None, "overall"])} == {"pass", None}
    (finding,) = result.findings
    assert {cause.target for cause in finding.causes if cause.group == B} == {"interview"}
    assert finding.sentence.startswith("At the stage “")


def test_end_to_end_finding_names_the_stage_where_the_gap_opens(tmp_path):
    result = audit_funnel(tmp_path, make_candidates({"a": (2000, 1000, 500, 350), "b": (2000, 1000, 250, 175)}))
    assert (
        "The gap opens at the stage “interview” (25% passed, against 50% of people of g a)."
        in result.findings[0].sentence
    )


def test_three_stages_at_nine_tenths_fail_only_end_to_end(tmp_path):
    result = audit_funnel(
        tmp_path, make_candidates({"a": (40000, 20000, 10000, 5000), "b": (40000, 18000, 8100, 3645)})
    )
    ratios = {m.target: m for m in result.select(metric="impact_ratio", group=B)}
    assert [(ratios[name].value, ratios[name].status) for name in STAGES] == [(pytest.approx(0.9), "pass")] * 3
    assert (ratios["overall"].value, ratios["overall"].status) == (pytest.approx(0.729), "fail")
    assert "No single stage is past its limit." in result.findings[0].sentence


def test_unequal_withdrawals_at_one_stage_fail(tmp_path):
    log = make_candidates({"a": (1000, 500, 250, 100), "b": (1000, 500, 150, 60)})
    log.loc[1300:1499, "interview"] = "withdrawn"
    (failure,) = audit_funnel(tmp_path, log).select(metric="withdrawal_ratio", status="fail")
    assert (failure.target, failure.group, failure.count, failure.n) == ("interview", B, 200, 500)


@pytest.mark.parametrize(
    ("log_keys", "z", "shortfall"), [("", -9.601, 1755 * 1835 / 4526 - 557), ('requisition = "Dept"', 1.235, -15.36)]
)
def test_berkeley_z_and_fixed_places_shortfall(tmp_path, log_keys, z, shortfall):
    """Without departments, the 1,755 places shared evenly give women 1,835 / 4,526 of them, and they got 557."""
    tables = '[[stages]]\nname = "admission"\nfield = "Admit"\nfavourable = "Admitted"\nunfavourable = "Rejected"\n'
    log = get_public_data("berkeley") / "decisions.csv"
    result = audit_tables(tmp_path, log, tables, log_keys=log_keys, attributes=["Gender"])
    ratio = result.find_measure(metric="impact_ratio", target="admission", group={"Gender": "Female"})
    assert ratio.detail.z == pytest.approx(z, abs=0.002)
    assert ratio.detail.fixed_places_shortfall == pytest.approx(shortfall, abs=0.005)
    assert ratio.status == ("pass" if log_keys else "fail")


def test_gap_within_requisitions_is_found_where_the_group_has_the_higher_overall_rate(tmp_path):
    easy = make_candidates({"a": (200, 180, 90, 45), "b": (1800, 1080, 540, 270)}).assign(requisition="easy")
    hard = make_candidates({"a": (1800, 540, 270, 135), "b": (200, 40, 20, 10)}).assign(requisition="hard")
    result = audit_funnel(tmp_path, pd.concat([easy, hard]), log_keys=REQUISITION)
    ratio = result.find_measure(metric="impact_ratio", target="screen", group=B)
    assert (ratio.value, ratio.gap.value) == pytest.approx((1120 / 720, 2 / 3))
    assert ratio.status == "fail"


def test_gap_within_requisitions_is_found_with_sampling_weights(tmp_path):
    easy = make_candidates({"a": (200, 180, 90, 45), "b": (1800, 1080, 540, 270)}).assign(requisition="easy")
    hard = make_candidates({"a": (1800, 540, 270, 135), "b": (200, 40, 20, 10)}).assign(requisition="hard")
    log = pd.concat([easy, hard]).assign(w=lambda log: 1 + (log["screen"] == "fail") * (log["g"] == "b"))
    sample = log[log["candidate"] % log["w"] == 0]
    result = audit_funnel(tmp_path, sample, log_keys=REQUISITION + '\nweight = "w"')
    ratio = result.find_measure(metric="impact_ratio", target="screen", group=B)
    assert (ratio.value, ratio.gap.value) == (pytest.approx(1120 / 720), pytest.approx(2 / 3, abs=0.07))
    assert ratio.status == "fail"


def test_requisitions_of_one_candidate_leave_the_plain_ratio_evaluated(tmp_path):
    log = make_candidates(HIDDEN_GAP).assign(requisition=lambda log: log["candidate"])
    ratio = audit_funnel(tmp_path, log, log_keys=REQUISITION).find_measure(target="interview", status="fail")
    assert (ratio.group, ratio.gap) == (B, None)


def test_requisitions_with_both_groups_must_hold_half_of_one_or_the_plain_ratio_is_evaluated(tmp_path):
    separate = make_candidates(HIDDEN_GAP).assign(requisition=lambda log: log["g"])
    log = pd.concat([separate, make_candidates(EQUAL_RATES).assign(requisition="shared")])
    result = audit_funnel(tmp_path, log, log_keys=REQUISITION)
    ratio = result.find_measure(metric="impact_ratio", target="interview", group=B)
    assert (ratio.value, ratio.gap, ratio.status) == (pytest.approx(580 / 1700 / 0.5), None, "fail")


def test_counts_equal_repeated_rows_and_weights_change_the_rates(tmp_path):
    log = make_candidates(HIDDEN_GAP).drop(columns="candidate")
    counted = log.value_counts(dropna=False).reset_index()
    assert audit_funnel(tmp_path, counted, log_keys='count = "count"').measures == audit_funnel(tmp_path, log).measures
    weighted = audit_funnel(tmp_path, log.assign(w=1 + (log["interview"] == "fail")), log_keys='weight = "w"')
    assert weighted.find_measure(metric="favourable_rate", target="interview", group=A).value == pytest.approx(1 / 3)


def test_local_law_144_counts_each_person_once(tmp_path):
    log = draw_candidates(np.random.default_rng(2), 2000).rename(columns={"g": "sex", "h": "race"})
    log = pd.concat([log, log[:500].assign(requisition=-1)])
    options = {"attributes": ("sex", "race"), "top_level_keys": 'frameworks = ["nyc-local-law-144"]'}
    result = audit_funnel(tmp_path, log, "row_per_stage", log_keys=REQUISITION, **options)
    people = log[:2000][lambda rows: rows["screen"] != "withdrawn"]
    assert result.find_measure(metric="unknown_category").n == len(people)
    rate = result.find_measure(metric="selection_rate", target="screen", group={"sex": "a"})
    assert (rate.count, rate.n) == (len(people.query("sex == 'a' and screen == 'pass'")), (people["sex"] == "a").sum())
    assert {m.target for m in result.select(metric="selection_rate")} == {None, "screen"}


@pytest.mark.parametrize(
    ("layout", "old", "new", "message"),
    [
        ("field_per_stage", 'unfavourable = ["fail"]', "", "requires field, favourable and unfavourable"),
        ("field_per_stage", 'name = "offer"', 'name = "overall"', "each name must be distinct"),
        ("field_per_stage", '"pass"', '"passed"', r"stages\[0\].field names, has values .* 'pass' \(400\)"),
        ("field_per_stage", 'field = "offer"', 'field = "ofer"', "Did you mean 'offer'"),
        ("furthest_stage", 'reached = ["screen"]', 'reached = ["new"]', "does not list: 'screen'"),
        ("row_per_stage", 'subject = "candidate"', "", "log.stage requires log.subject"),
        ("row_per_stage", "[decision]", 'id = "candidate"\n[decision]', r"Set log.id = \['candidate', 'stage'\]"),
        ("row_per_stage", 'name = "offer"', 'name = "final"', "does not list: 'offer'"),
    ],
)
def test_error_names_the_key(tmp_path, layout, old, new, message):
    log = convert_layout(make_candidates(EQUAL_RATES), layout)
    with pytest.raises(InputError, match=message):
        audit_tables(tmp_path, log, TABLES_BY_LAYOUT[layout].replace(old, new))
