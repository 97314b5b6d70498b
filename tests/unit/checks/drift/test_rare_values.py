"""Changes in rare decisions, rare values, tails and missing-value codes fail, and their stationary twins pass."""

import numpy as np
import pytest
from scipy import stats

from tests.support.drift import get_failures, make_results, run_against_reference

SIZE = 10_000
NUMBER, CATEGORY = 'features.x.type = "number"\n', 'features.x.type = "category"\n'
CODES = "features.x.missing = [-7, -8, -9]\n"


def draw_flags(rng, rate):
    return (rng.random(SIZE) < rate).astype(int)


def draw_arrears(rng, factor):
    return (rng.lognormal(6.5, 1, SIZE) * factor * draw_flags(rng, 0.05)).round(2)


def draw_coded_months(rng, code_rates):
    codes = rng.choice([-7, -9, 0], SIZE, p=[*code_rates, 1 - sum(code_rates)])
    return np.where(codes, codes, rng.integers(0, 84, SIZE))


def draw_categories(rng, rare_rate):
    return np.where(draw_flags(rng, rare_rate), rng.choice(list("abcdefghij"), SIZE), "usual")


# The feature's tables, a generator of its values, its baseline and drifted parameters, and the metric that must fail.
CASES = {
    "flag": (CATEGORY, draw_flags, 0.005, 0.05, "rare_value_ratio"),
    "numeric flag": (NUMBER, draw_flags, 0.005, 0.05, "rare_value_ratio"),
    "vanished flag": (CATEGORY, draw_flags, 0.02, 0, "rare_value_ratio"),
    "rare categories together": (CATEGORY, draw_categories, 0.005, 0.04, "rare_value_ratio"),
    "nulls": (NUMBER, lambda rng, rate: np.where(draw_flags(rng, rate), np.nan, 1), 0.002, 0.03, "rare_value_ratio"),
    "tail scaled up": (NUMBER, draw_arrears, 1, 100, "rare_value_ratio"),
    "tail scaled down": (NUMBER, draw_arrears, 1, 0.01, "rare_value_ratio"),
    "below the range": (
        NUMBER,
        lambda rng, rate: rng.uniform(50, 100, SIZE) * (1 - 2 * draw_flags(rng, rate)),
        0,
        0.02,
        "rare_value_ratio",
    ),
    "declared codes": (NUMBER + CODES, draw_coded_months, (0.3, 0.15), (0.15, 0.3), "missing_code_change"),
    "codes of a category": (CATEGORY + CODES, draw_coded_months, (0.3, 0.15), (0.15, 0.3), "missing_code_change"),
    "codes of the log": (
        NUMBER + "log.missing = [-7, -9]\n",
        draw_coded_months,
        (0.3, 0.15),
        (0.15, 0.3),
        "missing_code_change",
    ),
    "rare code": (NUMBER + CODES, draw_coded_months, (0.3, 0.002), (0.272, 0.03), "rare_value_ratio"),
    "undeclared codes": (NUMBER, draw_coded_months, (0.5, 0.05), (0.05, 0.5), "ks"),
    "replaced undeclared code": (NUMBER, draw_coded_months, (0.5, 0), (0, 0.5), "ks"),
}


@pytest.mark.parametrize("name", CASES)
def test_drifted_feature_fails_and_stationary_one_passes(tmp_path, name):
    tables, draw_values, baseline_parameter, drifted_parameter, metric = CASES[name]
    rng = np.random.default_rng(0)
    reference, stationary, drifted = (
        {"x": draw_values(rng, parameter)} for parameter in (baseline_parameter, baseline_parameter, drifted_parameter)
    )
    result = run_against_reference(tmp_path, tables, drifted, reference)
    assert (metric, "x") in get_failures(result)
    assert len(result.findings) == 1
    assert {m.status for m in run_against_reference(tmp_path, tables, stationary, reference).measures} == {"pass"}


@pytest.mark.parametrize(
    ("before", "after", "ratio", "sentence"),
    [
        (0.02, 0.002, 10, "The share of favourable decisions fell from 2.0% in reference.csv to 0.2%."),
        (0.99, 0.95, 5, "The share of unfavourable decisions rose from 1.0% in reference.csv to 5.0%."),
    ],
)
def test_rarer_decision_is_evaluated_as_ratio(tmp_path, before, after, ratio, sentence):
    result = run_against_reference(tmp_path, "", *({"result": make_results(SIZE, rate)} for rate in (after, before)))
    assert get_failures(result) == {("favourable_rate_ratio", None)}
    assert result.find_measure(metric="favourable_rate_ratio").value == pytest.approx(ratio)
    assert [(f.sentence, f.people) for f in result.findings] == [(sentence, round(abs(after - before) * SIZE))]


def test_ratio_p_value_is_conditional_binomial_test_with_bonferroni_correction(tmp_path):
    sides = {"result": make_results(2000, 0.02)}, {"result": make_results(3000, 0.01)}
    measure = run_against_reference(tmp_path, "", *sides).find_measure(metric="favourable_rate_ratio")
    one_sided_p_value = stats.binomtest(40, 70, 2000 / 5000, alternative="greater").pvalue
    assert measure.p == pytest.approx(2 * 2 * one_sided_p_value)  # two sides of two rates


def test_significant_change_in_very_rare_value_passes(tmp_path):
    sides = ({"x": np.arange(50_000) < count} for count in (150, 10))
    measure = run_against_reference(tmp_path, CATEGORY, *sides).find_measure(metric="rare_value_ratio")
    assert (measure.significant, measure.status) == (True, "pass")


@pytest.mark.parametrize(
    ("tables", "metric"),
    [
        ('amount = { field = "x", favourable = "lower" }', "amount_tail_ratio"),
        ('score = { field = "x" }', "score_tail_ratio"),
    ],
)
def test_output_tail_fails_and_reports_rates_at_its_threshold(tmp_path, tables, metric):
    rng = np.random.default_rng(0)
    current, reference = draw_arrears(rng, 100), draw_arrears(rng, 1)
    result = run_against_reference(tmp_path, tables, {"x": current}, {"x": reference})
    assert get_failures(result) == {(metric, None)}
    detail = result.find_measure(metric=metric).detail
    threshold = float(detail.value.replace(",", ""))
    assert detail.kind == "above"
    assert (detail.now, detail.then) == pytest.approx(((current > threshold).mean(), (reference > threshold).mean()))


def test_codes_are_matched_in_any_notation(tmp_path):
    current = {"x": ["-7.0"] * 100 + [" no FILE"] * 300 + ["5"] * 600}
    reference = {"x": ["-7"] * 350 + ["No file"] * 100 + ["5"] * 550}
    result = run_against_reference(tmp_path, NUMBER + 'features.x.missing = [-7, "No file"]', current, reference)
    assert result.find_measure(metric="missing_code_change").reason == (
        "The share of records in which x has the code -7 went from 35.0% in reference.csv to 10.0%."
    )


def test_reference_with_plain_nulls_has_no_codes_to_compare(tmp_path):
    values = draw_coded_months(np.random.default_rng(0), (0.3, 0.15))
    result = run_against_reference(tmp_path, NUMBER + CODES, {"x": values}, {"x": np.where(values < 0, np.nan, values)})
    assert {m.status for m in result.measures} == {"pass"}
