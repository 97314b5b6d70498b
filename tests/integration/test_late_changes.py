"""A report's figures on another period, less the emailed report on it, are never those of a few late changes."""

import pytest
from pytest import approx

from lookback.services.audits.verification import verify_report
from lookback.services.privacy.retention import delete_expired_records
from tests.support.service import (
    MONTHLY_SCHEDULE,
    find_tables_containing,
    invoke_command,
    make_decision,
    make_decisions,
    process_pending_work,
    recompute_export,
)

EMAILED_COUNT = 90  # of which 60 are approvals


def make_refusals(numbers, **overrides):
    """Return January refusals. An even number is a woman's."""
    return [make_decision(number, result="no", **overrides) for number in numbers]


def audit_month(client, month, **options):
    client.store(make_decisions(60, f"2025-{month:02}-15", first_number=1000 * month))
    return client.run(f"2025-{month:02}", **options)


def get_previous_rate(result):
    return result.find_measure(metric="favourable_rate_change").detail.then


@pytest.fixture
def january(client):
    """A client whose report on January has been emailed."""
    client.schedule().push(make_decisions(EMAILED_COUNT))
    process_pending_work("2025-02-02")
    return client


@pytest.mark.parametrize(
    ("records", "deferred_count", "expected_rate"),
    [
        (make_refusals([900]), 1, 60 / 90),
        (make_refusals([1], rev=2), 1, 60 / 90),
        (make_refusals([1], rev=2, at="2025-02-20"), 1, 60 / 90),
        (make_refusals(range(900, 912), customer="one"), 12, 60 / 90),
        (make_refusals(range(900, 920)), None, 60 / 110),
        (make_refusals(range(900, 920, 2), sex="F") + make_refusals([901], sex="M"), 1, 60 / 100),
        ([make_decision(1, rev=2, paid=0)], None, 60 / 90),
        ([make_decision(1, rev=2, paid=0), *make_refusals([900], customer="cust-0001")], 1, 60 / 90),
        ([*(make_decision(number, rev=2, amount=500) for number in range(20)), *make_refusals([900])], 1, 60 / 90),
    ],
    ids=[
        *("late", "amended", "dated later", "one subject", "ten of each sex", "ten women and a man", "outcome"),
        *("outcome of a late subject", "twenty other amendments"),
    ],
)
def test_next_report_omits_only_isolated_changes(january, service, records, deferred_count, expected_rate):
    january.store(records)
    result = audit_month(january, 2, send=True)
    assert (result.manifest.deferred, get_previous_rate(result)) == (deferred_count, approx(expected_rate))
    assert list(service.messages[-1].iter_attachments())


def test_deferring_one_group_can_leave_too_few_overall(january):
    january.store([*make_refusals(range(900, 918, 2)), *make_refusals(range(920, 923), sex="x")])
    result = audit_month(january, 2)
    assert (result.manifest.deferred, get_previous_rate(result)) == (12, approx(60 / 90))


def test_deferral_lasts_until_ten_have_accumulated(january):
    january.store(make_refusals(range(900, 918, 2)))
    assert audit_month(january, 2, send=True).manifest.deferred == 9
    assert get_previous_rate(january.run("2025-02")) == approx(60 / 90)
    january.store(make_refusals([918]))
    assert get_previous_rate(january.run("2025-02")) == approx(60 / 100)


def test_audited_period_is_read_whole_and_its_summary_does_not_disclose_it(january):
    january.store(make_refusals([900]))
    audit_month(january, 2, send=True)
    revision = january.run("2025-01")
    assert (revision.counts.audited, revision.manifest.deferred) == (91, None)
    assert get_previous_rate(january.run("2025-02")) == approx(60 / 90)


def test_amendment_that_is_dated_in_the_audited_period_stays_deferred(january):
    january.store(make_refusals([1], rev=2, at="2025-02-20"))
    audit_month(january, 2, send=True)
    assert get_previous_rate(january.run("2025-02")) == approx(60 / 90)


def test_decision_that_moves_into_an_emailed_period_is_in_neither(client):
    client.schedule().push([*make_decisions(EMAILED_COUNT), *make_refusals([900], at="2025-02-01T12:00:00")])
    process_pending_work("2025-02-02")
    client.store(make_refusals([900], rev=2))
    result = audit_month(client, 2, send=True)
    assert (result.counts.audited, result.manifest.deferred, get_previous_rate(result)) == (60, 1, approx(60 / 90))
    audit_month(client, 3, send=True)
    assert get_previous_rate(client.run("2025-02")) == approx(60 / 90)
    assert client.run("2025-01").counts.audited == 91


