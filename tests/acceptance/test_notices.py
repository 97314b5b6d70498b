"""`lookback explain --notice`, its Python API, and the audit's finding on protected reasons."""

import json
import re
import stat
from datetime import date

import numpy as np
import pandas as pd
import pytest
from pypdf import PdfReader
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression
from typer.testing import CliRunner

import lookback
from lookback import InputError, ProtectedReasonError, pipeline
from lookback.analysis.explanations.single_explanation import explain_logged_decision
from lookback.cli import app
from lookback.config import Bundle
from lookback.services.audits.file_audit import load_audit_context
from lookback.services.explanations import notices
from lookback.services.ingestion import ingest
from tests.support import onnx_models
from tests.support.common import ROOT, copy_example, run_checks, write_system_file
from tests.support.loans import (
    FEATURES,
    cast_to_float32,
    fit_model,
    make_applicants,
    predict_probability,
    write_loan_system,
)
from tests.support.reports import render_section

NOTICE_TABLE = """
[notice]
creditor = { name = "First Bank", address = ["1 Main St", "Akron, OH 44301"] }
federal_agency = { name = "Federal Trade Commission", address = "600 Pennsylvania Avenue NW" }
action = "We cannot approve your application."
reporting_agencies = [{ name = "Bureau One", address = "PO Box 1", telephone = "800-555-0101", code = "B1" }]
other_source = true
addressee = [["first", "last"], "zip"]
reasons = { debt = "Debt of {value} is too high", term = "Term requested", age = "Age", home = "Housing" }
logged_reasons = { F1 = "Unable to verify employment" }
[notice.credit_score]
field = "fico"
date_field = "pulled"
range = [300, 850]
missing = [9002]
factor_fields = ["k1", "k2"]
factor_labels = { 10 = "Balances are too high" }
inquiries_field = "inquiries"
"""
WORDING = {"income": "Income", "term": "Term requested", "age": "Age", "home": "Housing"}
# Its age and region are better than the average, so neither counts against it.
APPLICANT = {"income": 20.0, "debt": 45.5, "term": 50, "age": 70, "home": "own", "region": "north"}
RECORD = {
    "id": "A1", "at": "2026-11-05T10:00:00", "first": "Ada", "last": "Null", "zip": "01234", "fico": 612,
    "pulled": "2026-11-04", "k1": 10, "k2": "Too few accounts", "inquiries": "Y", "why": None, "rev": 1, "bureau": "b1",
}  # fmt: skip
DEFAULT_TEMPLATE = (ROOT / "reports/templates/notice_body.html").read_text()


def write_system(directory, *replacements):
    def edit(text):
        text = text.replace('id = "id"', 'id = "id"\ntime = "at"\nrevision = "rev"\nreasons = "why"') + NOTICE_TABLE
        for old, new in replacements:
            assert old in text
            text = text.replace(old, new)
        return text

    return write_loan_system(directory, edit=edit)[0]


def make_log(**changes):
    """Return a log of one decision, which is the model's unless `changes` set `p` or `result`."""
    log = pd.DataFrame([RECORD | APPLICANT | changes])
    (score,) = predict_probability("logistic", log)
    return log.assign(p=changes.get("p", score), result=changes.get("result", "yes" if score > 0.5 else "no"))


def build_notice(directory, *replacements, confirm_protected=False, **changes):
    explainer = lookback.Explainer(write_system(directory, *replacements), log=make_log(**changes))
    return explainer.build_notice("A1", issued_on=date(2026, 11, 6), confirm_protected=confirm_protected)


