"""The subjects whose decisions differ between two revisions of a period."""

import pytest

from lookback.config.bundle import parse_system
from lookback.records.decision_log import DecisionLog
from lookback.services.notifications.changed_subjects import find_isolated_ids
from tests.support.service import SYSTEM_TEMPLATE, encode_records, make_decision, make_decisions

SYSTEM = parse_system(SYSTEM_TEMPLATE.format(name="sample", top_level_keys=""))


def load_shards(records, shard_rows):
    return DecisionLog.from_batches(SYSTEM, [encode_records(records)], shard_rows=shard_rows).load_partitions(None)


@pytest.mark.parametrize("shard_rows", [1_000, 20])
def test_ids_are_those_of_the_groups_with_under_ten_changed_subjects(shard_rows):
    records = make_decisions(100)
    amendments = [make_decision(1, rev=2, amount=0), make_decision(3, rev=2, sex="x")]
    women = [make_decision(number) for number in range(200, 250, 2)]
    one_man = [make_decision(number, customer="one") for number in range(301, 331, 2)]
    before, after = (load_shards(side, shard_rows) for side in (records, records + amendments + women + one_man))
    assert find_isolated_ids(before, after, [{}, {"sex": "f"}]) == set()
    assert find_isolated_ids(before, after, [{"sex": "X"}]) == {"d3"}
    assert find_isolated_ids(before, after, [{"sex": "m"}]) == {"d1", "d3", *(record["id"] for record in one_man)}
    assert find_isolated_ids(before, load_shards(records, 30), [{}]) == set()
