"""Ids that are reused for different decisions are reported, and amendments are not."""

import random

import pytest

from lookback.period import Period
from lookback.records.decision_log import DecisionLog
from lookback.results.manifest import RepeatedRecords
from tests.support.records import dump_json_messages, make_system, select_period

WITH_SUBJECT = make_system('subject = "customer"\nrevision = "rev"')
WITHOUT_SUBJECT = make_system('revision = "rev"')
WITHOUT_FEATURES = WITHOUT_SUBJECT.model_copy(update={"features": {}})
SYSTEMS = pytest.mark.parametrize(
    "system", [WITH_SUBJECT, WITHOUT_SUBJECT, WITHOUT_FEATURES], ids=["subject", "no subject", "no features"]
)


def make_day(day, first_id=0, count=100):
    rng = random.Random(day)
    return [
        {
            "application_no": first_id + number,
            "decided_at": day,
            "customer": f"{day}/{number}",
            "result": rng.choice(["approved", "declined"]),
            "loan_amount": rng.randrange(10**6),
            "debt": rng.randrange(10**6),
            "region": rng.choice("abc"),
            "age": rng.choice([20, 40]),
        }
        for number in range(count)
    ]


def select_month(records, system, month="2025-01", where=None):
    log = DecisionLog.from_batches(system, [dump_json_messages(records)], where=where)
    return select_period(log, Period.parse(month))


@SYSTEMS
def test_daily_reuse_is_counted_in_every_month(system):
    records = [record for month in (1, 2) for day in range(10, 20) for record in make_day(f"2025-0{month}-{day}")]
    january, february = (select_month(records, system, month) for month in ("2025-01", "2025-02"))
    assert (january.counts.received, january.repeated) == (100, RepeatedRecords(900, 0, 1000))
    assert (february.counts.received, february.repeated) == (0, RepeatedRecords(0, 1000, 1000))


@SYSTEMS
@pytest.mark.parametrize("month", ["2025-01", "2025-02"])
def test_one_restart_of_a_counter_is_detected_on_both_sides(system, month):
    reused_count = select_month(make_day("2025-01-10") + make_day("2025-02-10"), system, month).repeated.reused
    # Without a subject, only the half of the pairs whose age bands differ are evidently two people.
    assert reused_count == 100 if system is WITH_SUBJECT else 35 < reused_count < 65


def test_repeated_decisions_on_one_account_are_reuse():
    reviews = [record | {"debt": month} for month in range(1, 8) for record in make_day("2025-01-10")]
    records = [record | {"decided_at": f"2025-0{record['debt']}-10"} for record in reviews]
    assert select_month(records, WITH_SUBJECT, "2025-07").repeated == RepeatedRecords(0, 100, 100)


@SYSTEMS
@pytest.mark.parametrize(
    "changes",
    [
        [{}],
        [{"result": "withdrawn", "decided_at": "2025-01-20"}],
        [{"decided_at": f"2025-01-{day}"} for day in range(11, 25)],
        [
            {"result": result, "decided_at": f"2025-01-2{day}"}
            for day, result in enumerate(["declined", "approved"] * 4)
        ],
        [{"loan_amount": 1, "debt": 2, "region": "z", "result": "declined", "decided_at": "2025-01-20"}],
        [{"debt": revision, "rev": revision, "decided_at": f"2025-01-2{revision}"} for revision in range(8)],
        [{"age": None}],
        [{"age": 40, "rev": 2}],
    ],
    ids=["copy", "decision", "resent", "workflow", "inputs", "revisions", "null group", "revised group"],
)
def test_amendments_are_not_reuse(system, changes):
    originals = make_day("2025-01-10")
    records = originals + [record | change for change in changes for record in originals]
    assert select_month(records, system).repeated == RepeatedRecords(100 * len(changes), 0, 0)


@pytest.mark.parametrize(("system", "change"), [(WITH_SUBJECT, {"customer": "x"}), (WITHOUT_SUBJECT, {"age": 40})])
def test_corrected_subject_or_group_is_not_reuse(system, change):
    originals = make_day("2025-01-10")
    assert select_month(originals + [record | change for record in originals], system).repeated.reused == 0


def test_filter_selects_repeats_by_their_own_value():
    records = [record | {"branch": day[-1]} for day in ("2025-01-10", "2025-02-11") for record in make_day(day)]
    assert select_month(records, WITH_SUBJECT, "2025-02", {"branch": "1"}).repeated.earlier_period == 100
    assert select_month(records, WITH_SUBJECT, "2025-02", {"branch": "0"}).repeated == RepeatedRecords()


def test_id_of_several_fields_separates_the_decisions():
    system = make_system(edit=lambda text: text.replace('"application_no"', '["application_no", "decided_at"]'))
    resent = [record | {"decided_at": "2025-01-09T23:00:00Z"} for record in make_day("2025-01-10")]
    decisions = select_month(make_day("2025-01-10") + make_day("2025-01-11") + resent, system)
    assert (decisions.counts.audited, decisions.repeated) == (200, RepeatedRecords(100, 0, 0))
