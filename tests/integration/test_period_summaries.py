"""A run takes an earlier period from its stored summary exactly when the period's records would give the same."""

import pytest

from lookback.analysis import provenance
from lookback.database.record_reader import Snapshot
from lookback.errors import InputError
from lookback.services.audits import stored_summaries
from lookback.services.audits.code_version import get_code_version
from lookback.services.audits.verification import verify_report
from lookback.services.privacy import retention
from lookback.services.privacy.erasure import erase_records
from tests.support.service import execute_sql, make_decision, make_decisions, parse_utc

JANUARY, FEBRUARY, MARCH = "2025-01", "2025-02", "2025-03"


@pytest.fixture
def read_months(monkeypatch):
    """The months whose bodies have been read since the set was last cleared."""
    months, iter_query_bodies = set(), Snapshot.iter_query_bodies

    def record_month(snapshot, db, query, start, end, **parameters):
        for bodies in iter_query_bodies(snapshot, db, query, start, end, **parameters):
            months.add(f"{end:%Y-%m}")  # a month in Berlin ends on its last day in UTC
            yield bodies

    monkeypatch.setattr(Snapshot, "iter_query_bodies", record_month)
    return months


@pytest.fixture
def audited_client(client, read_months):
    """A system with two months of decisions, of which January has been audited."""
    client.store([*make_decisions(60), *make_decisions(70, "2025-02-15", first_number=100)])
    client.store([{"id": f"d{number}", "paid": number % 2} for number in range(50)], "outcomes")
    client.run(JANUARY)
    read_months.clear()
    return client


def list_summarized_periods():
    return [period for (period,) in execute_sql("SELECT period FROM period_summaries ORDER BY period")]


def test_previous_month_is_not_read_and_the_result_is_the_same(audited_client, read_months):
    audited_client.store([make_decision(500, "2025-03-15")])
    audited_client.store([{"id": "d100", "paid": 1}], "outcomes")
    from_summary = audited_client.run(FEBRUARY)
    assert read_months == {FEBRUARY}
    assert from_summary.find_measure(metric="ks", feature="amount").detail.against == "January 2025"

    assert verify_report(audited_client.write_pdf(from_summary)).state == "same"
    assert read_months == {JANUARY, FEBRUARY}

    execute_sql("DELETE FROM period_summaries")
    from_records = audited_client.run(FEBRUARY)
    assert (from_summary.measures, from_summary.series) == (from_records.measures, from_records.series)
    assert from_summary.manifest.inputs == from_records.manifest.inputs
    assert from_summary.manifest.input_digest == from_records.manifest.input_digest
    assert list_summarized_periods() == [JANUARY, FEBRUARY]


def test_verify_finds_an_edit_that_the_summary_hid_from_the_run(audited_client):
    execute_sql("""UPDATE records SET body = replace(encode(body, 'escape'), '"yes"', '"no"')::bytea WHERE id = 'd1'""")
    verification = verify_report(audited_client.write_pdf(audited_client.run(FEBRUARY)))
    assert {item.about for item in verification.points if item.state == "differs"} == {"records", "figures"}


CHANGES = {
    "late record": lambda client: client.store([make_decision(99)]),
    "amendment": lambda client: client.store([make_decision(1, result="no", rev=2)]),
    "amendment dated later": lambda client: client.store([make_decision(1, "2025-03-15", rev=2)]),
    "outcome": lambda client: client.store([{"id": "d55", "paid": 0}], "outcomes"),
    "reject": lambda client: client.store([make_decision(99, id=None)]),
    "replaced row": lambda client: (
        execute_sql("DELETE FROM records WHERE id = 'd59'"),
        client.store([make_decision(59, result="no")]),
    ),
    "deleted row": lambda client: execute_sql("DELETE FROM records WHERE id = 'd59'"),
    "system version": lambda client: client.register("[samples]\nseed = 7"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_changed_month_is_read(audited_client, read_months, change):
    CHANGES[change](audited_client)
    audited_client.run(FEBRUARY)
    assert read_months == {JANUARY, FEBRUARY}


def test_summary_of_other_library_versions_is_not_used(audited_client, read_months, monkeypatch):
    versions = provenance.get_library_versions() | {"numpy": "0"}
    monkeypatch.setattr(provenance, "get_library_versions", lambda: versions)
    monkeypatch.setattr(stored_summaries, "get_code_version", get_code_version.__wrapped__)  # without its cache
    audited_client.run(FEBRUARY)
    assert read_months == {JANUARY, FEBRUARY}


def test_filtered_run_uses_only_the_summary_with_its_filter(audited_client, read_months):
    for expected_months in ({JANUARY, FEBRUARY}, {FEBRUARY}):
        read_months.clear()
        result = audited_client.run(FEBRUARY, where={"sex": "f"})
        assert read_months == expected_months
    assert verify_report(audited_client.write_pdf(result)).state == "same"


def test_removed_field_is_detected_from_the_summary(audited_client, read_months):
    audited_client.run(FEBRUARY)
    decisions = make_decisions(60, "2025-03-15", first_number=200)
    audited_client.store([{name: value for name, value in d.items() if name != "amount"} for d in decisions])
    read_months.clear()
    with pytest.raises(InputError):
        audited_client.run(MARCH)
    assert "no longer have the field 'amount'" in audited_client.list_runs()[-1]["error"]
    assert read_months == {MARCH}


def test_erasure_deletes_the_summary_of_the_subjects_month(audited_client, read_months):
    audited_client.run(FEBRUARY)
    erase_records("sample", subject="cust-0001", dry_run=True)
    assert list_summarized_periods() == [JANUARY, FEBRUARY]
    erase_records("sample", subject="cust-0001")
    assert list_summarized_periods() == [FEBRUARY]
    assert audited_client.run(FEBRUARY).manifest.inputs[JANUARY]["records"].count == 59


def test_retention_deletes_the_summary_of_a_month_that_starts_to_expire(audited_client):
    audited_client.run(FEBRUARY)
    audited_client.register('[retention]\nmaximum = "90d"')
    retention.delete_expired_records(parse_utc("2025-04-20"))
    assert list_summarized_periods() == [FEBRUARY]


def test_old_summary_is_deleted_by_the_next_run(audited_client):
    execute_sql("UPDATE period_summaries SET stored_at = now() - interval '2 years'")
    audited_client.run(FEBRUARY)
    assert list_summarized_periods() == [FEBRUARY]
