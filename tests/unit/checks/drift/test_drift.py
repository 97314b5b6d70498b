"""The drift check, from a system file and records to verdicts."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy import stats

import lookback
from lookback.stats.multiple_testing import DRIFT_ALPHA
from tests.support.common import copy_example, run_checks, write_system_file
from tests.support.drift import get_failures

SYSTEM = """
name = "loans"
reference = "reference.csv"
decision = { field = "result", favourable = ["yes"] }
score = { field = "p", favourable = "> 0.5" }
protected = { sex = {} }
[features]
amount = { type = "number" }
income = { type = "number" }
region = { type = "category" }
"""
TIMESTAMPED_SYSTEM = SYSTEM.replace("[features]", 'log = { time = "at" }\n[features]')


def make_log(size, seed, **changes):
    rng = np.random.default_rng(seed)
    scores = rng.random(size)
    return pd.DataFrame(
        {
            "amount": rng.lognormal(7.79, 0.776, size).round(),
            "income": rng.normal(size=size),
            "region": rng.choice(["north", "south", "east"], size),
            "sex": rng.choice(["f", "m"], size),
            "p": scores,
            "result": np.where(scores > 0.5, "yes", "no"),
        }
    ).assign(**changes)


@pytest.fixture
def run_drift(tmp_path):
    def run_with_reference(log, reference=None, system=SYSTEM, **options):
        (make_log(3000, 0) if reference is None else reference).to_csv(tmp_path / "reference.csv", index=False)
        return run_checks(["drift"], write_system_file(tmp_path, system), log, **options)

    return run_with_reference


def test_german_credit_matches_published_ks_and_scipy(tmp_path):
    system, log_path = copy_example(
        "german", tmp_path, lambda text: text + "[scenarios.plain]\ncredit_amount.factor = 1.2\n"
    )
    result = run_checks(["drift"], system, log_path)
    assert result.find_measure(metric="ks", scenario="plain").value == pytest.approx(0.1333, abs=5e-5)
    log, reference = pd.read_csv(log_path), pd.read_csv(tmp_path / "training.csv")
    for name in ("credit_amount", "duration", "age"):
        expected = stats.ks_2samp(log[name], reference[name]).statistic
        assert result.find_measure(metric="ks", feature=name, scenario=None).value == pytest.approx(expected)
    table = pd.concat([log["status"].value_counts(), reference["status"].value_counts()], axis=1)
    assert result.find_measure(metric="psi", feature="status").p == pytest.approx(stats.chi2_contingency(table).pvalue)
    assert not get_failures(result)  # two parts of one random split

    log["credit_amount"] *= 1.2
    for model, file_stem, correct_count in (("forest", "rf", 227), ("logistic", "lr", 233), ("tree", "dt", 209)):
        session = onnxruntime.InferenceSession(tmp_path / f"{file_stem}.onnx")
        dtypes = {"tensor(string)": object, "tensor(float)": np.float32, "tensor(int64)": np.int64}
        feed = {i.name: log[[i.name]].to_numpy(dtypes[i.type]) for i in session.get_inputs()}
        approved = np.array([row[1] for row in session.run(None, feed)[1]]) > 0.5 + 1e-6
        shifted_accuracy = (approved == (log["risk"] == "good")).mean()
        change = result.find_measure(metric="accuracy_change", model=model, scenario="plain")
        assert change.detail.before == pytest.approx(correct_count / 300)
        assert change.value == pytest.approx(shifted_accuracy - correct_count / 300)


def test_stationary_system_passes(run_drift):
    assert {m.status for m in run_drift(make_log(20_000, 1), make_log(20_000, 0)).measures} == {"pass"}


def test_alphas_sum_to_drift_budget(run_drift):
    tested = [m for m in run_drift(make_log(3000, 1)).measures if m.p is not None]
    assert sum(1 - m.confidence for m in tested) == pytest.approx(DRIFT_ALPHA)


def test_significant_shift_below_limit_passes(run_drift):
    log = make_log(50_000, 1, amount=lambda frame: frame["amount"] * 1.05)
    shift = run_drift(log, make_log(50_000, 0)).find_measure(metric="ks", feature="amount")
    assert shift.p < 1e-6
    assert shift.status == "pass"


def test_insignificant_shift_above_limit_is_inconclusive(run_drift):
    shift = run_drift(make_log(25, 1)).find_measure(metric="ks", feature="amount")
    assert shift.value > shift.limit
    assert shift.status == "inconclusive"


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"amount": lambda frame: frame["amount"] * 1.2}, {("ks", "amount")}),
        (
            {"income": lambda frame: frame["income"].mask(frame.index % 2 == 0)},
            {("missing_rate_change", "income"), ("rare_value_ratio", "income")},
        ),
        ({"income": None}, {("missing_rate_change", "income"), ("rare_value_ratio", "income")}),
        ({"region": lambda frame: frame["region"].mask(frame.index % 2 == 0, "north")}, {("psi", "region")}),
        (
            {"region": lambda frame: frame["region"].replace("east", "E")},
            {("psi", "region"), ("new_category_rate", "region"), ("rare_value_ratio", "region")},
        ),
        ({"region": lambda frame: frame["region"].str.upper()}, set()),
        ({"p": lambda frame: frame["p"] ** 2}, {("score_ks", None)}),
        ({"result": lambda frame: np.where(frame["p"] > 0.62, "yes", "no")}, {("favourable_rate_change", None)}),
        ({"sex": lambda frame: frame["sex"].mask(frame.index % 3 > 0, "m")}, {("group_mix_psi", "sex")}),
    ],
)
def test_each_drift_type_fails_only_its_metrics(run_drift, changes, expected):
    result = run_drift(make_log(3000, 1, **changes))
    assert get_failures(result) - {("joint_auc", None)} == expected
    assert len(result.findings) == bool(expected)


def test_lost_correlation_fails_only_joint_test(run_drift):
    reference = make_log(3000, 0, income=lambda frame: (np.log(frame["amount"]) - 7.79) / 0.776)
    assert get_failures(run_drift(make_log(3000, 1), reference)) == {("joint_auc", None)}


def test_constant_and_null_columns_do_not_fail(run_drift):
    constants = {"amount": 5, "region": "north", "income": None}
    result = run_drift(make_log(3000, 1, **constants), make_log(3000, 0, **constants))
    assert not get_failures(result)
    for metric, feature in (("ks", "amount"), ("psi", "region"), ("missing_rate_change", "income")):
        measure = result.find_measure(metric=metric, feature=feature)
        assert (measure.value, measure.status) == (0, "pass")
    assert result.find_measure(metric="ks", feature="income").status == "not_assessed"
    assert result.find_measure(metric="joint_auc").value == 0.5


def test_high_cardinality_category_fails_only_on_real_shift(run_drift):
    def make_postcode_log(seed, postcode_count):
        return make_log(
            3000,
            seed,
            region=[f"PC{n:05}" for n in np.random.default_rng([seed, 1]).integers(postcode_count, size=3000)],
        )

    stationary = run_drift(make_postcode_log(1, 3000), make_postcode_log(0, 3000))
    assert stationary.find_measure(metric="new_category_rate").value > 0.3
    assert not get_failures(stationary)
    assert stationary.find_measure(metric="psi", feature="region").status == "pass"
    assert b"PC0" not in stationary.to_json()
    assert ("psi", "region") in get_failures(run_drift(make_postcode_log(1, 1500), make_postcode_log(0, 3000)))


def test_float32_values_tie_with_parsed_text(run_drift):
    rates = np.tile([0.1, 0.2, 0.3], 1000)
    result = run_drift(make_log(3000, 1, income=rates.astype(np.float32)), make_log(3000, 0, income=rates))
    assert result.find_measure(metric="ks", feature="income").value == 0


def test_result_omits_rare_categories_and_extreme_values(run_drift):
    log = make_log(300, 1)
    log.loc[:8, "region"] = "Tiny Island"
    log.loc[0, "amount"] = 987_654
    text = run_drift(log).to_json().decode()
    assert "north" in text
    assert not any(value in text for value in ("Tiny", "987654", "987,654"))


def test_favourable_rate_excludes_isolated_small_group(run_drift):
    log = make_log(3000, 1, sex=lambda frame: frame["sex"].mask(frame.index < 3, "x"))
    change = run_drift(log).find_measure(metric="favourable_rate_change")
    assert change.n == 2997
    assert change.detail.now == pytest.approx((log["result"][3:] == "yes").mean())


@pytest.mark.parametrize(("size", "previous_size"), [(9, 14), (14, 9)])
def test_excluded_group_still_counts_in_group_mix(run_drift, size, previous_size):
    months = [
        make_log(100, 0, at=day, sex=["x"] * count + ["f"] * 40 + ["m"] * (60 - count))
        for day, count in (("2026-10-05", previous_size), ("2026-11-05", size))
    ]
    result = run_drift(pd.concat(months), make_log(3000, 0)[["amount"]], TIMESTAMPED_SYSTEM, period="2026-11")
    table = [[count, 40, 60 - count] for count in (size, previous_size)]
    expected = stats.entropy(*table) + stats.entropy(*reversed(table))
    assert result.find_measure(metric="group_mix_psi").value == pytest.approx(expected)


def test_repeated_subject_counts_once(run_drift):
    log = make_log(500, 1, customer=range(500))
    system = SYSTEM.replace("[features]", 'log = { subject = "customer" }\n[features]')
    result = run_drift(pd.concat([log, *[log[:50]] * 10]), system=system)
    shift = result.find_measure(metric="ks", feature="amount")
    assert (shift.n, shift.detail.one_a_person) == (500, True)
    assert shift.value == pytest.approx(stats.ks_2samp(log["amount"], make_log(3000, 0)["amount"]).statistic)
    assert result.find_measure(metric="joint_auc").detail.sample == 1000


def test_scenario_noise_is_normal_with_declared_deviation(run_drift):
    log = make_log(20_000, 1, amount=lambda frame: np.where(frame.index % 2, 100, 110))
    result = run_drift(log, system=SYSTEM + "[scenarios]\nnoisy.amount = { factor = 1, noise = 0.1 }")
    # The logged ECDF is 0 below 100, 0.5 below 110 and 1 from there on.
    below_100, below_110 = (stats.norm.cdf(value, [100, 110], [10, 11]).mean() for value in (100, 110))
    expected = max(below_100, 1 - below_110)
    assert result.find_measure(metric="ks", scenario="noisy").value == pytest.approx(expected, abs=0.01)


def test_overlay_proportions_match_bin_labels(run_drift):
    log = make_log(3000, 1)
    overlay = run_drift(log).series[0].data.columns[0]
    first_edge = float(overlay.bins[0].removeprefix("under ").replace(",", ""))
    assert overlay.now[0] == pytest.approx((log["amount"] < first_edge).mean(), abs=1e-3)
    assert sum(overlay.then) == pytest.approx(1, abs=0.005)


def test_outputs_missing_from_reference_use_previous_period(run_drift):
    log = pd.concat([make_log(1000, 1, at="2026-10-05"), make_log(1000, 2, at="2026-11-05", result="no")])
    result = run_drift(log, make_log(3000, 0)[["amount", "region"]], TIMESTAMPED_SYSTEM, period="2026-11")
    assert get_failures(result) == {("favourable_rate_change", None), ("favourable_rate_ratio", None)}
    assert result.find_measure(metric="score_ks").detail.against == "October 2026"
    assert result.find_measure(metric="ks", feature="amount").detail.against == "reference.csv"
    assert result.find_measure(metric="ks", feature="income").status == "not_assessed"


@pytest.mark.parametrize(("period", "size"), [("2026-10", 50), ("2026-12", 50), ("2026-11", 3)])
def test_missing_baseline_or_too_few_decisions_never_passes(run_drift, period, size):
    log = pd.concat([make_log(50, 1, at="2026-10-05"), make_log(size, 2, at="2026-11-05")])
    result = run_drift(log, system=TIMESTAMPED_SYSTEM.replace('reference = "reference.csv"', ""), period=period)
    assert result.measures
    assert all(m.value is None and m.status in ("not_assessed", "inconclusive") for m in result.measures)


def test_amount_only_system_detects_amount_drift(run_drift):
    system = 'name = "prices"\nreference = "reference.csv"\namount = { field = "amount", favourable = "lower" }'
    result = run_drift(make_log(3000, 1, amount=lambda frame: frame["amount"] * 1.5), system=system)
    assert get_failures(result) == {("amount_ks", None), ("amount_tail_ratio", None)}


def test_scenario_clips_to_range_and_reports_missing_model(run_drift):
    system = SYSTEM.replace('amount = { type = "number"', 'amount = { range = [0, 3000], type = "number"')
    log = make_log(500, 1)
    result = run_drift(log, system=system + "[scenarios]\nup.amount.factor = 2")
    shifted = np.where(log["amount"] > 3000, log["amount"], (log["amount"] * 2).clip(upper=3000))
    shift = result.find_measure(metric="ks", scenario="up")
    assert (shift.value, shift.status) == (pytest.approx(stats.ks_2samp(shifted, log["amount"]).statistic), None)
    assert "[models]" in result.find_measure(metric="accuracy_change", scenario="up").reason
    with pytest.raises(lookback.InputError, match="'region' has type = \"category\""):
        run_drift(log, system=system + "[scenarios]\nodd.region.factor = 2")


def test_result_is_independent_of_record_order(run_drift):
    log, reference = make_log(600, 1), make_log(600, 0)
    first, second = run_drift(log, reference), run_drift(log[::-1], reference[::-1])
    assert (first.measures, first.series) == (second.measures, second.series)


@pytest.mark.parametrize(
    "changes", [{}, {"income": None, "region": "<b>west</b>", "result": "no"}], ids=["stationary", "shifted"]
)
@pytest.mark.usefixtures("blank_pdf_renderer")
def test_report_section_summarizes_drift_and_escapes_html(tmp_path, changes):
    make_log(3000, 0).to_csv(tmp_path / "reference.csv", index=False)
    lookback.audit(write_system_file(tmp_path, SYSTEM), make_log(500, 1, **changes), out=tmp_path / "out")
    html = " ".join((tmp_path / "out" / "report.html").read_text().split())
    assert ("Of 3 inputs, 2 shifted past a limit" if changes else "Nothing was shown to have shifted") in html
    assert "<b>west" not in html


def test_where_filter_applies_to_reference(run_drift):
    result = run_drift(make_log(3000, 1), where={"region": "north"})
    assert result.find_measure(metric="psi", feature="region").value == 0
    assert not get_failures(result)
    unfilterable = run_drift(make_log(3000, 1), make_log(3000, 0).drop(columns="region"), where={"region": "north"})
    assert {m.status for m in unfilterable.measures} == {"not_assessed"}
    assert "--where" in unfilterable.find_measure(metric="ks").reason


def test_previous_period_is_used_when_filter_empties_reference(run_drift):
    log = pd.concat([make_log(3000, 1, at="2026-10-05"), make_log(3000, 2, at="2026-11-05", result="no")])
    result = run_drift(
        log, make_log(3000, 0)[["amount"]], TIMESTAMPED_SYSTEM, period="2026-11", where={"region": "north"}
    )
    assert get_failures(result) == {("favourable_rate_change", None), ("favourable_rate_ratio", None)}
    assert "--where" in result.find_measure(metric="ks", feature="amount").reason


def test_groups_match_previous_period_case_insensitively(run_drift):
    log = pd.concat(
        [
            make_log(1000, 1, at="2026-10-05", sex=lambda frame: frame["sex"].str.upper()),
            make_log(1000, 2, at="2026-11-05"),
        ]
    )
    result = run_drift(log, make_log(3000, 0)[["amount"]], TIMESTAMPED_SYSTEM, period="2026-11")
    assert result.find_measure(metric="group_mix_psi").status == "pass"


def test_favourable_rate_decrease_is_negative(run_drift):
    log, reference = (make_log(1000, 0, result=["yes"] * count + ["no"] * (1000 - count)) for count in (400, 500))
    change = run_drift(log.assign(p=np.where(log["result"] == "yes", 0.7, 0.3)), reference).find_measure(
        metric="favourable_rate_change"
    )
    assert (change.value, change.detail.now, change.status) == (pytest.approx(-0.1), 0.4, "fail")
