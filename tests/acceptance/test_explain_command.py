"""The `lookback explain` command and its Python API."""

import io
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from pypdf import PdfReader
from scipy.special import expit
from typer.testing import CliRunner

import lookback
from lookback import InputError, pipeline
from lookback.analysis.explanations.single_explanation import explain_logged_decision
from lookback.cli import app
from lookback.config import Bundle
from lookback.rendering.explanation import render_explanation_text
from lookback.services.audits.file_input import read_decision_log
from lookback.services.audits.run_requests import request_run
from lookback.services.audits.runner import execute_next_run
from lookback.services.ingestion import ingest
from tests.support.common import run_cli
from tests.support.loans import (
    SYSTEM,
    fit_model,
    make_applicants,
    predict_probability,
    write_loan_system,
)

PROFILE = {"income": 40, "debt": 25.5, "term": 30, "age": 35, "home": "rent", "region": "east"}
ASSIGNMENTS = [f"{name}={value}" for name, value in PROFILE.items()]


def invoke_cli(*arguments, stdin=None):
    result = CliRunner().invoke(app, list(map(str, arguments)), input=stdin, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def extract_single_page_text(pdf):
    (page,) = PdfReader(io.BytesIO(pdf)).pages
    return " ".join(page.extract_text().replace("\0", "").split())


def test_all_profile_input_methods_give_same_explanation(tmp_path):
    system, _ = write_loan_system(tmp_path)
    explanation = json.loads(run_cli("explain", system, *ASSIGNMENTS, "--json", "--pdf", tmp_path / "why.pdf").stdout)
    assert explanation["score"] == pytest.approx(predict_probability("logistic", pd.DataFrame([PROFILE]))[0], abs=1e-6)
    assert expit(explanation["base"] + sum(item["shap"] for item in explanation["contributions"])) == pytest.approx(
        explanation["score"], 1e-5
    )
    assert "What counted most against" in extract_single_page_text((tmp_path / "why.pdf").read_bytes())
    assert (tmp_path / "why.pdf").stat().st_mode & 0o777 == 0o600

    (tmp_path / "p.json").write_text(json.dumps(PROFILE | {"name": "ignored", "DEBT": 1, "debt": 1}))
    assert (
        json.loads(invoke_cli("explain", system, "--profile", tmp_path / "p.json", "debt=25.5", "--json"))
        == explanation
    )
    assert (
        json.loads(invoke_cli("explain", system, "--profile", "-", "--json", stdin=json.dumps(PROFILE))) == explanation
    )
    assert json.loads(invoke_cli("explain", system, "--profile", json.dumps(PROFILE), "--json")) == explanation
    unnormalized_profile = pd.Series(PROFILE | {"home": " RENT", "age": np.int64(35), "debt": "25.5"})
    assert lookback.explain(system, unnormalized_profile, alternatives=True).to_dict() == explanation
    assert "{label}: {before} -> {after}".format(**explanation["plans"][0]["changes"][0]) in invoke_cli(
        "explain", system, *ASSIGNMENTS
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (ASSIGNMENTS[1:], "lacks income"),
        ([*ASSIGNMENTS, "incme=3"], "Did you mean 'income'"),
        ([*ASSIGNMENTS, "debt=lots"], "'lots' is not a number"),
        ([*ASSIGNMENTS, "debt="], "has no debt"),
        ([*ASSIGNMENTS, "home=rennt"], "Did you mean 'rent'"),
        ([*ASSIGNMENTS, "--model", "v9"], "no model 'v9'"),
        (["--profile", "{broken"], "not one JSON object"),
        (["--profile", "absent.json"], "Cannot read"),
        (["d00001"], "--log"),
        ([], "Give a profile"),
    ],
)
def test_invalid_input_raises_descriptive_error(tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        invoke_cli("explain", write_loan_system(tmp_path, size=1)[0], *arguments)


def test_field_values_change_a_logged_decision(tmp_path):
    system, log = write_loan_system(tmp_path, size=20)
    log.astype({"term": object}).replace({"term": {log["term"][3]: "n.a.?"}}).to_csv(tmp_path / "log.csv", index=False)
    output = invoke_cli("explain", system, "d00003", "Term=12", "home=own", "--log", tmp_path / "log.csv", "--json")
    expected = predict_probability("logistic", log[3:4].assign(term=12, home="own"))[0]
    assert (json.loads(output)["score"], json.loads(output)["logged"]) == (pytest.approx(expected, abs=1e-6), None)


@pytest.mark.parametrize("key", ["debt-ratio", "debt_ratio", "Debt Ratio"])
def test_feature_name_with_a_hyphen_matches_any_spelling(tmp_path, key):
    def edit(text):
        return text.replace("debt = {", "debt-ratio = {") + 'inputs.debt = "debt-ratio"\n'

    system, _ = write_loan_system(tmp_path, edit=edit)
    make_applicants(60, 1).rename(columns={"debt": "Debt ratio"}).to_csv(tmp_path / "reference.csv", index=False)
    assignments = [assignment.replace("debt", key) for assignment in ASSIGNMENTS]
    explanation = json.loads(invoke_cli("explain", system, *assignments, "--json"))
    assert explanation["score"] == pytest.approx(predict_probability("logistic", pd.DataFrame([PROFILE]))[0], abs=1e-6)


def test_log_provides_background_without_reference(tmp_path):
    system, log = write_loan_system(tmp_path, edit=lambda text: text.replace('reference = "reference.csv"', ""))
    with pytest.raises(InputError, match="--log"):
        lookback.Explainer(system)
    assert lookback.explain(system, PROFILE, log=log).background == len(log)


def test_category_known_only_to_model_is_explained(tmp_path):
    system, _ = write_loan_system(tmp_path, "forest")
    make_applicants(60, 1).query("region != 'east'").to_csv(tmp_path / "reference.csv", index=False)
    explanation = lookback.explain(system, PROFILE)
    assert explanation.exact
    assert explanation.score == pytest.approx(predict_probability("forest", pd.DataFrame([PROFILE]))[0], abs=1e-6)


def test_explainer_is_thread_safe(tmp_path):
    system, log = write_loan_system(tmp_path, "forest", 24)
    explainer, profiles = lookback.Explainer(system), log.to_dict("records")
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(explainer.explain, profiles)) == [explainer.explain(profile) for profile in profiles]


