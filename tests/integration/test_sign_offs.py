"""Sign-offs and signed copies. Poppler's pdfsig checks the signatures, and veraPDF, if installed, checks PDF/A."""

import hashlib
import json
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from pyhanko.keys import load_cert_from_pemder
from pyhanko.pdf_utils.reader import PdfFileReader
from pyhanko.sign.validation import KeyUsageConstraints, validate_pdf_signature
from pyhanko_certvalidator import ValidationContext
from pypdf import PdfReader

from lookback.database import engine
from lookback.errors import ConflictError, InputError, ServiceError
from lookback.services.audits import run_requests
from lookback.services.audits.verification import verify_report
from lookback.services.reviews import sign_offs
from tests.support.service import ServiceTestClient, count_rows, execute_sql, invoke_command, make_decisions


def write_certificate(stem, options):
    """Return the paths of a new self-signed certificate and of its key."""
    paths = stem.with_suffix(".pem"), stem.with_suffix(".key")
    command = f"openssl req -x509 -nodes -subj /CN=test {options}".split()
    subprocess.run([*command, "-out", paths[0], "-keyout", paths[1]], check=True, capture_output=True)
    return paths


@pytest.fixture
def signing_environment(certificate, monkeypatch):
    monkeypatch.setenv("LOOKBACK_SIGNING_CERTIFICATE", str(certificate[0]))
    monkeypatch.setenv("LOOKBACK_SIGNING_KEY", str(certificate[1]))


@pytest.fixture
def signed_report(service, signing_environment, tmp_path, monkeypatch):
    """The paths of a fully rendered report and of its copy with two signatures."""
    client = ServiceTestClient(tmp_path).register()
    client.push(make_decisions(30))
    report_path, signed_path = client.write_pdf(client.run()), tmp_path / "signed.pdf"
    with monkeypatch.context() as patch:
        patch.setattr(socket.socket, "connect", lambda *arguments: pytest.fail("Signing opened a connection."))
        sign_offs.record_sign_off(1, actor="Zoë (risk)")
        invoke_command("sign-off", 1, "--report", report_path, "--out", signed_path)
        assert verify_report(signed_path).state == "same"
    return report_path, signed_path


def test_sign_off_binds_two_different_people_to_the_report(client):
    client.push(make_decisions(30))
    report_path = client.write_pdf(client.run())
    digest = hashlib.sha256(report_path.read_bytes()).hexdigest()
    with pytest.raises(ConflictError, match="not that of run 1"):
        sign_offs.record_sign_off(1, actor="ann", expected_digest="0" * 64)
    with pytest.raises(InputError, match="LOOKBACK_SIGNING_CERTIFICATE"):
        invoke_command("sign-off", 1, "--out", client.directory / "signed.pdf")
    with ThreadPoolExecutor(3) as executor:
        futures = [executor.submit(sign_offs.record_sign_off, 1, actor=actor) for actor in ("ann", " ANN", "Ann.")]
    assert sum("must be someone else" in str(future.exception()) for future in futures) == 2
    sign_offs.record_sign_off(1, actor="bo", note="Agreed.", expected_digest=digest)
    with pytest.raises(ConflictError, match="already signed off"):
        sign_offs.record_sign_off(1, actor="cy")
    listed = json.loads(invoke_command("sign-off", 1, "--list", "--json"))
    assert [(item["role"], item["report_digest"]) for item in listed] == [("reviewer", digest), ("approver", digest)]
    assert [event["action"] for event in run_requests.list_events("sample")[:2]] == ["sign off"] * 2

    revision_path = client.write_pdf(client.run())
    assert sign_offs.list_sign_offs(2) == []
    with pytest.raises(ConflictError, match="superseded by run 2"):
        sign_offs.record_sign_off(1, actor="cy")
    execute_sql("UPDATE runs SET documents = (SELECT documents FROM runs WHERE id = 2) WHERE id = 1")
    assert [item.state for item in verify_report(revision_path, 1).points if item.about == "sign-off"] == [
        "differs"
    ] * 2


