"""The workbench in Chromium, without a network, against scikit-learn's scores and `lookback.Explainer`."""

import re
import stat
import tomllib

import numpy as np
import pandas as pd
import pytest
from onnx import TensorProto, helper
from pytest import approx
from scipy.special import expit
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import lookback
from tests.support import loans
from tests.support.browser import PHONE_VIEWPORT, find_accessibility_violations, has_horizontal_overflow
from tests.support.common import copy_example, get_public_data
from tests.support.onnx_models import build_graph, build_linear_model, write_system
from tests.support.service import invoke_command
from tests.support.workbench import decode_rows, open_workbench, read_spec, write_workbench

SCORE_TOLERANCE = 1e-5
HEADER = """
name = "loans"
reference = "reference.csv"
[decision]
field = "result"
favourable = ["yes"]
[score]
field = "p"
favourable = "> 0.5"
"""


def check_against_python(driver, system_path, profile, *, is_exact, shap_tolerance):
    """Compare the page for `profile`, which is unfavourable, with Python's explanation on the same background."""
    features = tomllib.loads(system_path.read_text())["features"]
    codes = {name: {label: code for code, label in spec.get("labels", {}).items()} for name, spec in features.items()}

    def to_logged(values):
        return {name: codes[name].get(value, value) for name, value in values.items()}

    background = decode_rows(driver.spec, driver.spec["shap"]["background"]).to_dict("records")
    pd.DataFrame(map(to_logged, background)).to_csv(system_path.with_name("background.csv"), index=False)
    system_path.write_text(re.sub(r'reference = ".*"', 'reference = "background.csv"', system_path.read_text()))
    explainer = lookback.Explainer(system_path)
    expected = explainer.explain(to_logged(profile), recourse=False)

    assert driver.read_score() == approx(expected.score, abs=SCORE_TOLERANCE)
    assert driver.page.inner_text("#verdict-headline") == "Unfavourable"
    base, steps, total = driver.read_waterfall()
    assert base + sum(steps.values()) == approx(total)
    assert (expit(total) if expected.unit == "log-odds" else total) == approx(expected.score, abs=SCORE_TOLERANCE)
    assert base == approx(expected.base, abs=1e-3)
    expected_steps = {item.label: item.shap for item in expected.contributions}
    shown_steps = {label: value for label, value in steps.items() if not label.endswith(" others")}
    assert len(shown_steps) == min(len(expected_steps), 10)
    assert shown_steps == approx({label: expected_steps[label] for label in shown_steps}, abs=shap_tolerance)
    assert driver.page.inner_text("#shap-method").startswith("Exact" if is_exact else "Estimated")

    counterfactuals = driver.list_counterfactuals()
    assert counterfactuals
    for changed_profile, score in counterfactuals:
        confirmation = explainer.explain(to_logged(changed_profile), recourse=False)
        assert confirmation.favourable
        assert confirmation.score == approx(score, abs=SCORE_TOLERANCE)
        for name, value in to_logged(changed_profile).items():
            if changed_profile[name] != profile[name]:
                check_recourse_constraint(features[name], profile[name], value)


def check_recourse_constraint(feature, before, after):
    if isinstance(feature["recourse"], list):
        assert after in feature["recourse"]
        return
    low, high = feature.get("range", (-np.inf, np.inf))
    assert low <= after <= high
    assert {"up": after > before, "down": after < before, "any": True}[feature["recourse"]]
    assert feature["type"] != "integer" or after.is_integer()


@pytest.mark.parametrize("model", ["rf", "lr", "dt", "lr_tensor", "dt_tensor"])
def test_german_model_matches_python(browser, tmp_path, model):
    training = pd.read_csv(get_public_data("german/training.csv")).drop(columns="risk").select_dtypes("str")
    encode = "".join(f"\nencode.{name} = {{ codes = {sorted(set(values))} }}" for name, values in training.items())
    declaration = f'"{model}.onnx"' + (encode if model.endswith("tensor") else "")
    system, log_path = copy_example("german", tmp_path, lambda text: text.replace('"rf.onnx"', declaration))
    labels = {name: spec.get("labels", {}) for name, spec in tomllib.loads(system.read_text())["features"].items()}
    profiles = pd.read_csv(log_path).replace({name: mapping for name, mapping in labels.items() if mapping})
    expected_scores = pd.read_csv(get_public_data("german/sklearn_scores.csv"))[f"{model[:2]}_p"].to_numpy()

    with open_workbench(browser, write_workbench(system)) as driver:
        assert driver.score_profiles(profiles) == approx(expected_scores, abs=SCORE_TOLERANCE)
        if model.endswith("tensor"):  # equal scores give the explanations of "lr" and "dt"
            return
        is_additive = model == "lr"
        shap_tolerance = 1e-3 if is_additive else 0.01
        check_against_python(driver, system, driver.read_form(), is_exact=is_additive, shap_tolerance=shap_tolerance)


