"""Ties, seasons, trends and recoveries are described and pass. A further shift on top of them fails."""

import numpy as np
import pytest
from scipy import stats

import lookback
from lookback import pipeline
from lookback.checks.registry import CHECKS
from lookback.config import Bundle
from lookback.period import Period
from lookback.services.audits.file_input import read_decision_log
from tests.support.drift import (
    build_dated_log,
    get_failures,
    make_results,
    run_against_reference,
    run_on_last_period,
    write_dated_system,
)

SIZE = 12_000
NUMBERS = '[features]\nx.type = "number"\ny.type = "number"\n'
SALES = '[features]\namount.type = "number"\nchannel.type = "category"\n'
RATES = np.array([5, 7.5, 10, 12.5])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def draw_sales(rng, is_peak, factor=1, size=SIZE):
    return {
        "amount": rng.lognormal(6, 0.5, size) * 1.6**is_peak * factor,
        "channel": np.where(rng.random(size) < 0.3 + 0.35 * is_peak, "store", "online"),
        "result": make_results(size, 0.8 - 0.15 * is_peak),
    }


def draw_sales_history(rng, peak_by_period):
    return {label: draw_sales(rng, is_peak) for label, is_peak in peak_by_period.items()}


def draw_numbers(rng, x):
    return {"x": x, "y": rng.normal(size=SIZE)}


def label_months(columns):
    return {f"2026-{month:02}": month_columns for month, month_columns in enumerate(columns, 1)}


def get_causes(result):
    """Return the cause of each explained measure, after asserting that all measures pass."""
    assert {m.status for m in result.measures} == {"pass"}
    return {m.metric: m.detail.explained_by for m in result.measures if m.detail.explained_by}


def run_with_history(system, log, label, previous_results=(), loaded_labels=None, shard_rows=1_000_000):
    bundle = Bundle.load(system)
    decision_log = read_decision_log(bundle.system, log, None, {}, shard_rows=shard_rows)

    def load_decisions(period):
        if loaded_labels is not None:
            loaded_labels.append(period.label)
        return decision_log.load_partitions(period)

    context = pipeline.build_audit_context(bundle, load_decisions, Period.parse(label))
    result = pipeline.run_audit(context, [c for c in CHECKS if c.name == "drift"], previous_results=previous_results)
    assert not result.manifest.crashed
    return result


@pytest.mark.parametrize(("move", "phrase"), [(0.01, "rose by about 0.01"), (-0.02, "fell by about 0.02")])
def test_small_move_of_tied_values_passes(tmp_path, rng, move, phrase):
    current, reference = (draw_numbers(rng, rng.choice(RATES, SIZE) + offset) for offset in (move, 0))
    result = run_against_reference(tmp_path, NUMBERS, current, reference)
    assert get_causes(result) == {"ks": "ties", "joint_auc": "other shifts"}
    shift = result.find_measure(metric="ks", feature="x")
    assert shift.value == pytest.approx(stats.ks_2samp(current["x"], reference["x"]).statistic)
    assert shift.gap.value == pytest.approx(stats.ks_2samp((current["x"] - move).round(2), reference["x"]).statistic)
    assert phrase in shift.reason


def test_joint_test_ignores_small_move_of_ties_that_pass_alone(tmp_path, rng):
    sides = (draw_numbers(rng, rng.integers(5, 25, SIZE) + offset) for offset in (0.01, 0))
    result = run_against_reference(tmp_path, NUMBERS + "[policy]\nks = 0.1", *sides)
    assert get_causes(result) == {"joint_auc": "other shifts"}


@pytest.mark.parametrize(("move", "weights"), [(1, None), (0.01, [0.1, 0.2, 0.3, 0.4])])
def test_material_move_or_changed_mix_of_tied_values_fails(tmp_path, rng, move, weights):
    sides = draw_numbers(rng, rng.choice(RATES, SIZE, p=weights) + move), draw_numbers(rng, rng.choice(RATES, SIZE))
    assert get_failures(run_against_reference(tmp_path, NUMBERS, *sides)) >= {("ks", "x"), ("joint_auc", None)}


def test_rise_is_not_described_as_fall_when_median_drops_a_step(tmp_path):
    current, reference = np.repeat(RATES + 0.01, [26, 26, 24, 24]), np.repeat(RATES, [24, 24, 26, 26])
    assert np.median(current) < np.median(reference)
    sides = ({"x": values, "y": 0} for values in (current, reference))
    assert run_against_reference(tmp_path, NUMBERS, *sides).find_measure(metric="ks").detail.medians is None


