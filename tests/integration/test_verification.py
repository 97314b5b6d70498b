"""Verification, export and revision of stored reports."""

import json

import pytest
from pypdf import PdfWriter

from lookback import pipeline
from lookback.analysis import provenance
from lookback.errors import InputError
from lookback.local import loans
from lookback.period import Period
from lookback.results.manifest import ReplacedRun
from lookback.services.audits import run_requests
from lookback.services.audits.verification import verify_report
from lookback.services.exports.run_export import export_run
from lookback.services.systems.registration import register_system
from tests.support.mlflow_server import server  # noqa: F401
from tests.support.onnx_models import build_linear_model
from tests.support.service import (
    ServiceTestClient,
    encode_records,
    execute_sql,
    invoke_command,
    make_decision,
    make_decisions,
    recompute_export,
)


@pytest.fixture
def report(client):
    client.push(make_decisions(90))
    client.push([{"id": f"d{n}", "paid": n % 2} for n in range(40)], "outcomes")
    return client.write_pdf(client.run())


def get_item_messages(verification):
    return {(item.about, item.state): item.says for item in verification.points}


def test_report_verifies_after_new_records_and_system_version(client, report):
    client.store([*make_decisions(20, first_number=500), make_decision(1, "2024-11-01", rev=5)])
    client.store([{"id": "d50", "paid": 1}], "outcomes")
    client.register("[policy]\nimpact_ratio = 0.9")
    assert "Run 1 (sample, 2025-01): verified\n" in invoke_command("verify", report)


def test_verify_detects_edited_pdf(report):
    writer = PdfWriter(clone_from=report)
    writer.add_blank_page()
    writer.write(report)
    assert {("report", "differs"), ("figures", "same")} <= get_item_messages(verify_report(report)).keys()
    report.write_bytes(b"not a PDF")
    with pytest.raises(InputError, match="--run"):
        verify_report(report)
    assert "NOT verified" in invoke_command("verify", report, "--run", 1, status=1)


@pytest.mark.parametrize(
    ("tampering_sql", "topic", "expected_message"),
    [
        ("UPDATE records SET body = body || ' ' WHERE id = 'd3'", "records", "Edited: at least one of the 90 records"),
        ("DELETE FROM records WHERE id IN ('d60', 'd61')", "records", "no erasure: 2 of the 90 records"),
        ("UPDATE records SET time = '2020-01-01' WHERE id = 'd60'", "records", "no erasure: 1 of the 90 records"),
        ("DELETE FROM outcomes WHERE id = 'd3'", "records", "no erasure: 1 of the 40 outcomes"),
        (
            "INSERT INTO records SELECT batch, time, system_id, false, 'x', digest, body FROM records LIMIT 1",
            "records",
            "Added",
        ),
        ("UPDATE runs SET inputs = '{}'", "records", "does not have the digest"),
        ("UPDATE system_versions SET text = text || '# note'", "system", "was edited"),
        ("UPDATE blobs SET data = data || ' '", "figures", "was edited or deleted"),
    ],
)
def test_verify_identifies_database_tampering(report, tampering_sql, topic, expected_message):
    execute_sql(tampering_sql)
    verification = verify_report(report)
    assert verification.state == "differs"
    assert expected_message in get_item_messages(verification)[topic, "differs"]


def test_changed_measures_are_explained_only_by_library_version_change(report, monkeypatch):
    def run_audit_without_fairness(*arguments, run_audit=pipeline.run_audit, **options):
        result = run_audit(*arguments, **options)
        result.measures = [measure for measure in result.measures if measure.check != "fairness"]
        return result

    monkeypatch.setattr(pipeline, "run_audit", run_audit_without_fairness)
    assert verify_report(report).state == "differs"
    newer = provenance.get_library_versions() | {"scipy": "99.0"}
    monkeypatch.setattr(provenance, "get_library_versions", lambda: newer)
    verification = verify_report(report)
    assert verification.state == "explained"
    assert "to 99.0)" in get_item_messages(verification)["libraries", "explained"]