def invoke_cli(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def compute_adverse_effects(applicants):
    """Return each feature's shortfall in log-odds from the reference's mean, computed by scikit-learn."""
    model, reference = fit_model("logistic")[0], make_applicants(60, seed=1)

    def compute_margins(frame, feature):
        return model.decision_function(
            cast_to_float32(frame.assign(**{f: APPLICANT[f] for f in FEATURES if f != feature}))
        )

    return pd.DataFrame({f: compute_margins(reference, f).mean() - compute_margins(applicants, f) for f in FEATURES})


@pytest.mark.parametrize("suffix", ["pdf", "HTML", "txt"])
def test_letter_has_every_required_item_and_no_model_output(tmp_path, suffix):
    make_log().to_csv(tmp_path / "log.csv", index=False)
    path = tmp_path / f"letter.{suffix}"
    arguments = ["A1", "--log", tmp_path / "log.csv", "--notice", path, "--notice-date", "2026-11-06"]
    assert "Warning" not in invoke_cli("explain", write_system(tmp_path), *arguments)
    text = " ".join(page.extract_text() for page in PdfReader(path).pages) if suffix == "pdf" else path.read_text()
    text = " ".join(text.replace("\0", "").split())
    for item in (
        *("First Bank", "Akron, OH 44301", "November 6, 2026", "Ada Null", "01234", "We cannot approve"),
        *("Debt of 45.50 is too high", "Term requested", "Bureau One", "800-555-0101", "played no part"),
        *("612", "November 4, 2026", "low of 300 to a high of 850", "Balances are too high", "Too few accounts"),
        *("Number of recent inquiries", "other than a consumer reporting agency", "Federal Trade Commission"),
        "race, color, religion, national origin, sex, marital status, age (provided the applicant has the capacity",
    ):
        assert item in text
    assert not any(word in text for word in ("SHAP", "log-odds", "<svg", "v1"))
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.parametrize(("row_count", "warning_count"), [(10, 1), (60, 0)])
def test_reasons_from_ten_background_rows_have_a_warning(tmp_path, row_count, warning_count):
    system = write_loan_system(tmp_path, "network", edit=lambda text: text + NOTICE_TABLE)[0]
    make_applicants(row_count, seed=1).to_csv(tmp_path / "reference.csv", index=False)
    log = make_log().assign(p=lambda rows: predict_probability("network", rows), result="no")
    notice = lookback.Explainer(system, log=log).build_notice("A1", confirm_protected=True)
    assert ["on only 10 background rows" in warning for warning in notice.warnings] == [True] * warning_count


def test_reasons_are_the_largest_shortfalls_in_order_and_include_a_protected_one(tmp_path):
    changes = {"age": 19, "home": "rent"}
    effects = compute_adverse_effects(make_log(**changes)).iloc[0].nlargest(4)
    with pytest.raises(ProtectedReasonError, match="--confirm-protected") as error:
        build_notice(tmp_path, **changes)
    notice = build_notice(tmp_path, confirm_protected=True, **changes)
    assert notice.content.reasons == [WORDING.get(name, "Debt of 45.50 is too high") for name in effects.index]
    assert error.value.attributes == notice.protected_attributes == ["age"]


def test_protected_reason_writes_no_file_until_confirmed(tmp_path):
    make_log(age=19).to_csv(tmp_path / "log.csv", index=False)
    arguments = ["explain", write_system(tmp_path), "A1", "--log", tmp_path / "log.csv", "--notice", tmp_path / "a.txt"]
    with pytest.raises(ProtectedReasonError):
        invoke_cli(*arguments)
    assert not (tmp_path / "a.txt").exists()
    output = invoke_cli(*arguments, "--confirm-protected", "--addressee", "B. Other")
    assert "protected attribute: age" in output
    assert "days after the decision" in output
    assert "B. Other" in (tmp_path / "a.txt").read_text()


def test_override_gives_its_logged_reasons(tmp_path):
    override = {"income": 70.0, "debt": 3.0, "result": "no"}
    notice = build_notice(tmp_path, why="f1", **override)
    assert (notice.reason_source, notice.content.reasons) == ("log", ["Unable to verify employment"])
    with pytest.raises(ProtectedReasonError):
        build_notice(tmp_path, ('reasons = "why"', 'reasons = "why"\nreason_codes.R7 = "age"'), why="R7", **override)


def test_logged_reason_that_the_model_does_not_confirm_is_reported(tmp_path):
    assert build_notice(tmp_path, why="debt").warnings == []
    assert "F1" in build_notice(tmp_path, why="F1").warnings[0]


@pytest.mark.parametrize(
    ("replacement", "changes", "message"),
    [
        (("", ""), {"income": 70.0, "debt": 3.0}, "is favourable"),
        (("", ""), {"p": 0.4321}, r"does not reproduce.*models\.v1"),
        (("", ""), {"p": 0.9321, "why": "F1"}, "does not reproduce"),
        (("", ""), {"income": 70.0, "debt": 3.0, "result": "no"}, r"no logged reason.*log\.reasons"),
        (("", ""), {"income": 70.0, "debt": 3.0, "result": "no", "why": "X9"}, r"notice\.logged_reasons\.X9"),
        (("", ""), {"fico": 9003}, r"notice\.credit_score\.missing"),
        (("", ""), {"pulled": "soon"}, r"notice\.credit_score\.date_field"),
        (("", ""), {"k1": 38}, r"factor_labels\.38"),
        (("", ""), {"k1": None, "k2": None, "inquiries": "N"}, "factor_fields"),
        (("", ""), {"inquiries": "maybe"}, "inquiries_field"),
        (("", ""), {"first": None, "last": None}, "--addressee"),
        (("", ""), {"at": "2026-11-07"}, "before the decision"),
        (('"fico"', '"ficos"'), {}, r"notice\.credit_score\.field names. Did you mean 'fico'"),
        (('term = "Term requested", ', ""), {}, r"notice\.reasons\.term"),
        (('"Housing"', '"Housing: {value}"'), {"home": "rent"}, r"features\.home\.labels"),
        (('term = "Term', 'trem = "Term'), {}, "Did you mean 'term'"),
        (('action = "', 'action.withdrawn = "'), {}, r"notice\.action"),
        (("other_source = true", ""), {}, r"notice\.other_source"),
        ((', telephone = "800-555-0101"', ""), {}, "telephone"),
        (("addressee", 'reporting_agency_field = "bureau"\naddressee'), {"bureau": "B2"}, "code of none"),
        ((NOTICE_TABLE, ""), {}, r"\[notice\]"),
    ],
)
def test_no_notice_is_built_and_the_error_names_the_cause(tmp_path, replacement, changes, message):
    with pytest.raises(InputError, match=message):
        build_notice(tmp_path, replacement, **changes)


def test_value_is_given_by_its_label_and_a_special_code_is_never_printed(tmp_path):
    labels = ("home = { type", 'home = { label = "Home", labels.rent = "Rented", type')
    code = ("debt = { type", 'debt = { label = "Debt", missing = [999], type')
    reasons = build_notice(tmp_path, labels, code, (', home = "Housing"', ""), home="rent", debt=999.0).content.reasons
    assert {"Home: Rented", "Debt: no information available"} <= set(reasons)


@pytest.mark.parametrize("score", [None, 9002])
def test_applicant_without_credit_score_gets_only_the_report_statement(tmp_path, score):
    notice = build_notice(tmp_path, ("addressee", 'reporting_agency_field = "bureau"\naddressee'), fico=score)
    assert (notice.content.credit_score, notice.content.reporting_agencies[0].name) == (None, "Bureau One")
    assert "no credit score" in notice.warnings[0]


def test_own_template_is_used_and_record_text_is_escaped(tmp_path):
    (tmp_path / "letter.html").write_text("<style>p { color: navy }</style><p>Dear customer</p>" + DEFAULT_TEMPLATE)
    system = write_system(tmp_path, ("other_source", 'template = "letter.html"\nother_source'))
    explainer = lookback.Explainer(system, log=make_log(first="<b>{{ 7*7 }}"))
    notice = explainer.build_notice("A1")
    assert "letter.html" in explainer.bundle.files
    assert "&lt;b&gt;{{ 7*7 }} Null" in explainer.render_notice(notice, "html").decode()
    text = explainer.render_notice(notice, "txt").decode()
    assert text.startswith("Dear customer\n\nFirst Bank\n")
    assert "\n<b>{{ 7*7 }} Null\n01234\n" in text


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("{{ ecoa_statement }}", "<!-- {{ ecoa_statement }} -->", "must print ecoa_statement"),
        ("in reasons", "in reasons[:3]", "must print reasons"),
        ("{% if credit_score %}", "{% if true %}", "has no attribute"),
        ("{{ action }}", "{{ actoin }}", "'actoin' is undefined"),
        ("{{ action }}", "{{ action }", r"line \d+"),
        ("{{ action }}", "{{ action.__class__.__mro__ }}", "unsafe"),
        ("{{ action }}", "{% include 'report.html' %}", "no loader"),
        ("<h1>", "<script></script><h1>", "<script> is not allowed"),
        ("<h1>", '<img src="logo.png"><h1>', "data: URL"),
    ],
)
def test_invalid_template_fails_bundle_validation(tmp_path, old, new, message):
    (tmp_path / "letter.html").write_text(DEFAULT_TEMPLATE.replace(old, new))
    bundle = Bundle.load(write_system(tmp_path, ("other_source", 'template = "letter.html"\nother_source')))
    with pytest.raises(InputError, match=rf"notice\.template: letter\.html.*{message}"):
        pipeline.validate_bundle(bundle)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["A1", "--notice", "a.docx"], "must end in"),
        (["A1", "debt=1", "--notice", "a.pdf"], "requires a logged decision"),
        (["A1", "--confirm-protected"], "require --notice"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        invoke_cli("explain", "loans", *arguments)


def test_stored_notice_uses_the_latest_revision_and_equals_that_of_the_file(service, tmp_path):
    system, log_path = write_system(tmp_path), tmp_path / "log.csv"
    pd.concat([make_log(rev=2, zip="09999", fico=None), make_log(), make_log(id="A2")]).to_csv(log_path, index=False)
    invoke_cli("register", system)
    invoke_cli("push", "loans", log_path)
    ingest.drain_queue("loans")
    options = ["A1", "--notice", tmp_path / "a.txt", "--json"]
    notice = json.loads(invoke_cli("explain", "loans", *options))
    assert (notice["content"]["addressee"], notice["content"]["credit_score"]) == (["Ada Null", "09999"], None)
    assert notice == json.loads(invoke_cli("explain", system, "--log", log_path, *options))


@pytest.mark.parametrize("changes", [{"debt": 90}, {"zip": "09999"}], ids=["feature", "address"])
def test_versions_that_tie_on_revision_and_time_get_no_notice(tmp_path, changes):
    def build_from_versions(*versions):
        explainer = lookback.Explainer(write_system(tmp_path), log=pd.concat(versions, ignore_index=True))
        return explainer.build_notice("A1", issued_on=date(2026, 11, 6))

    with pytest.raises(InputError, match="same revision and time"):
        build_from_versions(make_log(), make_log(**changes))
    notice = build_from_versions(make_log(), make_log(), make_log(at="2026-11-01", **changes))
    assert notice.content == build_from_versions(make_log()).content
    assert "the latest time" in notice.warnings[0]


def test_attribute_that_was_declared_after_the_audit_needs_confirmation(tmp_path):
    context, _ = load_audit_context(Bundle.load(write_system(tmp_path)), make_log(), None, None, {}, None)
    replacements = ("region = {}", "region = {}\nterm = { bins = [24] }"), ('recourse = "any", ', "")
    current = Bundle.load(write_system(tmp_path, *replacements)).system
    with pytest.raises(lookback.ProtectedReasonError, match="protected attribute: term"):
        notices.build_notice(current, context, explain_logged_decision(context, "A1", None), [])


def test_audit_has_a_finding_on_a_protected_principal_reason(tmp_path):
    log = make_applicants(200, seed=2).assign(id=np.arange(200), at="2026-11-05")
    log["p"] = predict_probability("logistic", log)
    log["result"] = np.where((log["p"] > 0.5) & (log["id"] % 4 > 0), "yes", "no")
    effects = compute_adverse_effects(declined := log[log["result"] == "no"])
    is_reason = (effects["age"] > 0) & (effects.rank(axis=1, ascending=False)["age"] <= 4)
    expected = (is_reason.to_numpy() & (declined["p"] <= 0.5)).mean()  # an override has no reasons from the model
    result = run_checks(["coverage", "explanation"], write_system(tmp_path), log)
    (measure,) = (m for m in result.measures if (m.metric, m.feature) == ("protected_reason_rate", "age"))
    assert (measure.value, measure.status) == (pytest.approx(expected), "fail")
    assert "explanation:protected reason age" in [finding.id for finding in result.findings]


def test_german_example_has_a_one_page_letter_without_codes(tmp_path):
    system, log = copy_example("german", tmp_path)
    invoke_cli("explain", system, "29", "--log", log, "--notice", tmp_path / "letter.pdf")
    (page,) = PdfReader(tmp_path / "letter.pdf").pages
    assert "Overdrawn" in page.extract_text()
    assert not re.search(r"A\d\d", page.extract_text())


def test_one_hot_set_is_worded_by_its_member_label_and_can_be_protected(tmp_path):
    features = ["income", "sex_f", "sex_m"]
    applicants = pd.DataFrame({"income": np.linspace(10, 70, 60), "sex_f": [0, 1] * 30, "sex_m": [1, 0] * 30})
    model = LogisticRegression().fit(applicants.to_numpy(), applicants["income"] > 30 + 20 * applicants["sex_f"])
    (tmp_path / "model.onnx").write_bytes(to_onnx(model, np.zeros((1, 3), np.float32)).SerializeToString())
    log = applicants.assign(id=range(60), p=model.predict_proba(applicants.to_numpy())[:, 1], sex=["m", "f"] * 30)
    text = f"""
        name = "flags"
        log.id = "id"
        score = {{ field = "p", favourable = "> 0.5" }}
        features.income = {{ type = "number", label = "Income" }}
        features.sex_f = {{ type = "integer", label = "Female" }}
        features.sex_m = {{ type = "integer", label = "Male" }}
        protected.sex = {{}}
        models.v1 = {{ file = "model.onnx", features = {json.dumps(features)} }}
        {NOTICE_TABLE[: NOTICE_TABLE.index("addressee")]}
        reasons.sex = "Sex: {{value}}"
    """
    explainer = lookback.Explainer(write_system_file(tmp_path, text), log=log)
    notice = explainer.build_notice(1, confirm_protected=True)
    assert (notice.content.reasons, notice.protected_attributes) == (["Income", "Sex: Female"], ["sex"])
    assert explainer.build_notice(0).content.reasons == ["Income"]


@pytest.mark.parametrize("has_model", [False, True])
def test_logged_protected_reason_is_a_finding_without_a_model_or_outside_its_sample(tmp_path, has_model):
    log = onnx_models.make_applicants(600).assign(result=["yes", "no"] * 300, why="debt")
    log.loc[1, "why"] = "R9"
    text = (
        'name = "t"\nframeworks = ["regulation-b"]\n[log]\nreasons = ["why"]\nreason_codes = { R9 = "sex" }\n'
        '[decision]\nfield = "result"\nfavourable = ["yes"]\n[score]\nfield = "p"\nfavourable = "> 0.5"\n'
        '[protected]\nsex = {}\n[samples]\nexplanation = 100\n[features]\nsex.type = "category"\n'
        'income.type = "number"\ndebt.type = "number"\nage.type = "integer"\n'
    )
    text += f'[models.v1]\nfile = "v1.onnx"\nfeatures = {onnx_models.NUMBERS}\n' * has_model
    system = onnx_models.write_system(tmp_path, text, v1=onnx_models.build_linear_model(onnx_models.WEIGHTS))

    result = run_checks(["explanation"], system, log)

    measure = result.find_measure(metric="protected_reason_rate", model=None)
    assert (measure.feature, measure.count, measure.n, measure.status) == ("sex", 1, 300, "fail")
    assert "with a protected attribute among their principal reasons" in render_section(result, "explanation")
