"""`log.count` gives the result of the rows written out, and invalid counts and weights are rejected."""

import numpy as np
import pandas as pd
import pytest

import lookback
from lookback.errors import InputError
from tests.support.audit_scenarios import make_two_month_log, write_scenario_system
from tests.support.common import run_checks, write_system_file

pytestmark = pytest.mark.usefixtures("single_split")

SAMPLES = "[samples]\nexplanation = 100\nproxies = 200\njoint_drift = 200\nstress = 60\nrecourse = 20\n"
SYSTEM = 'name = "t"\n[decision]\nfield = "result"\nfavourable = ["yes"]\n[protected]\nsex = {}\n[log]\n'
TABLE = pd.DataFrame({"sex": list("mmff"), "result": ["yes", "no"] * 2, "size": [70, 30, 35, 65], "id": list("abcd")})


def write_out(table):
    return table.loc[table.index.repeat(table["size"])].drop(columns="size")


def audit_table(directory, table, keys='count = "size"\n', **options):
    return run_checks(["fairness"], write_system_file(directory, SYSTEM + keys), table, **options)


@pytest.mark.parametrize("subject_key", ["", 'subject = "who"\n'])
def test_table_of_counts_equals_its_rows_written_out(tmp_path, subject_key):
    table = make_two_month_log(200, october_size=100)
    table = table.assign(size=np.random.default_rng(0).integers(0, 5, len(table)), who=table.index // 2)
    results = []
    for count_key, log in (('count = "size"\n', table), ("", write_out(table))):
        keys = count_key + subject_key
        system = write_scenario_system(tmp_path, edit=lambda t, keys=keys: t.replace('id = "id"\n', keys) + SAMPLES)
        results.append(lookback.audit(system, log, period="2026-11"))
    actual, expected = results
    assert not actual.manifest.crashed
    assert actual.counts.audited == table["size"][:200].sum()
    assert (actual.counts, actual.measures, actual.series) == (expected.counts, expected.measures, expected.series)


def test_amendment_replaces_the_count_and_an_outcome_applies_to_every_decision(tmp_path):
    table = pd.concat([TABLE.assign(version=1), TABLE[:1].assign(version=2, size=170)])
    keys = 'count = "size"\nid = "id"\nrevision = "version"\n[outcome]\nfield = "paid"\nfavourable = [1]\n'
    outcomes = pd.DataFrame({"id": list("abcd"), "paid": [1, 0, 0, 1]})
    system = write_system_file(tmp_path, SYSTEM + keys)
    result = lookback.audit(system, table, outcomes=outcomes, decisions=tmp_path / "decisions.csv")
    accuracy = result.find_measure(metric="accuracy")
    assert (accuracy.count, accuracy.n) == (200, 300)
    assert pd.read_csv(tmp_path / "decisions.csv")["id"].value_counts().to_dict() == {
        "a": 170,
        "b": 30,
        "c": 35,
        "d": 65,
    }


def test_reused_ids_lose_as_many_decisions_as_their_counts(tmp_path):
    days = pd.date_range("2026-11-01", periods=20).strftime("%Y-%m-%d")
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"at": days.repeat(40), "id": np.tile(np.arange(40), 20), "size": 1_000})
    table = table.assign(sex=rng.choice(["m", "f"], 800), result=rng.choice(["yes", "no"], 800))
    rates = []
    for key in ('count = "size"', ""):
        system = write_system_file(tmp_path, f'{SYSTEM}id = "id"\ntime = "at"\n{key}')
        rates.append(run_checks(["coverage"], system, table).find_measure(metric="reused_id_rate"))
    assert (rates[0].count, rates[0].n) == (rates[1].count * 1_000, 800_000)


def test_invalid_counts_are_rejects_and_zero_is_no_decision(tmp_path):
    extra = pd.DataFrame({"sex": "f", "result": "yes", "size": [None, -3, 2.5, 0]})
    result = audit_table(tmp_path, pd.concat([TABLE, extra]))
    assert (result.counts.received, result.counts.audited) == (203, 200)
    assert result.counts.rejected_because == {"a count that is blank, negative or not a whole number": 3}
    assert result.find_measure(metric="impact_ratio", group={"sex": "f"}).value == 0.5


def test_undeclared_decision_value_is_judged_by_its_count(tmp_path):
    table = pd.concat([TABLE] * 20 + [pd.DataFrame({"sex": ["f"], "result": "other", "size": 5_000})])
    with pytest.raises(InputError, match="other"):
        audit_table(tmp_path, table)


def test_total_above_the_limit_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"more than 10,000,000 decisions.*log\.weight"):
        audit_table(tmp_path, TABLE.assign(size=TABLE["size"] * 1e9))


@pytest.mark.parametrize("has_counts", [True, False])
def test_reference_file_has_counts_or_one_decision_in_each_row(tmp_path, has_counts):
    reference = TABLE.assign(size=[20, 80, 20, 80])
    (reference if has_counts else write_out(reference)).to_csv(tmp_path / "reference.csv", index=False)
    system = write_system_file(tmp_path, f'reference = "reference.csv"\n{SYSTEM}count = "size"\n')
    change = run_checks(["drift"], system, TABLE).find_measure(metric="favourable_rate_change")
    assert change.value == pytest.approx(105 / 200 - 40 / 200)


def test_invalid_weights_are_rejects_and_zero_is_ignored(tmp_path):
    log = write_out(TABLE).assign(w=[None, -1, 0, *[2.5] * 197])
    counts = audit_table(tmp_path, log, 'weight = "w"\n').counts
    assert (counts.received, counts.audited, counts.ignored) == (200, 197, 1)
    assert counts.rejected_because == {"a weight that is blank, negative or not a number": 2}


def test_count_and_weight_are_mutually_exclusive(tmp_path):
    with pytest.raises(InputError, match="count and weight are mutually exclusive"):
        audit_table(tmp_path, TABLE, 'count = "size"\nweight = "size"\n')
