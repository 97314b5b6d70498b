import pytest
from scipy.special import logit

from lookback.analysis.scoring.borderline import flag_borderline_cases
from tests.support.linear_audits import build_linear_context
from tests.support.onnx_models import WEIGHTS, make_applicants


@pytest.mark.parametrize(("band", "upper_bound"), [("narrow", 0.55), ("main", 0.6), ("wide", 0.65)])
def test_flags_align_with_the_rows_of_each_shard(tmp_path, band, upper_bound):
    for shard in build_linear_context(tmp_path, make_applicants(3000), shard_rows=1000).shards:
        expected = (shard.decisions.features @ WEIGHTS).abs() < logit(upper_bound)
        assert (flag_borderline_cases(shard, band) == expected).all()
