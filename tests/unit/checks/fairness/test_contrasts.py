"""Rates and gaps computed from counts by cell equal those that Fairlearn computes from rows."""

from itertools import combinations

import fairlearn.metrics as fairlearn_metrics
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.metrics import precision_score

from tests.support.fairness import OUTCOME_TABLE, run_fairness_checks

RATE_FUNCTIONS = {
    "favourable_rate": fairlearn_metrics.selection_rate,
    "true_positive_rate": fairlearn_metrics.true_positive_rate,
    "false_positive_rate": fairlearn_metrics.false_positive_rate,
    "false_negative_rate": fairlearn_metrics.false_negative_rate,
    "precision": precision_score,
}
GAP_FUNCTIONS = {
    "demographic_parity_difference": fairlearn_metrics.demographic_parity_difference,
    "demographic_parity_ratio": fairlearn_metrics.demographic_parity_ratio,
    "equalised_odds_difference": fairlearn_metrics.equalized_odds_difference,
}


@pytest.mark.parametrize("seed", range(2))
def test_rates_and_gaps_equal_row_level_metric_frame(tmp_path, seed):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(1500, 2000))
    log = pd.DataFrame({name: rng.choice(list("pqr")[: rng.integers(2, 4)], size) for name in "abc"})
    log["ok"] = (rng.random(size) < 0.4 + 0.2 * (log["a"] == "p")).astype(int)
    log["y"] = (rng.random(size) < 0.3 + 0.3 * log["ok"] + 0.1 * (log["b"] == "q")).astype(int)
    result = run_fairness_checks(tmp_path, log, OUTCOME_TABLE + "[protected]\na = {}\nb = {}\nc = {}")

    for attributes in (list(names) for count in (1, 2, 3) for names in combinations("abc", count)):
        expected_rates = fairlearn_metrics.MetricFrame(
            metrics=RATE_FUNCTIONS, y_true=log["y"], y_pred=log["ok"], sensitive_features=log[attributes]
        ).by_group
        for _, row in expected_rates.reset_index().iterrows():
            group = row[attributes].to_dict()
            rates = {metric: result.find_measure(metric=metric, group=group).value for metric in RATE_FUNCTIONS}
            assert rates == approx(dict(row[list(RATE_FUNCTIONS)]))
            ratio = result.find_measure(metric="impact_ratio", group=group)
            reference_rate = expected_rates["favourable_rate"].loc[*ratio.reference.values()]
            assert ratio.value == approx(row["favourable_rate"] / reference_rate)
    for attribute in "abc":
        for metric, compute_gap in GAP_FUNCTIONS.items():
            expected = compute_gap(log["y"], log["ok"], sensitive_features=log[attribute])
            assert result.find_measure(metric=metric, feature=attribute).value == approx(expected)
