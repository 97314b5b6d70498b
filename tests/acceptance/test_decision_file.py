"""The per-decision file."""

# ruff: noqa: F811 (fixture parameters shadow the imported `server` fixture)

import math
import stat

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from scipy.special import expit

import lookback
from lookback import InputError, pipeline
from lookback.config import Bundle
from lookback.services.audits.file_input import read_decision_log
from lookback.services.audits.run_requests import request_run
from lookback.services.audits.runner import execute_next_run
from lookback.services.exports.decision_file import write_decisions
from lookback.services.exports.private_files import PrivateFiles
from tests.support import onnx_models
from tests.support.common import write_system_file
from tests.support.loans import FEATURES, build_context, predict_probability, write_loan_system
from tests.support.mlflow_server import server  # noqa: F401
from tests.support.service import invoke_command

SMALL_SAMPLES = "[samples]\nexplanation = 20\nrecourse = 20\nstress = 20\n"


def build_sharded_context(system, log, shard_rows):
    bundle = Bundle.load(system)
    load_decisions = read_decision_log(bundle.system, log, None, {}, shard_rows=shard_rows).load_partitions
    return pipeline.build_audit_context(bundle, load_decisions, None)


def test_file_covers_every_decision_regardless_of_sample_sizes(tmp_path):
    system, log = write_loan_system(tmp_path, "lightgbm", 1100, edit=lambda text: text + SMALL_SAMPLES)
    log.loc[log["result"].eq("no").idxmax(), "home"] = "castle"
    write_decisions(build_context(system, log), tmp_path / "all.parquet")
    table, log = pd.read_parquet(tmp_path / "all.parquet").set_index("id"), log.set_index("id")
    assert table.index.tolist() == log.index.tolist()
    assert table.loc[log["home"] == "castle", ["explained", "recourse"]].to_numpy().tolist() == [["not scored"] * 2]

    table, log = table[log["home"] != "castle"], log[log["home"] != "castle"]
    shap_values = table[[f"shap_{name}" for name in FEATURES]].set_axis(FEATURES, axis=1)
    adverse_mask = log["result"] == "no"
    np.testing.assert_allclose(expit(table["base"] + shap_values.sum(axis=1)), log["p"], atol=1e-5)
    assert (table["reason_1"] == shap_values.idxmin(axis=1))[adverse_mask].all()
    assert table.loc[~adverse_mask, ["reason_1", "recourse"]].isna().all(axis=None)
    assert set(table.loc[adverse_mask, "recourse"]) <= {"found", "none found"}
    assert (table["borderline"] == log["p"].between(0.4, 0.6)).all()
    assert table["flips"].notna().all()
    changed_records = [
        log.loc[record_id].to_dict() | {change.split(":")[0]: change.split("-> ")[1] for change in text.split("; ")}
        for record_id, text in table.query("recourse == 'found'")["recourse_changes"].items()
    ]
    assert (predict_probability("lightgbm", pd.DataFrame(changed_records)) > 0.5).all()