def test_override_is_reported_as_not_reproduced(tmp_path):
    system, log = write_loan_system(tmp_path)
    approved_id = log.query("result == 'yes'")["id"].iloc[0]
    explainer = lookback.Explainer(system, log=log.assign(result="no"))
    explanation = explainer.explain_id(approved_id)
    assert not explanation.logged.reproduced
    assert "not the logged decision" in " ".join(render_explanation_text(explanation).split())


def list_reproduced_flags(system, log, *, is_single_record):
    """Explain the first 8 decisions. `is_single_record` omits the rest of the log, as for a stored decision."""
    full_log_explainer = lookback.Explainer(system, log=log)
    explainers = [
        lookback.Explainer(system, log=log[i : i + 1]) if is_single_record else full_log_explainer for i in range(8)
    ]
    return [explainer.explain_id(key).logged.reproduced for explainer, key in zip(explainers, log["id"], strict=False)]


@pytest.mark.parametrize("is_single_record", [False, True])
@pytest.mark.parametrize(
    ("transform_log", "expected"),
    [
        (lambda log: log[log["p"].between(0.1, 0.9)].round({"p": 1}), True),
        (lambda log: log.assign(p=np.floor(log["p"] * 100) / 100), True),
        (lambda log: log.round({"income": 0, "debt": 0}), True),
        (lambda log: log.assign(p=(log["p"] + 0.004).round(6)), False),
    ],
    ids=["one decimal", "truncated", "rounded inputs", "small offset"],
)
def test_decision_is_reproduced_within_log_rounding(tmp_path, transform_log, expected, is_single_record):
    system, log = write_loan_system(tmp_path)
    far_from_cutoff = log[(log["p"] - 0.5).abs() > 0.05]  # rounded inputs do not flip these decisions
    assert (
        list_reproduced_flags(system, transform_log(far_from_cutoff), is_single_record=is_single_record)
        == [expected] * 8
    )


@pytest.mark.parametrize("is_single_record", [False, True])
def test_score_of_0_or_1_is_not_treated_as_rounded_to_integer(tmp_path, is_single_record):
    system, log = write_loan_system(tmp_path, size=1000)
    extreme, moderate = log[~log["p"].between(0.005, 0.995)], log[log["p"].between(0.1, 0.9)]
    assert all(
        list_reproduced_flags(system, pd.concat([extreme, moderate]).round({"p": 2}), is_single_record=is_single_record)
    )
    assert not any(
        list_reproduced_flags(
            system, pd.concat([moderate[:20].round({"p": 0}), moderate[20:]]), is_single_record=is_single_record
        )
    )


def test_logged_amount_is_reproduced_like_score(tmp_path):
    decision_tables = SYSTEM[SYSTEM.index("[decision]") : SYSTEM.index("[features]")]
    amount_table = '[amount]\nfield = "p"\nfavourable = "higher"\n'
    system, log = write_loan_system(tmp_path, edit=lambda text: text.replace(decision_tables, amount_table))
    assert all(list_reproduced_flags(system, log.round({"p": 3}), is_single_record=False))
    assert not any(list_reproduced_flags(system, log.assign(p=log["p"] + 0.1), is_single_record=False))


def test_logged_decision_is_explained_identically_in_any_shard(tmp_path):
    system, log = write_loan_system(
        tmp_path, size=60, edit=lambda text: text.replace('reference = "reference.csv"', "")
    )
    bundle = Bundle.load(system)
    load_decisions = read_decision_log(bundle.system, log, None, {}, shard_rows=25).load_partitions
    sharded_context = pipeline.build_audit_context(bundle, load_decisions, None)
    explainer = lookback.Explainer(system, log=log)
    for record_id in log["id"][::20]:
        assert explain_logged_decision(sharded_context, record_id, None) == explainer.explain_id(record_id)


