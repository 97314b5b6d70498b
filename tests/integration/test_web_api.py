"""The work of each role through the API."""

import json
from hashlib import sha256

from prometheus_client.parser import text_string_to_metric_families

from tests.support.reviews import DUE, make_group_decisions
from tests.support.service import execute_sql, invoke_command, process_pending_work


def connect_api(web, role, name, systems=None):
    caller = web.connect_with_token(role, systems, name)
    caller.base_url = f"{web.url}/api/v1"
    return caller


def test_records_become_a_finding_a_response_and_two_sign_offs(client, web):
    emitter, operator = connect_api(web, "emitter", "app"), connect_api(web, "operator", "olga")
    reviewer, approver = connect_api(web, "reviewer", "ann", ["sample"]), connect_api(web, "reviewer", "bo")
    emitter.post("systems/sample/decisions", json=make_group_decisions("2025-01-10", "fail"))
    response = operator.post("systems/sample/runs", json={"period": "2025-01"})
    run_path = f"runs/{response.json()['id']}"
    assert (response.status_code, response.headers["location"]) == (202, f"/api/v1/{run_path}")
    assert operator.get(run_path, params={"wait": 1}).json()["state"] == "waiting"
    assert reviewer.get(f"{run_path}/report.pdf").status_code == 409
    process_pending_work()
    assert operator.get(run_path, params={"wait": 30}).json()["state"] == "done"

    findings = reviewer.get("findings", params={"system": "sample"}).json()
    assert [finding["id"] for finding in findings] == [
        row["id"] for row in json.loads(invoke_command("findings", "--json"))
    ]
    finding_path = f"findings/{findings[0]['id']}"
    body = {"state": "remediating", "owner": "Cy", "due": DUE.isoformat(), "note": "<b>Retraining</b>"}
    assert reviewer.post(f"{finding_path}/responses", json=body | {"actor": "bo"}).status_code == 422
    assert reviewer.post(f"{finding_path}/responses", json=body).status_code == 201
    assert reviewer.get(finding_path).json()["finding"]["response"].items() >= (body | {"actor": "ann"}).items()

    digest = sha256(reviewer.get(f"{run_path}/report.pdf").content).hexdigest()
    assert reviewer.post(f"{run_path}/sign-offs", json={"report_digest": "0" * 64}).status_code == 409
    assert reviewer.post(f"{run_path}/sign-offs", json={"report_digest": digest}).json()["role"] == "reviewer"
    assert reviewer.post(f"{run_path}/sign-offs").status_code == 409
    assert approver.post(f"{run_path}/sign-offs").json()["role"] == "approver"
    [system] = reviewer.get("systems").json()
    assert (system["open_findings"], system["latest_report"]["status"]) == (len(findings), "fail")
    assert [sign_off["actor"] for sign_off in system["latest_report"]["sign_offs"]] == ["ann", "bo"]
    assert reviewer.get(f"{run_path}/results.json").json()["counts"]["audited"] == 400
    policy = reviewer.get(f"{web.url}/reports/1/report.html").headers["content-security-policy"]
    assert policy.startswith("sandbox allow-downloads; default-src 'none';")
    assert reviewer.get("systems/sample/configuration").json()["text"] == client.system_path.read_text()
    events = operator.get("events", params={"system": "sample"}).json()
    assert {("olga", "run"), ("ann", "respond"), ("bo", "sign off")} <= {(e["actor"], e["action"]) for e in events}


def test_operator_retries_a_failed_run_and_sees_only_counts_of_rejects(client, web):
    operator = connect_api(web, "operator", "olga")
    client.store([b"Lovelace"])
    run_id = operator.post("systems/sample/runs", json={"period": "2025-01"}).json()["id"]
    assert operator.post(f"runs/{run_id}/retry").status_code == 409
    execute_sql("UPDATE runs SET state = 'failed', finished_at = now()")
    assert operator.get("status").json()["systems"][0]["failed"] == 1
    assert operator.post(f"runs/{run_id}/retry").json()["state"] == "waiting"
    rejects = operator.get("rejects")
    assert (rejects.json()[0]["messages"], "Lovelace" in rejects.text) == (1, False)


def test_metrics_have_the_backlog_and_request_durations(client, web):
    client.push([b"{}"] * 3)
    viewer = web.connect_with_token("viewer")
    viewer.get("/api/v1/systems/sample")
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(viewer.get("/metrics").text)
        for sample in family.samples
    }
    assert samples["lookback_backlog_messages", "sample"] == 3
    assert samples["lookback_http_request_duration_seconds_count", "GET", "/api/v1/systems/{name}", "200"] == 1
