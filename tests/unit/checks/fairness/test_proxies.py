import numpy as np
import pandas as pd
from pytest import approx
from scipy import stats

from tests.support.fairness import PROTECTED_TABLE, run_fairness_checks

BINORMAL_AUC = stats.norm.cdf(1 / np.sqrt(2))  # of two unit normal distributions whose means differ by 1
TABLES = PROTECTED_TABLE + '[features]\nx = { type = "number" }\npostcode = { type = "category" }\n'


def make_proxy_log(size, member_proportion):
    rng = np.random.default_rng(2)
    member_mask = rng.random(size) < member_proportion
    log = pd.DataFrame({"g": np.where(member_mask, "a", "b"), "ok": 1, "x": rng.normal(member_mask, 1)})
    return log.assign(postcode=rng.integers(2000, size=size))


def test_holdout_auc_detects_proxy_and_not_noise(tmp_path):
    result = run_fairness_checks(tmp_path, make_proxy_log(8000, 0.3), TABLES)
    assert result.find_measure(metric="proxy_strength", feature="x").value == approx(BINORMAL_AUC, abs=0.025)
    assert result.find_measure(metric="proxy_strength", feature="postcode").value == approx(0.5, abs=0.03)
    assert result.find_measure(metric="proxy_strength", feature=None).value == approx(BINORMAL_AUC, abs=0.03)


def test_oversampled_group_is_in_both_halves(tmp_path):
    result = run_fairness_checks(tmp_path, make_proxy_log(20_000, 0.01), TABLES + "[samples]\nproxies = 1500")
    auc = result.find_measure(metric="proxy_strength", feature="x")
    assert auc.low < BINORMAL_AUC < auc.high


def test_feature_that_is_the_attribute_is_no_proxy(tmp_path):
    result = run_fairness_checks(tmp_path, make_proxy_log(2000, 0.5), TABLES + 'g = { type = "category" }\n')
    assert {m.feature for m in result.select(metric="proxy_strength")} == {"x", "postcode", None}
    assert result.find_measure(metric="proxy_strength", feature=None).high < 0.9
