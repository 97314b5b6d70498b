"""Amounts and error rates of a declared reference that fares worst, and of the unknown group."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from tests.support.fairness import OUTCOME_TABLE, run_fairness_checks

AMOUNT_SYSTEM = 'name = "test"\n[amount]\nfield = "price"\nfavourable = "lower"\n'
PROTECTED_TABLE = '[protected]\nsex = { reference = "Male" }'
HARMED_GROUPS = [("Male", "men"), ("unknown", "people whose sex is not recorded"), (None, None)]


def make_log(rng, size=12_000):
    return pd.DataFrame({"sex": rng.choice(["Male", "Female", "unknown"], size, p=[0.46, 0.46, 0.08])})


@pytest.mark.parametrize(("harmed", "phrase"), HARMED_GROUPS)
def test_higher_price_fails_for_harmed_group_only(tmp_path, harmed, phrase):
    rng = np.random.default_rng(0)
    log = make_log(rng)
    log["price"] = rng.normal(100, 10, len(log)) + 5 * (log["sex"] == harmed)
    result = run_fairness_checks(tmp_path, log, PROTECTED_TABLE, AMOUNT_SYSTEM)
    assert {m.group["sex"] for m in result.select(status="fail")} <= {harmed}
    failures = result.select(status="fail", metric="mean_difference")
    assert [m.group["sex"] for m in failures] == [harmed] * bool(harmed)
    means = log.groupby("sex")["price"].mean()
    for failure, finding in zip(failures, result.findings, strict=True):
        assert failure.detail.difference == approx(means[harmed] - means[failure.reference["sex"]], abs=1e-5)
        assert finding.sentence.startswith(f"The price of {phrase} was")
        assert finding.people is None


@pytest.mark.parametrize(("harmed", "phrase"), HARMED_GROUPS)
def test_error_rate_finding_names_harmed_group(tmp_path, harmed, phrase):
    rng = np.random.default_rng(0)
    log = make_log(rng)
    # The harmed group has more good outcomes and no more favourable decisions.
    harmed_mask = log["sex"] == harmed
    log["y"] = (rng.random(len(log)) < np.where(harmed_mask, 5 / 6, 0.5)).astype(int)
    probabilities = np.where(log["y"] == 1, np.where(harmed_mask, 0.62, 0.9), 0.2)
    log["ok"] = (rng.random(len(log)) < probabilities).astype(int)
    result = run_fairness_checks(tmp_path, log, OUTCOME_TABLE + PROTECTED_TABLE)
    assert [(f.causes[0].metric, f.causes[0].group) for f in result.findings] == [
        ("false_negative_rate", {"sex": harmed})
    ] * bool(harmed)
    assert all(f"of {phrase} had got an unfavourable" in finding.sentence for finding in result.findings)
