"""One shard and several, in any record order, give the same stages, rankings and validation tables."""

import pytest

from lookback.settings import Settings, install_settings
from tests.support.decision_shapes import SHAPES, audit_shape, draw_subjects

METRIC_BY_SHAPE = {"ranking": "impact_ratio", "lender": "vintage_bad_rate"}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("shape", SHAPES)
def test_result_is_independent_of_shards_and_record_order(tmp_path, shape, seed):
    subjects = draw_subjects(shape, seed)
    single = audit_shape(tmp_path, shape, subjects)
    with install_settings(Settings.from_environment({"LOOKBACK_SHARD_ROWS": str(len(subjects) * 2 // 5)})):
        sharded = audit_shape(tmp_path, shape, subjects, shuffle_seed=1)
    assert single.manifest.shards == 1 < sharded.manifest.shards
    measures = single.select(metric=METRIC_BY_SHAPE.get(shape, "withdrawal_ratio"))
    assert any(m.value is not None and (m.target or shape == "lender") for m in measures)
    assert sharded.counts == single.counts
    assert sharded.measures == single.measures
    assert (sharded.series, sharded.findings) == (single.series, single.findings)
