"""SHAP values of XGBoost and LightGBM models equal the Shapley values from all coalitions of the libraries' scores."""

import numpy as np
import pytest
import xgboost
from scipy.special import logit

import lookback
from tests.support.native_models import (
    PURPOSES,
    SYSTEM,
    compute_latent_scores,
    make_rows,
    save_model,
    train_model,
    write_native_system,
)
from tests.support.shapley import compute_shapley_values

LINK_BY_UNIT = {"log-odds": logit, "log of the score": np.log, "probability": np.asarray, "score": np.asarray}


def predict_scores(estimator, rows):
    scores = estimator.predict_proba(rows)[:, -1] if hasattr(estimator, "predict_proba") else estimator.predict(rows)
    return scores.astype(float)


def build_explainer(tmp_path, estimator, background, options="", suffix=None):
    system = write_native_system(save_model(tmp_path, estimator, suffix), options, SYSTEM)
    return lookback.Explainer(system, log=background.assign(p=0.5))


def assert_exact_values(explainer, estimator, background, rows, encode_rows=lambda rows: rows):
    for _, row in rows.iterrows():
        explanation = explainer.explain(row, recourse=False)
        assert (explanation.exact, explanation.background) == (True, len(background))
        link = LINK_BY_UNIT[explanation.unit]
        expected = compute_shapley_values(
            lambda hybrids, link=link: link(predict_scores(estimator, encode_rows(hybrids))), background, row
        )
        assert {item.feature: item.shap for item in explanation.contributions} == pytest.approx(expected, abs=1e-4)
    return explanation


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("library", "options", "unit"),
    [
        ("xgboost", {"base_score": 0.2}, "log-odds"),
        ("xgboost", {"booster": "dart", "rate_drop": 0.5, "max_cat_to_onehot": 10}, "log-odds"),
        ("xgboost", {"num_parallel_tree": 2, "subsample": 0.6}, "log-odds"),
        ("xgboost", {"objective": "count:poisson"}, "log of the score"),
        ("xgboost", {"objective": "reg:squarederror"}, "score"),
        ("lightgbm", {}, "log-odds"),
        ("lightgbm", {"zero_as_missing": True, "sigmoid": 0.7}, "log-odds"),
        ("lightgbm", {"use_missing": False, "boosting_type": "dart"}, "log-odds"),
        ("lightgbm", {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1}, "log-odds"),
        ("lightgbm", {"objective": "gamma"}, "log of the score"),
    ],
)
def test_generated_models_match_shapley_values(tmp_path, seed, library, options, unit):
    """Inputs have one decimal, so many equal an XGBoost threshold. With seed 0, training has no null balance."""
    training, background = make_rows(seed=seed), make_rows(40, seed + 10)
    latent = compute_latent_scores(training, seed)
    targets = np.exp(latent / 3) if "objective" in options else (latent > 0).astype(int)
    estimator = train_model(library, training, targets, random_state=seed, **options)
    suffix = ".ubj" if library == "xgboost" and seed else None
    rows = make_rows(3, seed + 20)
    rows.iloc[0, [1, 3]], rows.iloc[1, [0, 2]], rows.iloc[2, 3] = np.nan, np.nan, 0
    explainer = build_explainer(tmp_path, estimator, background, suffix=suffix)
    explanation = assert_exact_values(explainer, estimator, background, rows)
    assert (explanation.method, explanation.unit) == ("trees", unit)


def test_lightgbm_truncates_fractional_category_codes(tmp_path):
    training, background = make_rows(), make_rows(40, 1)
    training["balance"], background["balance"] = training["balance"].abs().round(), background["balance"].abs()
    labels = (training["balance"] == 1).to_numpy(int)
    estimator = train_model("lightgbm", training, labels, fit={"categorical_feature": ["purpose", "term", "balance"]})
    rows = make_rows(1, 2).assign(balance=1.7)
    explainer = build_explainer(tmp_path, estimator, background, "encode.term.codes = [60, 12, 36]")
    explanation = assert_exact_values(explainer, estimator, background, rows)
    assert explanation.method == "trees"


def test_softmax_of_two_classes_matches_shapley_values(tmp_path):
    training, background = make_rows(), make_rows(40, 1)
    labels = (compute_latent_scores(training) > 0).astype(int)
    estimator = train_model("xgboost", training, labels, objective="multi:softprob", num_class=2)
    assert_exact_values(build_explainer(tmp_path, estimator, background), estimator, background, make_rows(2, 2))


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_stumps_match_the_contributions_of_their_library(tmp_path, library):
    """For stumps, the libraries' path-dependent values are the interventional ones over the training rows."""
    training, row = make_rows(100), make_rows(1, 2)
    estimator = train_model(library, training, compute_latent_scores(training), max_depth=1, n_estimators=20)
    if library == "xgboost":
        expected = estimator.get_booster().predict(xgboost.DMatrix(row, enable_categorical=True), pred_contribs=True)
    else:
        expected = estimator.predict(row, pred_contrib=True)
    explanation = build_explainer(tmp_path, estimator, training).explain(row.iloc[0], recourse=False)
    values = {item.feature: item.shap for item in explanation.contributions}
    assert [*map(values.get, row), explanation.base] == pytest.approx(expected[0], abs=1e-5)


@pytest.mark.filterwarnings("ignore:.*gblinear` is deprecated")
def test_linear_booster_matches_shapley_values(tmp_path):
    def encode_rows(rows):
        return rows.assign(purpose=rows["purpose"].cat.codes.replace(-1, np.nan), term=rows["term"].astype(float))

    training, background = make_rows(), make_rows(40, 1)
    labels = (compute_latent_scores(training) > 0).astype(int)
    estimator = train_model("xgboost", encode_rows(training), labels, booster="gblinear", enable_categorical=False)
    explainer = build_explainer(tmp_path, estimator, background, f"encode.purpose.codes = {PURPOSES}")
    assert_exact_values(explainer, estimator, background, make_rows(3, 2), encode_rows)


@pytest.mark.parametrize(
    ("library", "thresholds", "options"),
    [
        ("lightgbm", [0], {"linear_tree": True}),
        ("lightgbm", None, {"reg_sqrt": True}),
        ("xgboost", [0], {"objective": "binary:hinge"}),
        ("xgboost", [-1, 1], {}),
    ],
)
def test_score_that_is_no_sum_of_leaves_is_estimated(tmp_path, library, thresholds, options):
    training = make_rows()
    latent = compute_latent_scores(training)
    estimator = train_model(library, training, np.digitize(latent, thresholds) if thresholds else latent, **options)
    explanation = build_explainer(tmp_path, estimator, make_rows(60, 1)).explain(training.iloc[1], recourse=False)
    assert (explanation.method, explanation.exact) == ("kernel", False)