def test_insurance_page_from_the_command_line(browser, tmp_path):
    system, log_path = copy_example("insurance", tmp_path)
    path, log = tmp_path / "pages" / "insurance.html", pd.read_csv(log_path)
    assert "contains the model" in invoke_command("workbench", system, "--log", log_path, "--out", path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600

    with open_workbench(browser, path) as driver:
        page = driver.page
        assert driver.score_profiles(log) == approx(log["p_high"].to_numpy(), abs=SCORE_TOLERANCE)
        profile = {"age": 30, "sex": "female", "bmi": 27.5, "children": 0, "smoker": "yes", "region": "southwest"}
        driver.fill_form(profile)
        check_against_python(driver, system, profile, is_exact=True, shap_tolerance=2e-3)

        assert page.locator("#fairness figure:visible").first.inner_text().startswith("Adverse impact ratio")
        assert page.locator("#controls details").count() > 10
        assert find_accessibility_violations(page) == []
        page.set_viewport_size(PHONE_VIEWPORT)
        assert not has_horizontal_overflow(page)
        assert find_accessibility_violations(page) == []

        page.get_by_label("Region").focus()
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")  # the first card
        driver.wait_until_idle()
        assert page.inner_text("#verdict-headline") == "Favourable"
        assert page.evaluate("document.activeElement.textContent") == "What would change it"

        driver.fill_form({"age": 30.5})
        assert page.inner_text("#verdict-headline") == "Check the form"
        assert page.inner_text("#hint-0") == "Enter a whole number."
        assert page.locator("#waterfall").is_hidden()
        assert find_accessibility_violations(page) == []


@pytest.mark.parametrize("kind", ["forest", "boosted"])
def test_few_interacting_features_are_enumerated_exactly(browser, tmp_path, kind):
    system, _ = loans.write_loan_system(tmp_path, kind)
    loans.make_applicants(400, seed=1).to_csv(tmp_path / "reference.csv", index=False)
    with open_workbench(browser, write_workbench(system)) as driver:
        check_against_python(driver, system, driver.read_form(), is_exact=True, shap_tolerance=1e-4)


@pytest.mark.parametrize("estimator", [LogisticRegression(), RandomForestClassifier(10, max_depth=4, random_state=0)])
def test_multiclass_model_matches_python(browser, tmp_path, estimator):
    applicants = loans.make_applicants(400, seed=1)[["income", "debt"]]
    applicants.to_csv(tmp_path / "reference.csv", index=False)
    margins = applicants["income"] - applicants["debt"] + np.random.default_rng(0).normal(0, 20, 400)
    features = applicants.to_numpy("float32")
    estimator.fit(features, np.array(["no", "refer", "yes"])[np.digitize(margins, [15, 30])])
    text = """
        name = "loans"
        reference = "reference.csv"
        decision = { field = "result", favourable = ["yes"], unfavourable = ["no", "refer"] }
        models.v1 = { file = "v1.onnx" }
        [features]
        income = { type = "number", recourse = "up" }
        debt = { type = "number", recourse = "down" }
    """
    system = write_system(tmp_path, text, v1=to_onnx(estimator, features[:1]))
    with open_workbench(browser, write_workbench(system)) as driver:
        assert ((driver.score_profiles(applicants) > 0.5) == (estimator.predict(features) == "yes")).all()
        profile = driver.read_form()
        (predicted_class,) = estimator.predict([list(profile.values())])
        assert driver.page.inner_text("#verdict-detail").startswith(f"The result is “{predicted_class}”.")
        check_against_python(driver, system, profile, is_exact=True, shap_tolerance=1e-3)


def test_saturated_probability_adds_up_and_is_not_called_exact(browser, tmp_path):
    system, _ = loans.write_loan_system(tmp_path)
    with open_workbench(browser, write_workbench(system)) as driver:
        driver.fill_form({"income": 900, "debt": 790})
        assert expit(driver.read_waterfall()[2]) == approx(driver.read_score(), abs=1e-4)
        assert driver.page.inner_text("#shap-method").startswith("Estimated")


def test_links_codes_and_encodings(browser, tmp_path):
    rng, size = np.random.default_rng(0), 400
    log = pd.DataFrame(
        {
            "loan": rng.integers(5, 60, size) * 100,
            "income": rng.integers(20, 90, size) * 100,
            "late": np.where(rng.random(size) < 0.1, -9, rng.integers(0, 5, size)),
            "home": rng.choice(["own", "rent", "other"], size),
            "grade": rng.integers(1, 4, size),
        }
    )

    def compute_scores(rows):
        ratio = np.rint(rows["loan"] / rows["income"] * 100) / 100
        late = np.where(rows["late"] == -9, 3, rows["late"])  # the graph imputes a null
        margin = 1 - 3 * (ratio - 0.5) / 0.5 - 0.5 * late + (rows["home"] == "own") - 0.5 * (rows["home"] == "rent")
        return expit(margin + 0.4 * (rows["grade"] == 1) - 0.4 * (rows["grade"] == 3))

    flags = {f"home_{level}": (log["home"] == level).astype(int) for level in ("own", "rent")}
    records = log.drop(columns="home").assign(**flags, ratio=(log["loan"] / log["income"]).round(2))
    records = records.assign(p=compute_scores(log), result=np.where(compute_scores(log) > 0.5, "yes", "no"))
    nodes = [
        helper.make_node("IsNaN", ["input"], ["is_null"]),
        helper.make_node("Where", ["is_null", "fill", "input"], ["imputed"]),
        helper.make_node("Gemm", ["imputed", "weight", "bias"], ["logit"], transB=1),
        helper.make_node("Sigmoid", ["logit"], ["output"]),
    ]
    constants = {"fill": [3], "weight": [[-3, -0.5, 1, -0.5, 0.4, -0.4]], "bias": [1]}
    inputs = {"input": (TensorProto.FLOAT, ["batch", 6])}
    model = build_graph(nodes, inputs, **{name: np.array(value, "float32") for name, value in constants.items()})
    text = """
        [features]
        loan = { type = "number", recourse = "down" }
        income = { type = "number" }
        ratio = { type = "number", derived = "loan / income" }
        late = { type = "integer", missing = [-9], labels = { "-9" = "No record" }, recourse = "down" }
        home_own = { type = "integer", one_hot = "home", recourse = "up" }
        home_rent = { type = "integer", one_hot = "home", recourse = "down" }
        grade = { type = "integer" }
        [models.v1]
        file = "v1.onnx"
        missing_as = "null"
        features = ["ratio", "late", "home_own", "home_rent", "grade"]
        encode = { ratio = { center = 0.5, scale = 0.5 }, grade = { one_hot = [1, 3] } }
    """
    system = write_system(tmp_path, HEADER.replace('reference = "reference.csv"', "") + text, v1=model)

    with open_workbench(browser, write_workbench(system, log=records)) as driver:
        assert driver.score_profiles(log) == approx(records["p"].to_numpy(), abs=SCORE_TOLERANCE)
        driver.fill_form({"loan": 3000, "income": 5000, "late": -9, "home": "rent", "grade": 2})
        assert driver.page.get_by_label("ratio").inner_text() == "0.6"
        assert "Groups could not be compared" in driver.page.inner_text("#fairness")
        assert "late No record" in driver.page.inner_text("#waterfall")
        assert set(driver.read_waterfall()[1]) == {"loan", "income", "late", "home", "grade"}
        assert "ratio\n0.6 → " in driver.page.inner_text("#cards")
        profiles = pd.DataFrame([profile for profile, _ in driver.list_counterfactuals()])
        assert (compute_scores(profiles) > 0.5).all()
        assert (set(profiles["late"]), set(profiles["income"])) == ({-9}, {5000})
        assert profiles["loan"].min() < 3000


def test_integer_input_with_a_fixed_batch_size(browser, tmp_path):
    nodes = [
        helper.make_node("Cast", ["count"], ["number"], to=TensorProto.FLOAT),
        helper.make_node("Reshape", ["number", "view"], ["column"]),
        helper.make_node("Sigmoid", ["column"], ["output"]),
    ]
    model = build_graph(nodes, {"count": (TensorProto.INT64, [4])}, (4, 1), view=np.array([4, 1]))
    profiles = pd.DataFrame({"count": np.arange(-3, 4)})
    pd.concat([profiles] * 20).to_csv(tmp_path / "reference.csv", index=False)
    system = write_system(
        tmp_path, HEADER + '[features]\ncount = { type = "integer" }\n[models.v1]\nfile = "v1.onnx"', v1=model
    )
    with open_workbench(browser, write_workbench(system)) as driver:
        assert driver.score_profiles(profiles) == approx(expit(profiles["count"].to_numpy()), abs=SCORE_TOLERANCE)
        driver.fill_form({"count": np.nan})
        assert driver.page.inner_text("#verdict-detail") == "The model cannot score this profile. It has no count."


def test_markup_stays_text_and_the_policy_allows_no_request(browser, tmp_path):
    markup = "</script><img src=x onerror=alert(1)>{{ 7*7 }}"
    pd.DataFrame({"plan": ["a", markup] * 30}).to_csv(tmp_path / "reference.csv", index=False)
    text = f"""title = "{markup}"{HEADER}
        [features]
        plan = {{ type = "category", label = "{markup}", recourse = "any" }}
        [models.v1]
        file = "v1.onnx"
        encode.plan = {{ one_hot = ["a", "{markup}"] }}
    """
    path = write_workbench(write_system(tmp_path, text, v1=build_linear_model([-1, 1])))
    assert len(read_spec(path)["fields"][0]["options"]) == 2

    with open_workbench(browser, path) as driver:
        page = driver.page
        for selector in ("h1", "label", "select", "#waterfall", "#cards"):
            assert markup in page.inner_text(selector)
        assert page.locator("img").count() == 0
        assert "has no audit" in page.inner_text(".note")
        policy = page.get_attribute("meta[http-equiv=Content-Security-Policy]", "content")
    sources = {name: values for name, *values in map(str.split, policy.split(";"))}
    assert sources.pop("default-src") == sources.pop("form-action") == sources.pop("base-uri") == ["'none'"]
    assert "'unsafe-inline'" not in sources["script-src"]
    assert {value for values in sources.values() for value in values if value[0] != "'"} == {"blob:", "data:"}
