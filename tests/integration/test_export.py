"""An export has the declared fields unless whole records are requested, and names the purpose of each period."""

import json
import shlex

import pandas as pd
import pytest

from tests.support.estimation import BISG_WITH_FIRST_NAME, SEX, find_markers, make_marker_columns
from tests.support.service import invoke_command, make_decision, make_decisions


@pytest.mark.parametrize("options", [[], ["--whole-records"]])
def test_export_has_undeclared_fields_only_on_request_and_reproduces_report(client, tmp_path, monkeypatch, options):
    client.register(edit=lambda text: text.replace("sex = {}", 'sex = { field = "person.sex" }'))
    records = [*make_decisions(60, "2024-12-15"), *make_decisions(60, first_number=100)]
    records += [make_decision(1, id=None), make_decision(1, id=None), make_decision(500, amount=float("inf"))]
    for number, record in enumerate(records):
        record |= {"person": {"Sex": record.pop("sex"), "name": f"secret {number}"}, "note": "secret"}
    client.push(records)
    client.push([{"id": f"d{100 + n}", "paid": n % 2, "comment": "secret"} for n in range(60)], "outcomes")
    assert client.run().counts.rejected == 2

    directory = tmp_path / "export"
    summary = json.loads(invoke_command("export", 1, "--out", directory, "--json", *options))
    for name in ("records.jsonl", "outcomes.jsonl"):
        assert ("secret" in (directory / name).read_text()) == bool(options)
    readme = (directory / "README.txt").read_text()
    assert ("The records are whole" in readme) == bool(options)
    assert "- 2024-12: the previous period, which drift is measured against.\n- 2025-01: the audited period." in readme
    monkeypatch.chdir(directory)
    invoke_command(*shlex.split(summary["command"])[1:])
    assert invoke_command("diff", "original/results.json", "recomputed/results.json").endswith("are the same.\n")


def test_export_keeps_values_that_strict_json_lacks(client, tmp_path):
    amounts = [float("inf"), None, 10**30, 1e-7, "\ud800", "é"]
    records = [make_decision(number, amount=amount) for number, amount in enumerate(amounts)]
    client.push([record | {"note": "secret"} for record in records])
    client.run()
    invoke_command("export", 1, "--out", tmp_path / "export")
    assert (tmp_path / "export").stat().st_mode & 0o777 == 0o700
    exported = map(json.loads, (tmp_path / "export" / "records.jsonl").read_text().splitlines())
    assert sorted(exported, key=lambda record: record["id"]) == records


def test_pack_has_no_name_or_undeclared_reference_field_and_recomputes(client, tmp_path, monkeypatch):
    markers = make_marker_columns(400).drop(columns=["p_a", "p_b"])
    markers.loc[::9, "last_name"] = None
    log = pd.DataFrame(make_decisions(400)).join(markers)
    log[:100].to_csv(tmp_path / "training.csv", index=False)
    attributes = f"race = {BISG_WITH_FIRST_NAME}\ngender = {SEX}"
    client.register(top_level_keys='reference = "training.csv"', edit=lambda text: text.replace("sex = {}", attributes))
    client.push(json.loads(log[100:].to_json(orient="records")))
    result = client.run()
    assert result.find_measure(metric="impact_ratio", group={"race": "black"}).value
    assert result.find_measure(check="drift", feature="amount").value is not None

    def export_markers(directory, *options):
        summary = json.loads(invoke_command("export", "sample", "2025-01", "--out", directory, "--json", *options))
        paths = [*directory.rglob("*.jsonl"), *directory.rglob("training.*")]
        return summary["runs"][0], [len(find_markers(path.read_text())) > 0 for path in paths if path.stat().st_size]

    assert export_markers(tmp_path / "whole", "--whole-records")[1] == [True] * 3
    run, has_markers = export_markers(tmp_path / "pack")
    assert set(has_markers) == {False}
    monkeypatch.chdir(run["folder"])
    invoke_command(*shlex.split(run["command"])[1:])
    assert json.loads(invoke_command("diff", "original/results.json", "recomputed/results.json", "--json"))[
        "same_figures"
    ]