def test_signed_copy_is_valid_and_a_tampered_one_is_refused(signed_report, certificate, tmp_path):
    report_path, signed_path = signed_report
    signed_pdf = signed_path.read_bytes()
    assert signed_pdf.startswith(report_path.read_bytes())
    assert dict(PdfReader(signed_path).attachments) == dict(PdfReader(report_path).attachments)
    output = subprocess.run(["pdfsig", "-nocert", signed_path], capture_output=True, text=True).stdout
    assert (output.count("Signature is Valid."), output.count("- Total document signed")) == (2, 1)
    # pyHanko's analysis of the incremental updates: the second signature does not invalidate the first.
    with signed_path.open("rb") as file:
        reader = PdfFileReader(file)
        context = ValidationContext(trust_roots=[load_cert_from_pemder(certificate[0])])
        options = {"key_usage_settings": KeyUsageConstraints()}
        statuses = [validate_pdf_signature(item, context, **options) for item in reader.embedded_signatures]
        assert reader.input_version == (1, 7)  # that of PDF/A-3
    assert [(status.bottom_line, status.coverage.name, status.modification_level.name) for status in statuses] == [
        (True, "ENTIRE_REVISION", "FORM_FILLING"),
        (True, "ENTIRE_FILE", "NONE"),
    ]

    invoke_command("export", "sample", "2025-01", "--out", tmp_path / "pack")
    assert (tmp_path / "pack/periods/2025-01/run-1/original/report-signed.pdf").read_bytes() == signed_pdf
    assert "reviewer,Zoë (risk)," in (tmp_path / "pack/sign-offs.csv").read_text("utf-8-sig")
    for tampered_pdf in (signed_pdf.replace(b"(approver)", b"(Approver)"), signed_pdf + b"% appended\n"):
        assert tampered_pdf != signed_pdf
        signed_path.write_bytes(tampered_pdf)
        assert "NOT verified" in invoke_command("verify", signed_path, status=1)


@pytest.mark.skipif(not shutil.which("verapdf"), reason="veraPDF is not installed")
def test_signed_copy_conforms_to_pdf_a(signed_report):
    command = ["verapdf", "--flavour", "3a", "--format", "text", "--verbose", signed_report[1]]
    output = subprocess.run(command, capture_output=True, text=True).stdout
    assert output.startswith("PASS"), output


def test_unusable_credentials_record_nothing(client, certificate, monkeypatch):
    client.push(make_decisions(30))
    client.run()
    bundle_path = client.directory / "signer.p12"
    export_arguments = ["-in", certificate[0], "-inkey", certificate[1], "-passout", "pass:secret", "-out", bundle_path]
    subprocess.run(["openssl", "pkcs12", "-export", *export_arguments], check=True)
    eddsa_paths = write_certificate(client.directory / "eddsa", "-newkey ed25519")
    encryption_paths = write_certificate(client.directory / "encryption", "-addext keyUsage=keyEncipherment")
    for values, message in [
        ((client.directory / "absent.p12", "", ""), "Cannot read"),
        ((bundle_path, "", "wrong"), "Cannot load"),
        ((certificate[0], eddsa_paths[1], ""), "is not the key"),
        ((*eddsa_paths, ""), "an RSA or ECDSA key"),
        ((*encryption_paths, ""), "must have the key usage"),
    ]:
        for name, value in zip(("CERTIFICATE", "KEY", "PASSPHRASE"), values, strict=True):
            monkeypatch.setenv(f"LOOKBACK_SIGNING_{name}", str(value))
        with pytest.raises(ServiceError, match=message):
            sign_offs.record_sign_off(1, actor="ann")
    assert count_rows("sign_offs") == 0
    monkeypatch.setenv("LOOKBACK_SIGNING_CERTIFICATE", str(bundle_path))
    monkeypatch.setenv("LOOKBACK_SIGNING_PASSPHRASE", "secret")
    monkeypatch.delenv("LOOKBACK_SIGNING_KEY")
    with monkeypatch.context() as patch:
        patch.setattr(engine, "get_current_time", lambda db: datetime.now(UTC) + timedelta(days=31))
        with pytest.raises(ServiceError, match="is valid only from"):
            sign_offs.record_sign_off(1, actor="ann")
    assert sign_offs.record_sign_off(1, actor="ann").certificate == "Common Name: test"


def test_workers_import_neither_pyhanko_nor_the_web_stack():
    script = (
        "import sys, lookback.tasks, lookback.services.audits.runner, lookback.services.reviews.reminders\n"
        "print(sorted({'pyhanko', 'fastapi', 'starlette', 'lookback.web'} & sys.modules.keys()))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"
