"""Resolution of record versions and outcomes, and the resulting counts."""

from collections import Counter
from datetime import datetime
from itertools import permutations
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from lookback.period import Period
from lookback.records.decision_log import DecisionLog
from tests.support.records import (
    assert_same_decisions,
    dump_json_messages,
    make_record,
    make_system,
    read_from_queue,
    select_period,
)

SYSTEM_WITH_REVISION = make_system('revision = "rev"')


def read_all_permutations(records, outcomes=(), system=SYSTEM_WITH_REVISION, where=None):
    first, *others = (
        read_from_queue(ordered_records, late_outcomes, system, where)
        for ordered_records in permutations(records)
        for late_outcomes in permutations(outcomes)
    )
    for other in others:
        assert_same_decisions(first, other)
    return first


def test_versions_equal_after_parsing_are_merged():
    equivalent_record = make_record(
        loan_amount="4765.0", result="APPROVED ", decided_at="2026-11-01T08:00:00Z", debt=-0.0, note="again"
    )
    decisions = read_all_permutations([make_record(debt=0, repaid=None), equivalent_record])
    assert (decisions.counts.received, decisions.counts.conflicting) == (1, 0)
    assert decisions.log["outcome"].tolist() == [1]


def test_highest_revision_is_selected_with_earliest_time():
    versions = [
        make_record(rev=9),
        make_record(rev="10", result="declined", decided_at="2026-12-05", repaid=False),
        make_record(),
    ]
    decisions = read_all_permutations(versions)
    assert decisions.log[["favourable", "outcome"]].to_numpy().tolist() == [[0, 0]]
    assert (decisions.counts.conflicting, decisions.counts.conflicting_outcomes) == (0, 0)
    log = DecisionLog.from_batches(SYSTEM_WITH_REVISION, [dump_json_messages(versions)])
    assert [len(select_period(log, Period.parse(month))) for month in ("2026-11", "2026-12")] == [1, 0]


def test_differing_versions_count_as_one_conflict():
    counts = read_all_permutations(
        [make_record(), make_record(result="declined"), make_record(debt=1), make_record(application_no="1")]
    ).counts
    assert (counts.received, counts.audited, counts.conflicting) == (2, 2, 1)


def test_filter_does_not_affect_version_resolution():
    versions = [make_record(application_no=n, debt=debt, branch="A") for n in range(30) for debt in (1, 2)]
    assert_same_decisions(read_from_queue(versions), read_from_queue(versions, where={"branch": "a"}))
    assert (
        read_from_queue(
            [make_record(branch="A"), make_record(branch="B")], where={"result": "approved"}
        ).counts.conflicting
        == 0
    )


@pytest.mark.parametrize(
    ("inline", "late_outcomes", "expected", "conflicts"),
    [
        (None, [(False, None)], 0, 0),
        (True, [(True, None), ("TRUE", None)], 1, 0),
        (True, [(False, None)], np.nan, 1),
        (True, [(False, "2027-01-01")], 0, 0),
        (None, [(False, "2027-01-01"), (True, "2027-02-01")], 1, 0),
        (None, [(False, "2027-01-01"), (True, "2027-01-01")], np.nan, 1),
        ("current", [(False, None)], 0, 0),
        (None, [(False, "2027-01-01"), ("current", "2027-02-01")], np.nan, 0),
        (False, [("current", "2027-02-01")], 0, 0),
        (True, [("", "2027-02-01")], 1, 0),
        ("current", [], np.nan, 0),
    ],
)
def test_outcome_resolution(inline, late_outcomes, expected, conflicts):
    outcomes = [{"application_no": "007", "repaid": value, "closed_at": time} for value, time in late_outcomes]
    others = [make_record(application_no="1", repaid=False)]
    decisions = read_all_permutations(
        [make_record(repaid=inline), *others], [*outcomes, {"application_no": "7", "repaid": True}]
    )
    np.testing.assert_equal(decisions.get_column("outcome"), [expected, 0])
    assert decisions.counts.conflicting_outcomes == conflicts


def test_null_token_is_not_implied_unfavourable():
    system = make_system(edit=lambda text: text.replace("unfavourable", "# "))
    decisions = read_from_queue(
        [make_record(result="NULL"), make_record(application_no=1, result="no", repaid="n/a")], system=system
    )
    assert (decisions.counts.rejected, decisions.get_column("favourable").tolist()) == (1, [0])
    assert decisions.log["outcome"].isna().all()


