"""Schema drift: a run fails, instead of emailing a wrong report, when the log stops matching the system file."""

import pytest

from lookback.services.audits import run_requests
from tests.support.service import invoke_command, make_decisions, process_pending_work

FEBRUARY, MARCH = make_decisions(90, "2025-02-10", first_number=100), make_decisions(90, "2025-03-10", first_number=200)


def remove_unfavourable_labels(text):
    return text.replace('unfavourable = ["no"]', "").replace("unfavourable = [0]", "")


def list_run_states(client):
    return [row["state"] for row in client.list_runs()]


def rename_field(records, old, new):
    return [{new if name == old else name: value for name, value in record.items()} for record in records]


def assign_results(records, *results):
    return [record | {"result": results[n % len(results)]} for n, record in enumerate(records)]


@pytest.mark.parametrize("field", ["result", "sex", "amount"])
def test_renamed_field_fails_every_later_run(client, service, field):
    client.schedule().push(make_decisions(90) + rename_field(FEBRUARY + MARCH, field, "other"))
    process_pending_work("2025-04-02")
    assert list_run_states(client) == ["done", "failed", "failed"]
    assert f"no longer have the field {field!r}" in client.list_runs()[2]["error"]
    assert sum(bool(list(message.iter_attachments())) for message in service.messages) == 2  # the January report


def test_new_decision_value_fails_run_until_declared(client, service):
    changed = assign_results(FEBRUARY + MARCH, "yes", "no", "fast-track")
    client.schedule(edit=remove_unfavourable_labels).push(make_decisions(90) + changed)
    process_pending_work("2025-04-02")
    assert list_run_states(client) == ["done", "failed", "failed"]
    output = invoke_command("status", status=1) + invoke_command("runs") + "".join(map(str, service.messages))
    assert "'result' has a new value" in output
    assert "fast-track" not in output

    client.schedule(edit=lambda text: text.replace('["yes"]', '["yes", "fast-track"]'))
    invoke_command("retry", 2)
    process_pending_work()
    assert sum(m.count for m in run_requests.get_result(2).measures if m.metric == "favourable_rate" and m.group) == 60


def test_new_outcome_value_in_earlier_period_fails_run_that_reads_it(client):
    client.schedule(
        edit=lambda text: remove_unfavourable_labels(text).replace(
            "favourable = [1]", 'favourable = [1]\ndelay = "27d"'
        )
    )
    client.push(make_decisions(90))
    client.push([{"id": f"d{n}", "paid": n % 2} for n in range(60)], "outcomes")
    process_pending_work("2025-02-02")
    client.push(FEBRUARY)
    client.push([{"id": f"d{n}", "paid": "early"} for n in range(60, 90)], "outcomes")
    process_pending_work("2025-03-02")
    assert "'paid' has a new value" in client.list_runs()[1]["error"]


def test_absent_favourable_value_fails_first_run(client):
    client.schedule(edit=remove_unfavourable_labels).push(assign_results(make_decisions(120), "granted", "no"))
    process_pending_work("2025-02-02")
    assert "none of them is in decision.favourable" in client.list_runs()[0]["error"]


def test_multiple_undeclared_decision_values_fail_first_run(client):
    client.schedule(edit=remove_unfavourable_labels).push(assign_results(make_decisions(90), "yes", "no", "referred"))
    process_pending_work("2025-02-02")
    assert "several values of unknown meaning" in client.list_runs()[0]["error"]


def test_rare_invalid_value_and_sparse_field_do_not_fail_runs(client):
    records = assign_results(make_decisions(90) + FEBRUARY, "yes", "no")
    records = records[:5] + rename_field(records[5:], "amount", "other")
    records[-1]["result"] = "garbled"
    client.schedule(edit=remove_unfavourable_labels).push(records + assign_results(MARCH, "no"))
    process_pending_work("2025-05-02")
    assert list_run_states(client) == ["done"] * 4


def test_ages_in_days_fail_run_without_quoting_them(client):
    client.schedule(edit=lambda text: text.replace("sex = {}", "age = { bins = [62] }"))
    client.push([record | {"age": -12345} for record in make_decisions(30)])
    process_pending_work("2025-02-02")
    (run,) = client.list_runs()
    assert (run["state"], "protected.age.unit" in run["error"], "345" in run["error"]) == ("failed", True, False)


def test_median_that_is_top_score_fails_run(client):
    client.schedule(
        edit=lambda text: text.replace("[outcome]", '[score]\nfield = "score"\nfavourable = "> median"\n[outcome]')
    )
    client.push([record | {"score": min(number, 10)} for number, record in enumerate(make_decisions(30))])
    process_pending_work("2025-02-02")
    assert "is its top score" in client.list_runs()[0]["error"]