def test_decision_that_moves_into_a_filtered_report_leaves_the_audited_period(client):
    where = {"region": "north"}
    client.register(MONTHLY_SCHEDULE).store([make_decision(number, **where) for number in range(EMAILED_COUNT)])
    client.store(make_refusals([900], at="2025-02-01T12:00:00", region="south"))
    client.run(send=True, where=where)
    client.store(make_refusals([900], rev=2, **where))
    assert audit_month(client, 2).counts.audited == 60


def test_filtered_email_does_not_prolong_a_deferral(january):
    january.store([*make_refusals([900]), *(make_decision(2000 + n, "2025-02-15", region="north") for n in range(60))])
    january.run("2025-02", send=True, where={"region": "north"})
    january.store(make_refusals(range(902, 942, 2)))
    result = january.run("2025-02")
    assert (result.manifest.deferred, get_previous_rate(result)) == (None, approx(60 / 111))


def test_retention_deletes_deferred_records(january):
    january.store(make_refusals([900]))
    assert audit_month(january, 2, send=True).manifest.deferred == 1
    january.register(MONTHLY_SCHEDULE + '[retention]\nmaximum = "100d"')
    delete_expired_records()
    assert find_tables_containing("cust-0900") == []


def test_overlapping_week_releases_no_record_outside_it(january):
    january.store([*make_refusals([900]), *make_decisions(40, "2025-02-01T12:00:00", 5000)])
    january.run("2025-W05", send=True)
    assert get_previous_rate(audit_month(january, 2)) == approx(60 / 90)


def test_filtered_report_is_protected(client):
    where = {"region": "north"}
    client.register(MONTHLY_SCHEDULE).store([make_decision(number, **where) for number in range(EMAILED_COUNT)])
    client.run(send=True, where=where)
    client.store([*make_refusals([900], **where), *make_refusals(range(910, 930), region="south")])
    client.store([make_decision(2000 + number, "2025-02-15", **where) for number in range(60)])
    assert get_previous_rate(client.run("2025-02", where=where)) == approx(60 / 90)


def test_period_that_was_not_emailed_is_read_whole(client):
    client.store(make_decisions(EMAILED_COUNT))
    client.run()
    client.store(make_refusals([900]))
    assert get_previous_rate(audit_month(client, 2)) == approx(60 / 91)


def test_period_that_was_emailed_on_request_is_protected(client):
    client.register(MONTHLY_SCHEDULE).store(make_decisions(EMAILED_COUNT))
    client.run(send=True)
    client.store(make_refusals([900]))
    assert get_previous_rate(audit_month(client, 2)) == approx(60 / 90)


@pytest.mark.parametrize(("later_numbers", "is_attached"), [([], True), ([950], False)])
def test_revision_is_compared_with_what_a_later_report_read(january, service, later_numbers, is_attached):
    january.store(make_refusals(range(900, 920)))
    audit_month(january, 2, send=True)
    january.store([*make_refusals(later_numbers), make_decision(5000, "2025-03-01")])
    january.run("2025-01", send=True)
    assert bool(list(service.messages[-1].iter_attachments())) == is_attached
    assert january.run("2025-02").history[0].counts.audited == (110 if is_attached else EMAILED_COUNT)


def test_revision_is_not_compared_with_a_report_that_did_not_read_its_period(january, service):
    january.store([*make_decisions(90, "2024-12-15", 7000), *make_refusals(range(900, 920))])
    january.run("2024-12", send=True)
    january.store(make_refusals([950]))
    january.run("2025-01", send=True)
    assert list(service.messages[-1].iter_attachments())


def test_report_verifies_and_recomputes_after_later_changes(january, tmp_path, monkeypatch):
    january.store([*make_refusals([900]), *make_refusals([1], rev=2)])
    result = audit_month(january, 2, send=True)
    invoke_command("fetch", result.manifest.run, "--out", tmp_path / "report")
    assert "amendment of 2 records" in (tmp_path / "report" / "report.html").read_text()
    pdf_path = january.write_pdf(result)

    january.store(make_refusals(range(910, 950)))
    assert january.run("2025-02").manifest.deferred is None
    invoke_command("erase", "sample", "--subject", "cust-0900")
    assert verify_report(pdf_path).state == "same"
    january.register(MONTHLY_SCHEDULE, edit=lambda text: text.replace('id = "id"', 'id = ["id", "customer"]'))
    assert verify_report(pdf_path).state == "same"
    invoke_command("export", result.manifest.run, "--out", tmp_path / "export")
    assert recompute_export(tmp_path / "export", monkeypatch).endswith("The measures are the same.\n")
