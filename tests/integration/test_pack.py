"""The examiner's pack: a range of periods, each of which recomputes with no server."""

import csv
import hashlib
import json
import re
import shlex
import stat
import subprocess

import pytest

from lookback.database.blobs import CorruptBlobError
from lookback.errors import InputError
from lookback.services.audits import run_requests
from lookback.services.exports import pack
from tests.support.service import execute_sql, invoke_command, make_decision, make_decisions


def export_pack(directory, *periods):
    return json.loads(invoke_command("export", "sample", *periods, "--out", directory, "--json"))


def test_every_run_in_the_range_recomputes(client, tmp_path, monkeypatch):
    for index, month in enumerate(["2025-01", "2025-02", "2025-05", "2025-06"]):
        client.push(make_decisions(80, f"{month}-10", first_number=100 * index))
    client.run("2025-01")
    client.run("2025-02")
    client.register(top_level_keys='title = "<Loans>"')
    client.store([make_decision(1_000 + 2 * number, "2025-02-20", result="no") for number in range(90)])
    revision = client.run("2025-02")
    client.run("2025-02", where={"sex": "m"})
    client.run("2025-05")
    client.run("2025-06")
    invoke_command("erase", "sample", "--subject", "cust-0203")
    client.run("2025-05")
    run_requests.request_run("sample", "2025-04")

    directory = tmp_path / "pack"
    summary = export_pack(directory, "2025-01", "2025-05")
    assert [(run["period"], run["run"], run["superseded_by"]) for run in summary["runs"]] == [
        ("2025-01", 1, None), ("2025-02", 2, 3), ("2025-02", 3, None), ("2025-02", 4, None),
        ("2025-05", 5, 7), ("2025-05", 7, None),
    ]  # fmt: skip
    assert summary["missing"] == [
        {"period": "2025-03", "reason": "No audit of the whole period was requested."},
        {"period": "2025-04", "reason": "Run 8 is queued."},
    ]
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    paths = [path for path in directory.rglob("*") if path.is_file()]
    assert not [path for path in paths if re.search(rb"cust-0203|cust-03", path.read_bytes())]  # erased, or of June
    assert ["<Loans>" in (directory / f"versions/{n}/sample.toml").read_text() for n in (1, 2)] == [False, True]
    with (directory / "findings.csv").open(encoding="utf-8-sig") as file:
        sentences = [row["sentence"] for row in csv.DictReader(file) if row["run"] == "3"]
    assert sentences == [finding.sentence for finding in revision.findings] != []

    index = (directory / "index.html").read_text()
    for text in ("&lt;Loans&gt;", "2 periods in the range have no report", "Erased on request since the run: 1 of"):
        assert text in index
    assert all((directory / link).is_file() for link in re.findall('href="(.*?)"', index))
    checked = subprocess.run(["sha256sum", "--check", "SHA256SUMS"], cwd=directory, capture_output=True, check=True)
    assert len(checked.stdout.splitlines()) == len(paths) - 1
    assert summary["digest"] == hashlib.sha256((directory / "SHA256SUMS").read_bytes()).hexdigest()
    assert run_requests.list_events("sample")[0]["detail"]["digest"] == summary["digest"]

    for name in ("LOOKBACK_DATABASE_URL", "LOOKBACK_REDIS_URL"):
        monkeypatch.delenv(name)
    for run in summary["runs"]:
        monkeypatch.chdir(run["folder"])
        invoke_command(*shlex.split(run["command"])[1:])
        diff = json.loads(invoke_command("diff", "original/results.json", "recomputed/results.json", "--json"))
        has_erasure = run["run"] == 5
        assert (diff["same_figures"], bool(run["changes"])) == (not has_erasure, has_erasure)
        assert diff["counts"].get("audited") == ([80, 79] if has_erasure else None)


def test_one_long_period_has_its_scheduled_ones_and_added_files(client, tmp_path, monkeypatch):
    added = pack.PackFile("added.txt", "An added file.", lambda db, scope: scope.span.label.encode())
    monkeypatch.setattr(pack, "PACK_FILES", (*pack.PACK_FILES, added))
    client.schedule().push(make_decisions(30))
    client.run()
    output = invoke_command("export", "sample", "2025-Q1", "--out", tmp_path / "pack")
    assert re.findall(r"^(\S+): no report", output, re.MULTILINE) == ["2025-02", "2025-03", "2025-Q1"]
    assert (tmp_path / "pack" / "added.txt").read_text() == "2025-01-01..2025-03-31"
    for name in ("index.html", "SHA256SUMS"):
        assert "added.txt" in (tmp_path / "pack" / name).read_text()


def test_bad_requests_and_failures_leave_no_files(client, tmp_path):
    client.push(make_decisions(30))
    client.run()
    directory = tmp_path / "pack"
    for periods, message in [
        ((), "needs the first period"),
        (("2025-03", "2025-01"), "ascending order"),
        (("2024",), "no report within"),
        (("January",), "is not a period"),
    ]:
        with pytest.raises(InputError, match=message):
            export_pack(directory, *periods)
    assert not directory.exists()
    with pytest.raises(InputError, match="new or empty directory"):
        export_pack(tmp_path, "2025")
    assert client.system_path.exists()
    client.run("2025-02")
    execute_sql("UPDATE blobs SET data = 'x' WHERE hash = (SELECT documents->>'report.html' FROM runs WHERE id = 2)")
    with pytest.raises(CorruptBlobError):
        export_pack(directory, "2025")
    assert list(directory.iterdir()) == []
