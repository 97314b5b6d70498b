import numpy as np
import pytest

from lookback.analysis.estimated.group_weights import get_group_weights
from tests.support.estimated_groups import (
    BISG_TABLE,
    BLACK,
    build_estimated_context,
    draw_applicants,
    draw_flags,
    get_row_indices,
)


@pytest.fixture
def shard_and_log(tmp_path):
    rng = np.random.default_rng(0)
    log = draw_applicants(rng, 10_000).assign(sex=rng.choice(["f", "m"], 10_000))
    log["ok"] = draw_flags(rng, np.where(log["true_race"] == "black", 0.3, 0.8))
    (shard,) = build_estimated_context(tmp_path, log, BISG_TABLE + "sex = {}\n").shards
    return shard, log.iloc[get_row_indices(shard)]


def test_weights_give_the_rates_of_recorded_and_estimated_groups(shard_and_log):
    shard, log = shard_and_log

    assert (get_group_weights(shard, {"sex": "f"}) == (log["sex"] == "f")).all()
    for group in (BLACK, BLACK | {"sex": "f"}):
        assert np.average(log["ok"], weights=get_group_weights(shard, group)) == pytest.approx(0.3, abs=0.04)


def test_group_without_figures_is_refused(shard_and_log):
    with pytest.raises(ValueError, match=r"comparable groups .* got 'aian'"):
        get_group_weights(shard_and_log[0], {"race": "aian"})