@pytest.mark.parametrize(
    ("others", "unfavourable_count", "rejected_count"),
    [({"no": 20}, 20, 0), ({"no": 15, "No ": 5, "pending": 2}, 20, 2), ({"no": 5, "pending": 6}, 0, 11)],
)
def test_at_most_one_value_is_implied_unfavourable(others, unfavourable_count, rejected_count):
    system = make_system(edit=lambda text: text.replace("unfavourable", "# "))
    results = ["approved", *Counter(others).elements()]
    decisions = read_from_queue(
        [make_record(application_no=n, result=value) for n, value in enumerate(results)], system=system
    )
    assert ((decisions.get_column("favourable") == 0).sum(), decisions.counts.rejected) == (
        unfavourable_count,
        rejected_count,
    )


def test_inline_and_late_outcomes_share_label_mapping():
    system = make_system(edit=lambda text: text.replace("unfavourable", "# "))
    records = [make_record(application_no=n, repaid="open" if n == 10 else None) for n in range(11)]
    decisions = read_from_queue(records, [{"application_no": n, "repaid": "no"} for n in range(10)], system)
    assert decisions.log.set_index("id")["outcome"].dropna().to_dict() == dict.fromkeys("0123456789", 0)


@pytest.mark.parametrize("null", ["NULL", "\\N", "N/A", "NaN"])
def test_null_token_is_not_an_id_or_group(null):
    system = make_system(edit=lambda text: text + "region = {}")
    records = [make_record(application_no=null, debt=debt) for debt in (1, 2)]
    records += [make_record(application_no=1, region=null), make_record(application_no=2, region="NA")]
    decisions = read_from_queue(records, system=system)
    assert decisions.counts.rejected_because == {"no id": 2}
    assert decisions.groups["region"].tolist() == ["unknown", "NA"]


@pytest.mark.parametrize(
    ("zone", "local_time"),
    [
        ("America/Havana", "2026-11-01 00:30"),
        ("America/Santiago", "2026-04-04 23:30"),
        ("Europe/Berlin", "2026-10-25 02:30"),
    ],
)
def test_ambiguous_local_time_stays_in_its_day(zone, local_time):
    system = make_system(edit=lambda text: text.replace("Europe/Berlin", zone))
    first, second = (datetime.fromisoformat(local_time).replace(tzinfo=ZoneInfo(zone), fold=fold) for fold in (0, 1))
    assert first.utcoffset() != second.utcoffset()
    times = [local_time, first.isoformat(), second.isoformat()]
    log = DecisionLog.from_batches(
        system, [dump_json_messages(make_record(application_no=time, decided_at=time) for time in times)]
    )
    assert len(select_period(log, Period.parse(local_time[:10]))) == 3


def test_ids_match_across_types_and_preserve_digits():
    ids = [7, 7.0, "7", " 7.00", "07", 2**63 + 1, 2**63 + 2, 0.5]
    parsed_ids = read_from_queue([make_record(application_no=value) for value in ids]).log["id"].tolist()
    assert parsed_ids == ["0.5", "07", "7", "9223372036854775809", "9223372036854775810"]


def test_rejects_are_deduplicated_by_bytes():
    records_without_id = [make_record(application_no=None, note=note) for note in (1, 2, 2)]
    messages = [
        b"junk",
        b"junk",
        b"[]",
        *dump_json_messages([*records_without_id, make_record(decided_at="?"), make_record(result="maybe")]),
    ]
    log = DecisionLog.from_batches(make_system(), [messages])
    assert log.undated_count == 3
    assert select_period(log, Period.parse("2026-11")).counts.rejected_because == {
        "no id": 2,
        "a decision that is blank or not in the system file": 1,
    }


def test_period_ends_at_local_midnight_across_dst_transition():
    times = ["2026-09-30T21:59:59Z", "2026-09-30T22:00:00Z", "2026-10-31T22:59:59Z", "2026-10-31T23:00:00Z"]
    records = [make_record(application_no=n, decided_at=time) for n, time in enumerate(times)]
    log = DecisionLog.from_batches(make_system(), [dump_json_messages(records)])
    assert select_period(log, Period.parse("2026-10")).log["id"].tolist() == ["1", "2"]


def test_nested_field_matches_any_spelling():
    system = make_system(edit=lambda text: text.replace("{ bins", '{ field = "person.age", bins'))
    people = [{"person": {"age": 20}}, {"person.age": 30}, {"Person": {"AGE": 20}}, {"person": 5}]
    decisions = read_from_queue(
        [make_record(application_no=n) | person for n, person in enumerate(people)], system=system
    )
    assert decisions.groups["age"].tolist() == ["<25", ">=25", "<25", "unknown"]