@pytest.mark.parametrize(
    ("kind", "size", "log_keys"),
    [
        ("lightgbm", 1100, 'id = "id"'),
        ("logistic", 300, 'subject = "customer"'),
        ("network", 100, 'id = "id"\nsubject = "customer"'),
    ],
    ids=["trees", "additive without ids", "kernel"],
)
def test_file_is_independent_of_shard_size_and_record_order(tmp_path, kind, size, log_keys):
    def edit(text):
        return text.replace('id = "id"', log_keys).replace('reference = "reference.csv"', "") + SMALL_SAMPLES

    system, log = write_loan_system(tmp_path, kind, size, edit=edit)
    log["customer"] = log.index // 2
    write_decisions(build_sharded_context(system, log, size), tmp_path / "single.csv", batch_rows=size // 3)
    sharded_context = build_sharded_context(system, log.sample(frac=1, random_state=0), math.ceil(size / 7))
    write_decisions(sharded_context, tmp_path / "sharded.csv", batch_rows=size // 3)
    assert len(sharded_context.shards) == 7
    assert len(pd.read_csv(tmp_path / "sharded.csv")) == size
    assert (tmp_path / "sharded.csv").read_text().splitlines() == (tmp_path / "single.csv").read_text().splitlines()


@pytest.mark.parametrize("kind", ["logistic", "lightgbm"])
def test_batches_have_one_schema_and_are_sorted_by_time_and_id(tmp_path, kind):
    def edit(text):
        later_model = '[models.v2]\nfile = "model.onnx"\nfrom = 2026-11-03\n'
        return text.replace('id = "id"', 'id = "id"\ntime = "at"') + later_model + SMALL_SAMPLES

    system, log = write_loan_system(tmp_path, kind, edit=edit)
    log["at"] = [f"2026-11-0{3 - index % 3}" for index in log.index]
    for name, shard_rows in (("single", 200), ("sharded", 29)):
        write_decisions(build_sharded_context(system, log, shard_rows), tmp_path / f"{name}.parquet", batch_rows=40)
    assert (tmp_path / "sharded.parquet").read_bytes() == (tmp_path / "single.parquet").read_bytes()
    assert pq.read_metadata(tmp_path / "sharded.parquet").num_row_groups == 5
    table, log = pd.read_parquet(tmp_path / "sharded.parquet"), log.sort_values(["at", "id"])
    assert table["id"].tolist() == log["id"].tolist()
    assert table["model"].tolist() == np.where(log["at"] == "2026-11-03", "v2", "v1").tolist()
    np.testing.assert_allclose(expit(table["base"] + table.filter(like="shap_").sum(axis=1)), log["p"], atol=1e-5)


def test_file_includes_subjects_excluded_from_report(tmp_path):
    system, log = write_loan_system(tmp_path, edit=lambda text: text.replace("[models", "sex = {}\n[models"))
    log["sex"] = ["x"] * 4 + ["f", "m"] * 98
    result = lookback.audit(system, log, decisions=tmp_path / "all.csv")
    table = pd.read_csv(tmp_path / "all.csv")
    assert result.counts.suppressed == 4
    assert table["id"].tolist() == log["id"].tolist()
    assert set(table["explained"]) == {"exact"}


def test_endpoint_is_searched_only_on_report_samples(server, tmp_path):
    debt_feature = 'debt = { recourse = "any", type = "number"'
    system_text = onnx_models.SYSTEM.replace('debt = { type = "number"', debt_feature) + server.table + SMALL_SAMPLES
    system, log = write_system_file(tmp_path, system_text), onnx_models.make_applicants()
    result = lookback.audit(system, log, decisions=tmp_path / "all.csv")
    table = pd.read_csv(tmp_path / "all.csv")
    assert table["model_score"].count() == len(log)
    assert (table["explained"] == "exact").sum() == result.find_measure(metric="importance").n < len(log)
    assert table["recourse"].isin(["found", "none found"]).sum() == result.find_measure(metric="recourse_rate").n
    assert 0 < table["flips"].count() < 40
    write_decisions(build_sharded_context(system, log, len(log) // 3), tmp_path / "batches.csv", len(log) // 2)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "batches.csv"), table)


def test_csv_escapes_formulas_and_has_owner_only_mode(tmp_path):
    system, log = write_loan_system(tmp_path, size=30)
    log.loc[:3, "id"] = ["=1+1", "@SUM(A1)", "+cmd", "-2+3"]
    path = tmp_path / "out" / "all.csv"
    write_decisions(build_context(system, log), path)
    table = pd.read_csv(path)
    assert {"'=1+1", "'@SUM(A1)", "'+cmd", "'-2+3"} < set(table["id"])
    assert (table["shap_debt"] < 0).any()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_unsupported_extension_is_rejected(tmp_path):
    with pytest.raises(InputError, match="parquet"):
        PrivateFiles(tmp_path / "all.xlsx", None)


@pytest.mark.parametrize(
    ("record_id", "has_text_column"), [("123456789012345678", True), ("007", True), ("12E4", True), ("42", False)]
)
def test_spreadsheet_unsafe_ids_are_repeated_as_text(tmp_path, record_id, has_text_column):
    system, log = write_loan_system(tmp_path, size=30)
    log["id"] = [record_id, *("0-" + log["id"][1:])]  # `record_id` is in the last batch
    write_decisions(build_sharded_context(system, log, 10), tmp_path / "all.csv", batch_rows=15)
    table = pd.read_csv(tmp_path / "all.csv", dtype=str).set_index("id")
    assert set(table.index) == set(log["id"])
    assert table.loc[record_id].get("id_as_text") == (f"'{record_id}" if has_text_column else None)


@pytest.mark.parametrize("row_count", [0, 5])
def test_file_of_system_without_id_or_model_has_feature_values(tmp_path, row_count):
    system, log = write_loan_system(tmp_path, size=5)
    system.write_text(
        'name = "minimal"\n[decision]\nfield = "result"\nfavourable = ["yes"]\n[features.age]\ntype = "integer"'
    )
    log["result"] = log["result"].where(log.index < row_count)
    write_decisions(build_context(system, log), tmp_path / "all.csv")
    assert sorted(pd.read_csv(tmp_path / "all.csv")["value_age"]) == sorted(log["age"][:row_count])


@pytest.mark.usefixtures("blank_pdf_renderer")
def test_file_of_stored_run_equals_file_of_same_records(service, tmp_path):
    system, log = write_loan_system(
        tmp_path, size=40, edit=lambda text: text.replace('id = "id"', 'id = "id"\ntime = "at"')
    )
    log.assign(at="2026-11-05T10:00:00").to_csv(tmp_path / "log.csv", index=False)
    invoke_command("register", system)
    invoke_command("push", "loans", tmp_path / "log.csv")
    run_id = request_run("loans", "2026-11")
    assert execute_next_run()

    PrivateFiles(tmp_path / "stored.csv", None).write_for_run(run_id, lambda step: None)
    write_decisions(build_context(system, tmp_path / "log.csv"), tmp_path / "from_file.csv")
    assert len(pd.read_csv(tmp_path / "stored.csv")) == 40
    assert (tmp_path / "stored.csv").read_bytes() == (tmp_path / "from_file.csv").read_bytes()