@pytest.mark.parametrize("rounded_index", [0, 1])
def test_rounding_passes_unless_values_also_shift(tmp_path, rng, rounded_index):
    def run_rounded(mean):
        sides = [rng.normal(mean, 15_000, SIZE), rng.normal(50_000, 15_000, SIZE)]
        sides[rounded_index] = sides[rounded_index].round(-4)
        return run_against_reference(tmp_path, NUMBERS, *(draw_numbers(rng, values) for values in sides))

    result = run_rounded(50_000)
    assert get_causes(result)["ks"] == "rounding"
    assert "rounding, to steps of 10,000" in result.find_measure(metric="ks").reason
    assert ("ks", "x") in get_failures(run_rounded(55_000))


@pytest.mark.parametrize(
    ("peak_by_period", "title"),
    [
        ({"2025-12": True, "2026-11": False, "2026-12": True}, "December 2025, a year earlier"),
        ({"2026-01": False, "2026-12": True, "2027-01": False}, "January 2026, a year earlier"),
        ({"2026-11-07": True, "2026-11-13": False, "2026-11-14": True}, "7 November 2026, a week earlier"),
    ],
)
def test_recurring_season_passes(tmp_path, rng, peak_by_period, title):
    result = run_on_last_period(tmp_path, SALES, draw_sales_history(rng, peak_by_period))
    causes = get_causes(result)
    assert [causes[metric] for metric in ("ks", "psi", "favourable_rate_change")] == ["season"] * 3
    assert causes["joint_auc"] == "other shifts"
    assert result.find_measure(metric="ks").reason.endswith(f"That is seasonal: it matches {title}.")


@pytest.mark.parametrize(("december_factor", "status"), [(1.3, "pass"), (1.8, "fail")])
def test_season_is_added_to_a_changed_level(tmp_path, rng, december_factor, status):
    history = draw_sales_history(rng, {"2025-11": False, "2025-12": True})
    history |= {"2026-11": draw_sales(rng, False, 1.3), "2026-12": draw_sales(rng, True, december_factor)}
    result = run_on_last_period(tmp_path, SALES, history)
    assert [result.find_measure(metric=metric).status for metric in ("ks", "psi")] == [status, "pass"]


@pytest.mark.parametrize(("was_peak", "size"), [(False, SIZE), (True, 40)], ids=["no peak", "too few records"])
def test_shift_without_evidence_of_season_fails(tmp_path, rng, was_peak, size):
    history = draw_sales_history(rng, {"2025-11": False, "2026-11": False, "2026-12": True})
    result = run_on_last_period(tmp_path, SALES, history | {"2025-12": draw_sales(rng, was_peak, size=size)})
    assert get_failures(result) >= {("ks", "amount"), ("psi", "channel"), ("favourable_rate_change", None)}


@pytest.mark.parametrize(("was_peak_before", "status"), [(False, "pass"), (True, "fail")], ids=["season", "relapse"])
def test_level_of_last_year_is_a_season_only_if_a_shift_came_then(tmp_path, rng, was_peak_before, status):
    history = draw_sales_history(rng, {"2025-11": was_peak_before, "2025-12": True, "2026-11": False, "2026-12": True})
    result = run_on_last_period(tmp_path, SALES, history)
    assert {result.find_measure(metric=metric).status for metric in ("ks", "psi", "favourable_rate_change")} == {status}


def test_lost_dependence_in_a_season_fails_joint_test(tmp_path, rng):
    def draw_month(mean, correlation):
        x, y = rng.multivariate_normal([mean, 0], [[1, correlation], [correlation, 1]], SIZE).T
        return {"x": x, "y": y}

    history = {"2025-12": draw_month(1, 0.9), "2026-11": draw_month(0, 0.9), "2026-12": draw_month(1, 0)}
    assert get_failures(run_on_last_period(tmp_path, NUMBERS, history)) == {("joint_auc", None)}


@pytest.mark.parametrize(
    ("peak_by_period", "status"),
    [
        ({"2025-12": True, "2026-11": False, "2026-12": True}, "pass"),
        ({"2025-12": True, "2026-06": False, "2026-11": True, "2026-12": True}, "pass"),
        ({"2025-12": True, "2026-06": True, "2026-11": True, "2026-12": True}, "fail"),
        ({"2025-12": False, "2026-11": False, "2026-12": True}, "fail"),
    ],
)
def test_drift_from_reference_is_seasonal_only_if_it_recurs_and_ends(tmp_path, rng, peak_by_period, status):
    result = run_on_last_period(tmp_path, SALES, draw_sales_history(rng, peak_by_period), draw_sales(rng, False))
    assert {result.find_measure(metric=metric).status for metric in ("ks", "psi", "joint_auc")} == {status}


@pytest.mark.parametrize("units_per_month", [30, 1], ids=["days", "months"])
def test_steady_trend_passes_and_jump_on_top_of_it_fails(tmp_path, rng, units_per_month):
    def run_ages(max_ages):
        months = [draw_numbers(rng, rng.integers(age * units_per_month, size=SIZE)) for age in max_ages]
        return run_on_last_period(tmp_path, NUMBERS, label_months(months))

    result = run_ages([2, 3, 4, 5])
    assert get_causes(result)["ks"] == "trend"
    assert result.find_measure(metric="ks").reason.endswith("That continues its steady trend since January 2026.")
    assert ("ks", "x") in get_failures(run_ages([2, 3, 4, 7]))


