"""Emailed reports do not differ by the outcomes of fewer than ten subjects."""

import json
import re

import pytest

from lookback.database import engine, systems
from lookback.services.audits import run_requests
from lookback.services.notifications import differencing
from lookback.services.privacy import retention
from tests.support.service import (
    MONTHLY_SCHEDULE,
    count_rows,
    execute_sql,
    invoke_command,
    make_decision,
    make_decisions,
    process_pending_work,
)


def make_biased_decisions(count, decided_at="2025-01-15", first_number=0):
    """Return decisions that approve 20% of the women and 80% of the men."""
    return [
        make_decision(n, decided_at, result="yes" if (n % 5 == 0) == (n % 2 == 0) else "no")
        for n in range(first_number, first_number + count)
    ]


def has_attachment(message):
    return bool(list(message.iter_attachments()))


@pytest.fixture
def january(client, service):
    """A client whose report on January has been emailed."""
    client.schedule().push(make_biased_decisions(200))
    process_pending_work("2025-02-02")
    assert has_attachment(service.messages[-1])
    return client


def test_revision_with_one_more_decision_is_stored_and_emailed_without_figures(january, service, tmp_path):
    january.store([make_decision(900)])
    result = january.run(send=True)
    message = service.messages[-1]
    assert result.counts.audited == 201
    assert not has_attachment(message)
    assert re.search(r"January 2025 \(revised\): \d findings? needs? attention", message["Subject"])
    body = message.get_content().partition("attention")[2]
    assert re.search(r"Fails: .* ratio, .*(women|sex f)", body)
    assert re.findall(r".*\d.*", body.replace("\r", "")) == ["    lookback fetch 2 --out report"]
    invoke_command("fetch", 2, "--out", tmp_path / "report")
    assert (tmp_path / "report" / "report.pdf").exists()
    assert json.loads(invoke_command("events", "sample", "--json"))[0]["action"] == "deliver"

    for run_id, expected in ((2, False), (1, True)):
        run_requests.send_report(run_id, ["examiner@example.com"])
        process_pending_work()
        assert has_attachment(service.messages[-1]) == expected


@pytest.mark.parametrize(
    ("kind", "records", "expected"),
    [
        ("decisions", [], True),
        ("decisions", make_decisions(40, first_number=900), True),
        ("decisions", [make_decision(1, rev=2, result="no")], False),
        ("decisions", [make_decision(900 + 2 * n, customer="one") for n in range(30)], False),
        ("decisions", [make_decision(n) for n in (*range(900, 960, 2), 961)], False),
        ("outcomes", [{"id": "d1", "paid": 0}], False),
    ],
    ids=["no change", "forty subjects", "amendment", "one subject", "one subject of a group", "outcome"],
)
def test_revision_is_attached_unless_few_subjects_changed(january, service, monkeypatch, kind, records, expected):
    monkeypatch.setenv("LOOKBACK_SHARD_ROWS", "80")
    if records:
        january.store(records, kind)
    january.run(send=True)
    assert has_attachment(service.messages[-1]) == expected


@pytest.mark.parametrize(("member_count", "expected"), [(1, False), (15, True)])
def test_revision_is_not_attached_if_few_members_of_an_estimated_group_changed(client, service, member_count, expected):
    table = 'g = { probabilities = { a = "p_a", b = "p_b" } }\n'
    client.schedule(edit=lambda text: text.replace("sex = {}\n", table))
    client.push([make_decision(n, p_a=n % 2, p_b=1 - n % 2) for n in range(200)])
    process_pending_work("2025-02-02")
    client.store([make_decision(900 + n, p_a=int(n < member_count), p_b=int(n >= member_count)) for n in range(30)])
    client.run(send=True)
    assert has_attachment(service.messages[-1]) == expected


def test_revision_after_erasure_is_not_attached(client, service):
    client.schedule().push([*make_decisions(200), *(make_decision(900 + 2 * n, customer="one") for n in range(30))])
    process_pending_work("2025-02-02")
    invoke_command("erase", "sample", "--subject", "one")
    assert client.run(send=True).counts.audited == 200
    assert not has_attachment(service.messages[-1])


@pytest.mark.parametrize(("late_count", "expected"), [(1, 200), (40, 240)])
def test_history_quotes_emailed_revision_if_latest_differs_by_few(january, late_count, expected):
    january.store(make_decisions(late_count, first_number=900))
    january.run()
    january.store(make_biased_decisions(200, "2025-02-15", 1000))
    assert [entry.counts.audited for entry in january.run("2025-02", send=True).history] == [expected]


@pytest.mark.parametrize(("other_count", "expected"), [(3, False), (100, True)])
def test_filtered_run_is_attached_unless_it_is_nearly_the_whole(client, service, other_count, expected):
    client.schedule().push([make_decision(n, channel="shop" if n < other_count else "web") for n in range(200)])
    process_pending_work("2025-02-02")
    client.run(send=True, where={"channel": "web"})
    assert has_attachment(service.messages[-1]) == expected


def test_quarter_is_attached_unless_it_differs_from_its_months_by_few(client, service):
    client.schedule(MONTHLY_SCHEDULE.replace('["month"]', '["month", "quarter"]'))
    for month in (1, 2, 3):
        client.push(make_decisions(60, f"2025-0{month}-15", first_number=1000 * month))
    process_pending_work("2025-04-02")
    assert "Q1 2025" in service.messages[-1]["Subject"]
    assert has_attachment(service.messages[-1])

    execute_sql("UPDATE outbox SET state = 'refused' WHERE run_id = 4")  # only the months remain to compare with
    for late_records, expected in [
        ([make_decision(1000, rev=2, result="no")], False),
        ([make_decision(1)], False),
        ([make_decision(2 * number) for number in range(20)], False),  # twenty women and one man
        ([make_decision(3 + 2 * number) for number in range(9)], True),
    ]:
        client.store(late_records)
        client.run("2025-Q1", send=True)
        assert has_attachment(service.messages[-1]) == expected


def test_revisions_are_compared_once_and_without_the_system_lock(january, service, monkeypatch):
    lock_results, find_isolated_ids = [], differencing.find_isolated_ids

    def try_lock_and_compare(*arguments):
        with engine.begin_transaction() as db:
            lock_results.append(systems.try_lock_system(db, systems.get_system_id(db, "sample")))
        return find_isolated_ids(*arguments)

    monkeypatch.setattr(differencing, "find_isolated_ids", try_lock_and_compare)
    january.store([{"id": "d1", "paid": 0}], "outcomes")
    january.run(send=True)
    run_requests.send_report(2)
    assert lock_results == [True, True]


def test_revision_is_not_attached_once_its_records_have_expired(january, service):
    january.store([{"id": "d1", "paid": 0}], "outcomes")
    january.run()
    january.register('[retention]\nmaximum = "100d"')
    retention.delete_expired_records()
    run_requests.send_report(2, ["examiner@example.com"])
    process_pending_work()
    assert (count_rows("records"), has_attachment(service.messages[-1])) == (0, False)
