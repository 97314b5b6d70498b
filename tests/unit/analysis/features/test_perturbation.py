import numpy as np
import pandas as pd
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestClassifier

from lookback.analysis.features.perturbation import flag_worst_case_flips
from tests.support.linear_audits import build_linear_context, compute_max_margin_shift
from tests.support.onnx_models import MODEL, NUMBERS, SYSTEM, WEIGHTS, make_applicants

APPLICANTS = make_applicants(3000)
SAMPLED_SYSTEM = SYSTEM + MODEL + "[samples]\nstress = 1000"


def test_every_scorable_row_is_flagged_exactly_for_a_linear_model(tmp_path):
    log = APPLICANTS.assign(age=APPLICANTS["age"].mask(APPLICANTS.index < 50))
    for shard in build_linear_context(tmp_path, log, SAMPLED_SYSTEM, shard_rows=1000).shards:
        features = shard.decisions.features
        margins = (features @ WEIGHTS).abs()
        expected = np.where(margins.isna(), np.nan, margins < compute_max_margin_shift(features))
        np.testing.assert_array_equal(flag_worst_case_flips(shard), expected)


def test_flags_of_a_forest_are_independent_of_shards(tmp_path):
    matrix = APPLICANTS[NUMBERS].to_numpy("float32")
    forest = RandomForestClassifier(10, min_samples_leaf=3, random_state=0).fit(matrix, APPLICANTS["repaid"])
    model = to_onnx(forest, matrix[:1])

    def compute_flags_by_key(shard_rows):
        shards = build_linear_context(tmp_path, APPLICANTS, SAMPLED_SYSTEM, shard_rows, v1=model).shards
        return pd.concat(pd.Series(flag_worst_case_flips(shard), shard.decisions.log["key"]) for shard in shards)

    expected = compute_flags_by_key(3000)
    assert set(expected) == {0, 1}
    pd.testing.assert_series_equal(compute_flags_by_key(700), expected, check_like=True)