def test_markup_and_long_text_are_escaped_and_fit_one_page(tmp_path):
    system, log = write_loan_system(
        tmp_path, edit=lambda text: text.replace('"Income"', f'"<b>R&D</b> {"wide " * 35}"')
    )
    unsafe_id = "<img src=x>\x1b[2J" + "W" * 400
    log.loc[log["p"].idxmin(), "id"] = unsafe_id
    explainer = lookback.Explainer(system, log=log)
    explanation = explainer.explain_id(unsafe_id, alternatives=True)
    assert "<img src=x>" in extract_single_page_text(explainer.pdf(explanation))
    assert "<b>R&D</b>" in render_explanation_text(explanation)
    assert "\x1b" not in render_explanation_text(explanation)


@pytest.mark.parametrize("has_reference", [True, False])
def test_stored_decision_is_explained_from_latest_revision(service, tmp_path, has_reference):
    def edit(text):
        text = text.replace('id = "id"', 'id = "id"\ntime = "at"\nrevision = "rev"')
        return text if has_reference else text.replace('reference = "reference.csv"', "")

    system, log = write_loan_system(tmp_path, size=40, edit=edit)
    log = log.assign(at="2026-11-05T10:00:00", rev=1)
    amended = log[:1].assign(rev=2, debt=80.0, result="no")
    amended["p"] = predict_probability("logistic", amended)
    pd.concat([log, amended]).to_csv(tmp_path / "log.csv", index=False)
    invoke_cli("register", system)
    invoke_cli("push", "loans", tmp_path / "log.csv")
    ingest.drain_queue("loans")

    explanation = json.loads(invoke_cli("explain", "loans", "d00000", "--json"))
    assert (explanation["reasons"][0]["feature"], explanation["reasons"][0]["value"]) == ("debt", 80)
    assert (explanation["logged"]["reproduced"], explanation["background"]) == (True, 60 if has_reference else 40)
    assert explanation == json.loads(invoke_cli("explain", system, "d00000", "--log", tmp_path / "log.csv", "--json"))
    with pytest.raises(InputError, match="no stored decision"):
        invoke_cli("explain", "loans", "d99999")


def test_stored_score_that_looks_rounded_is_compared_at_the_precision_of_its_period(service, tmp_path):
    system, log = write_loan_system(tmp_path, edit=lambda text: text.replace('id = "id"', 'id = "id"\ntime = "at"'))
    index = (log["p"] - 0.23).abs().idxmin()
    assert 0.01 < log.loc[index, "p"] - 0.2 < 0.05
    log.loc[index, "p"] = 0.2
    log.assign(at="2026-11-05").to_csv(tmp_path / "log.csv", index=False)
    invoke_cli("register", system)
    invoke_cli("push", "loans", tmp_path / "log.csv")
    ingest.drain_queue("loans")
    assert not json.loads(invoke_cli("explain", "loans", log.loc[index, "id"], "--json"))["logged"]["reproduced"]


@pytest.mark.parametrize("first_kind", ["logistic", "forest"])
@pytest.mark.usefixtures("blank_pdf_renderer")
def test_stored_decision_uses_its_own_model_after_model_file_is_replaced(service, tmp_path, first_kind):
    """The logistic model made the log. It was either replaced after the audit, or registered only then."""
    system, log = write_loan_system(
        tmp_path, size=40, edit=lambda text: text.replace('id = "id"', 'id = "id"\ntime = "at"')
    )
    log.assign(at="2026-11-05T10:00:00").to_csv(tmp_path / "log.csv", index=False)
    (tmp_path / "model.onnx").write_bytes(fit_model(first_kind)[1])
    invoke_cli("register", system)
    invoke_cli("push", "loans", tmp_path / "log.csv")
    request_run("loans", "2026-11")
    assert execute_next_run()
    (tmp_path / "model.onnx").write_bytes(fit_model("forest" if first_kind == "logistic" else "logistic")[1])
    invoke_cli("register", system)

    explanation = json.loads(invoke_cli("explain", "loans", "d00000", "--json"))
    assert (explanation["method"], explanation["score"]) == ("additive", pytest.approx(log["p"][0], abs=1e-6))


def test_id_of_several_fields_selects_the_same_decision_in_a_file_and_in_the_database(service, tmp_path):
    system, records = write_loan_system(
        tmp_path, size=40, edit=lambda text: text.replace('id = "id"', 'id = ["branch", "id"]\ntime = "at"')
    )
    log = tmp_path / "log.csv"
    records.assign(branch=np.arange(40) // 20, id=np.arange(40) % 20, at="2026-11-05").to_csv(log, index=False)
    expected_score = pytest.approx(predict_probability("logistic", records)[23], abs=1e-6)
    invoke_cli("register", system)
    invoke_cli("push", "loans", log)
    ingest.drain_queue("loans")
    for arguments in ([system, "1|3", "--log", log], ["loans", "1|3"]):
        assert json.loads(invoke_cli("explain", *arguments, "--json"))["score"] == expected_score
