import numpy as np
import pytest

from lookback.analysis.scoring.replay import matches_logged_value, replay_decisions
from tests.support.linear_audits import build_linear_context
from tests.support.onnx_models import NUMBERS, WEIGHTS, make_applicants

ROUNDED_INPUTS = {"income": 0, "debt": 0}


def test_mismatches_outside_the_pilot_sample_are_counted_exactly_for_any_sharding(tmp_path):
    log = make_applicants(15_000).round(ROUNDED_INPUTS)
    corrupted_mask = (log.index % 100 == 0) & log["p"].between(0.1, 0.6)
    log["p"] += 0.3 * corrupted_mask
    single, sharded = (
        replay_decisions(build_linear_context(tmp_path, log, shard_rows=shard_rows), "v1")
        for shard_rows in (15_000, 4000)
    )
    assert sharded == single
    assert single.rounding_match_count > 14_000
    assert (single.compared_count, single.match_count) == (15_000, 15_000 - corrupted_mask.sum())


@pytest.mark.parametrize("row_count", [1, 300])
def test_single_decision_matches_within_input_rounding(tmp_path, row_count):
    (shard,) = build_linear_context(tmp_path, make_applicants(row_count).round(ROUNDED_INPUTS)).shards
    row = row_count // 2
    predicted = 1 / (1 + np.exp(-shard.decisions.features[NUMBERS].iloc[row] @ WEIGHTS))
    assert matches_logged_value(shard, "v1", row, predicted)


def test_single_decision_of_another_model_does_not_match(tmp_path):
    log = make_applicants(300)
    (shard,) = build_linear_context(tmp_path, log.assign(p=log["p"] / 2)).shards
    predicted = 1 / (1 + np.exp(-shard.decisions.features[NUMBERS].iloc[5] @ WEIGHTS))
    assert not matches_logged_value(shard, "v1", 5, predicted)