def test_only_measures_that_called_an_endpoint_are_explained_by_it(client, server, tmp_path, monkeypatch):  # noqa: F811
    (tmp_path / "local.onnx").write_bytes(build_linear_model([[0.01]]).SerializeToString())
    models = '[models.local]\nfile = "local.onnx"\nfavourable = "> 0.76"\n' + server.table + 'favourable = "> 0.5"\n'
    server.predict = lambda rows: (200, {"predictions": (rows["amount"] / 220).tolist()})
    client.register(models)
    client.store(make_decisions(90))
    report = client.write_pdf(client.run())
    server.predict = lambda rows: (200, {"predictions": (rows["amount"] / 260).tolist()})
    verification = verify_report(report)
    assert "approval_spread" in {change.measure.metric for change in verification.comparison.measures}
    assert verification.state == "explained"

    def run_audit_without_importance(*arguments, run_audit=pipeline.run_audit, **options):
        result = run_audit(*arguments, **options)
        result.measures = [measure for measure in result.measures if measure.metric != "importance"]
        return result

    monkeypatch.setattr(pipeline, "run_audit", run_audit_without_importance)
    assert verify_report(report).state == "differs"


def test_rerun_creates_revision_with_change_reasons(client, report):
    first = run_requests.get_result(1)
    unchanged = client.run()
    assert unchanged.manifest.replaces == ReplacedRun(
        run=1, revision=1, reasons=["The inputs and the measures are the same."]
    )
    assert unchanged.manifest.input_digest == first.manifest.input_digest
    assert client.run(where={"sex": "f"}).manifest.replaces is None

    client.push([*make_decisions(7, first_number=200), make_decision(1, rev=2, result="no")])
    client.push([{"id": "d70", "paid": 1}, {"id": "d71", "paid": 1}], "outcomes")
    client.register("[policy]\nimpact_ratio = 0.9")
    revised = client.run()
    assert (revised.manifest.revision, revised.manifest.replaces.run) == (3, 2)
    assert revised.manifest.input_digest != first.manifest.input_digest
    assert set(revised.manifest.replaces.reasons) == {
        "7 more decisions arrived.",
        "1 further version of decisions arrived.",
        "2 more outcomes arrived.",
        "The policy's limit on impact_ratio changed from the default to 0.9.",
    }
    assert run_requests.get_documents(1)["report.pdf"] == report.read_bytes()
    diff = json.loads(invoke_command("diff", 1, 4, "--json"))
    assert (diff["reasons"], diff["counts"]["received"]) == (revised.manifest.replaces.reasons, [90, 97])
    assert "favourable_rate" in invoke_command("diff", 1, 4)
    assert invoke_command("diff", 1, 2) == "The measures are the same.\n"


def test_export_reproduces_measures_that_depend_on_earlier_periods(client, tmp_path, monkeypatch):
    client.register(edit=lambda text: text.replace("unfavourable = [0]", 'unfavourable = [0]\ndelay = "45d"'))
    for n, month in enumerate(("2024-11", "2024-12", "2025-01")):
        client.push(make_decisions(200, f"{month}-10", first_number=1000 * n))
    client.push([json.dumps(make_decision(2001, "2025-03-01", rev=2), indent=2).encode(), make_decision(1, id=None)])
    client.push([{"id": f"d{n}", "paid": n % 5 % 2} for n in range(200)], "outcomes")
    result = client.run(where={"sex": "m"})
    assert set(result.manifest.inputs) >= {"2024-11", "2024-12", "2025-01"}
    client.store(make_decisions(50, first_number=5000))
    invoke_command("export", 1, "--out", tmp_path / "export")
    with pytest.raises(InputError, match="must be a new or empty directory"):
        export_run(1, tmp_path / "export")
    assert recompute_export(tmp_path / "export", monkeypatch).endswith("The measures are the same.\n")


def test_export_is_self_contained_and_model_change_is_revision_reason(client, tmp_path, monkeypatch):
    system, [log] = loans.write_example(tmp_path / "inputs", [Period.parse("2025-01")], 200)
    model = tmp_path / "inputs" / "model.onnx"
    nested = tmp_path / "inputs" / "deeper" / "loans.toml"
    nested.parent.mkdir()
    nested.write_text(system.read_text().replace('"model.onnx"', f"'{model}'").replace('"training', '"../training'))
    register_system(nested)
    loans_client = ServiceTestClient(tmp_path, "loans")
    loans_client.push(encode_records(log.read_bytes().splitlines()))
    loans_client.run()
    original = model.read_bytes()
    model.write_bytes(original + b"\x32\x01x")  # a doc_string
    register_system(nested)
    assert loans_client.run().manifest.replaces.reasons == [f"The model {model} changed."]
    export_run(1, tmp_path / "export")
    assert model.read_bytes() != original
    assert {path.name for path in (tmp_path / "export").iterdir()} == {
        "system",
        "original",
        "README.txt",
        "records.jsonl",
        "outcomes.jsonl",
    }
    assert recompute_export(tmp_path / "export", monkeypatch).endswith("The measures are the same.\n")
