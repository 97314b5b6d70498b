"""One shard and several, in any record order, give the same result for every check in the registry."""

import pytest

from lookback.checks.registry import CHECKS
from lookback.settings import Settings, install_settings
from tests.support.audit_scenarios import LOG_VARIANTS
from tests.support.common import run_checks
from tests.support.random_audits import generate_audit


def run_all_checks(system, log, shard_rows):
    with install_settings(Settings.from_environment({"LOOKBACK_SHARD_ROWS": str(shard_rows)})):
        return run_checks([check.name for check in CHECKS], system, log, period="2026-11")


@pytest.mark.parametrize("seed", range(len(LOG_VARIANTS) + 1))
def test_result_is_independent_of_shards_and_record_order(tmp_path, request, seed):
    if seed != 1:
        request.getfixturevalue("single_split")
    system, log = generate_audit(tmp_path, seed)
    single = run_all_checks(system, log, len(log))
    # Each shard costs as much as the whole log, so only one seed has shards that lack some groups and categories.
    sharded = run_all_checks(system, log.sample(frac=1, random_state=seed), 60 if seed == 1 else 250)
    assert single.manifest.shards == 1 < sharded.manifest.shards or not single.counts.audited
    assert sharded.counts == single.counts
    for check in CHECKS:
        assert sharded.select(check=check.name) == single.select(check=check.name), check.name
    assert (sharded.series, sharded.cases) == (single.series, single.cases)
    if seed == 0:
        computed = [measure for measure in single.measures if measure.value is not None]
        assert {measure.check for measure in computed} == {check.name for check in CHECKS}
        assert any(m.check == "fairness" and m.segment and "origin" in m.group for m in computed)
        assert any(measure.metric == "protected_reason_rate" for measure in computed)