@pytest.mark.parametrize("means", [(0, 0, 0.25, 0.5), (0, 0.25, 0.25, 0.5)])
def test_unsteady_steps_are_no_trend(tmp_path, rng, means):
    months = [draw_numbers(rng, rng.normal(mean, 1, SIZE)) for mean in means]
    assert ("ks", "x") in get_failures(run_on_last_period(tmp_path, NUMBERS, label_months(months)))


def test_trend_away_from_reference_fails(tmp_path, rng):
    reference, *months = (draw_numbers(rng, rng.normal(0.3 * index, 1, SIZE)) for index in range(5))
    assert ("ks", "x") in get_failures(run_on_last_period(tmp_path, NUMBERS, label_months(months), reference))


@pytest.mark.parametrize(
    ("rates", "status"),
    [
        ((0.7, 0.5, 0.7), "pass"),
        ((0.7, 0.7, 0.5, 0.5, 0.7), "pass"),
        ((0.7, 0.5, 0.6), "fail"),
        ((0.7, 0.5, 0.9), "fail"),
        ((0.7, 0.5, 0.7, 0.5), "fail"),
        ((0.8, 0.7, 0.6, 0.5), "fail"),
    ],
    ids=["recovery", "late recovery", "partial recovery", "overshoot", "relapse", "steady decline"],
)
def test_decision_rate_passes_only_on_return_to_lasting_level(tmp_path, rates, status):
    result = run_on_last_period(tmp_path, "", label_months({"result": make_results(SIZE, rate)} for rate in rates))
    assert result.find_measure(metric="favourable_rate_change").status == status


def test_recovery_resolves_finding(tmp_path):
    log = build_dated_log(label_months({"result": make_results(SIZE, rate)} for rate in (0.7, 0.54, 0.69)))
    system = write_dated_system(tmp_path, "")
    fall = run_with_history(system, log, "2026-02")
    recovery = run_with_history(system, log, "2026-03", [fall])
    assert [finding.trend for finding in (*fall.findings, *recovery.findings)] == ["new", "resolved"]
    assert recovery.find_measure(metric="favourable_rate_change").reason == (
        "The share of favourable decisions rose from 54.0% in February 2026 to 69.0%. "
        "That is a return to the level of January 2026, before an earlier shift."
    )


@pytest.mark.parametrize(("is_peak", "other_labels"), [(False, []), (True, ["2025-12", "2025-11"])])
def test_other_periods_are_loaded_only_until_failures_are_explained(tmp_path, rng, is_peak, other_labels):
    log = build_dated_log(draw_sales_history(rng, {"2025-12": True, "2026-11": False, "2026-12": is_peak}))
    loaded_labels = []
    run_with_history(write_dated_system(tmp_path, SALES), log, "2026-12", loaded_labels=loaded_labels)
    assert loaded_labels == ["2026-12", "2026-11", *other_labels]


def test_explanations_are_independent_of_shards(tmp_path, rng):
    log = build_dated_log(label_months(draw_numbers(rng, rng.normal(0.5 * index, 1, SIZE)) for index in range(4)))
    system = write_dated_system(tmp_path, NUMBERS)
    single, sharded = (run_with_history(system, log, "2026-04", shard_rows=rows) for rows in (SIZE, SIZE // 3))
    assert single.find_measure(metric="ks").detail.explained_by == "trend"
    assert single.measures == sharded.measures


def test_exempt_feature_is_described_and_not_evaluated(tmp_path, rng):
    sides = (draw_numbers(rng, rng.normal(mean, 1, SIZE)) | {"z": 0} for mean in (2, 0))
    result = run_against_reference(tmp_path, NUMBERS + 'x.drift = false\nz.type = "number"', *sides)
    (shift,) = result.select(feature="x")
    assert (shift.status, shift.value) == (None, pytest.approx(2 * stats.norm.cdf(1) - 1, abs=0.02))
    assert result.find_measure(metric="joint_auc").status == "pass"


@pytest.mark.usefixtures("blank_pdf_renderer")
def test_report_lists_explained_shifts_and_exempt_features(tmp_path, rng):
    log = build_dated_log(draw_sales_history(rng, {"2025-12": True, "2026-11": False, "2026-12": True}))
    system = write_dated_system(tmp_path, SALES + "channel.drift = false")
    lookback.audit(system, log, period="2026-12", out=tmp_path / "out")
    html = " ".join((tmp_path / "out" / "report.html").read_text().split())
    assert "<li>The median of amount went from" in html
    assert "That is seasonal: it matches December 2025, a year earlier.</li>" in html
    assert "The system file exempts channel from these limits." in html
