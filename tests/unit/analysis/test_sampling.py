import numpy as np
import pandas as pd
import pytest
from pytest import approx

from lookback.analysis.sampling import draw_stratified_sample, draw_uniform_sample
from lookback.analysis.targets import get_main_target
from tests.support.contexts import build_context

SIZE = 20_000


@pytest.fixture(scope="module")
def log():
    rng = np.random.default_rng(0)
    sex = rng.choice(["f", "m", "x"], SIZE, p=[0.5, 0.49, 0.01])
    return pd.DataFrame(
        {"id": range(SIZE), "sex": sex, "approved": rng.integers(0, 2, SIZE), "score": rng.random(SIZE)}
    )


@pytest.mark.parametrize("draw_sample", [draw_uniform_sample, draw_stratified_sample])
@pytest.mark.parametrize("dropped_columns", [[], ["id"]])
def test_removing_one_record_leaves_the_sample_nearly_unchanged(tmp_path, log, draw_sample, dropped_columns):
    log = log.drop(columns=dropped_columns)
    before, after = (
        set(draw_sample(build_context(tmp_path, records), "test", 2000).decisions.log["score"])
        for records in (log, log[1:])
    )
    assert len(before) == approx(2000, abs=150)
    assert len(before ^ after) <= 4


def test_samples_of_different_purposes_are_independent(tmp_path, log):
    context = build_context(tmp_path, log)
    first, second = (set(draw_uniform_sample(context, purpose, 2000).decisions.log["id"]) for purpose in "ab")
    assert len(first & second) == approx(2000 * 2000 / SIZE, abs=4 * 180**0.5)  # hypergeometric mean and deviation


def test_stratified_sample_oversamples_small_group_and_weights_undo_it(tmp_path, log):
    context = build_context(tmp_path, log, shard_rows=3000)
    sample = draw_stratified_sample(context, "test", 1000, lambda shard: get_main_target(shard).adverse)
    small_mask, adverse = (sample.decisions.groups["sex"] == "x").to_numpy(), log.query("approved == 0")
    assert get_main_target(sample).adverse.all()
    assert small_mask.mean() > 0.05
    assert sample.weights.sum() == approx(len(adverse), rel=0.1)
    assert sample.weights[small_mask].sum() == approx((adverse["sex"] == "x").sum(), rel=0.2)
