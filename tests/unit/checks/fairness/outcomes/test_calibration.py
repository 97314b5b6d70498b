import numpy as np
import pandas as pd
from pytest import approx
from sklearn.calibration import calibration_curve

from tests.support.fairness import OUTCOME_TABLE, PROTECTED_TABLE, run_fairness_checks


def test_group_calibration_error_equals_scikit_learn(tmp_path):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"g": ["a", "b", "b"] * 1000, "s": rng.random(3000)})
    log["y"] = (rng.random(3000) < np.where(log["g"] == "a", log["s"] ** 2, log["s"])).astype(int)
    system = 'name = "s"\n[score]\nfield = "s"\nfavourable = "> 0.5"\n'
    result = run_fairness_checks(tmp_path, log, OUTCOME_TABLE + PROTECTED_TABLE, system)
    for name, rows in log.groupby("g"):
        observed, predicted = calibration_curve(rows["y"], rows["s"], n_bins=10, strategy="quantile")
        error = result.find_measure(metric="group_calibration_error", group={"g": name})
        assert (error.value, error.n) == (approx(np.abs(observed - predicted).mean()), len(rows))
