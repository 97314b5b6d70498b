"""XGBoost and LightGBM files score as their libraries do, and invalid ones raise `InputError`."""

import json
import os
import pickle
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from lookback.errors import InputError
from tests.support.native_models import (
    PURPOSES,
    SYSTEM,
    compute_latent_scores,
    load_native_model,
    make_rows,
    save_model,
    to_logged_features,
    train_model,
    write_native_system,
)

TRAINING, ROWS = make_rows(), make_rows(300, seed=1)
LATENT = compute_latent_scores(TRAINING)
LABELS, CLASSES, AMOUNTS = (LATENT > 0).astype(int), np.digitize(LATENT, [-1, 1]), np.exp(LATENT / 3)
LOGGED = to_logged_features(ROWS)
LIBRARIES = pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
FORMATS = pytest.mark.parametrize(
    ("library", "suffix"), [("xgboost", ".json"), ("xgboost", ".ubj"), ("lightgbm", ".txt")]
)


def predict_scores(estimator, rows):
    return estimator.predict_proba(rows)[:, -1] if hasattr(estimator, "predict_proba") else estimator.predict(rows)


def to_codes(rows):
    return rows.assign(purpose=rows["purpose"].cat.codes.replace(-1, np.nan), term=rows["term"].astype(float))


@pytest.mark.parametrize(
    ("library", "suffix", "targets", "options"),
    [
        ("xgboost", ".json", LABELS, {}),
        ("xgboost", ".ubj", LABELS, {"base_score": 0.2, "max_cat_to_onehot": 10}),
        ("xgboost", ".ubj", LABELS, {"booster": "dart", "rate_drop": 0.5}),
        ("xgboost", ".json", LABELS, {"num_parallel_tree": 3, "subsample": 0.6}),
        ("xgboost", ".json", CLASSES, {}),
        ("xgboost", ".json", AMOUNTS, {"objective": "count:poisson"}),
        ("xgboost", ".json", AMOUNTS, {"objective": "reg:absoluteerror"}),
        ("lightgbm", ".txt", LABELS, {}),
        ("lightgbm", ".txt", LABELS, {"zero_as_missing": True, "sigmoid": 2}),
        ("lightgbm", ".txt", LABELS, {"boosting_type": "dart"}),
        ("lightgbm", ".txt", LABELS, {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1}),
        ("lightgbm", ".txt", LABELS, {"linear_tree": True}),
        ("lightgbm", ".txt", LABELS, {"min_child_samples": 1000}),
        ("lightgbm", ".txt", LABELS, {"min_child_samples": 1000, "linear_tree": True}),
        ("lightgbm", ".txt", CLASSES, {}),
        ("lightgbm", ".txt", CLASSES, {"objective": "multiclassova"}),
        ("lightgbm", ".txt", AMOUNTS, {"objective": "tweedie"}),
        ("lightgbm", ".txt", AMOUNTS, {"reg_sqrt": True}),
        ("lightgbm", ".txt", LABELS * 0.9, {"objective": "cross_entropy_lambda"}),
    ],
)
def test_scores_equal_library_scores(tmp_path, library, suffix, targets, options):
    estimator = train_model(library, TRAINING, targets, **options)
    model = load_native_model(save_model(tmp_path, estimator, suffix))
    assert_array_equal(model.score(LOGGED), predict_scores(estimator, ROWS))


def test_softmax_objective_scores_probabilities(tmp_path):
    estimator = train_model("xgboost", TRAINING, CLASSES, objective="multi:softmax")
    model = load_native_model(save_model(tmp_path, estimator), "score_class = 1")
    assert_allclose(model.score(LOGGED), estimator.predict_proba(ROWS)[:, 1], rtol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"booster": "gblinear"},
        {"tree_method": "exact", "gamma": 8, "max_depth": 5},
        {"multi_strategy": "multi_output_tree"},
    ],
)
@pytest.mark.filterwarnings("ignore:.*gblinear` is deprecated")
def test_linear_pruned_and_vector_leaf_xgboost_models(tmp_path, options):
    estimator = train_model("xgboost", to_codes(TRAINING), CLASSES, enable_categorical=False, **options)
    model = load_native_model(save_model(tmp_path, estimator), f"encode.purpose.codes = {PURPOSES}")
    assert_array_equal(model.score(LOGGED), predict_scores(estimator, to_codes(ROWS)))


@LIBRARIES
def test_margin_output_and_activation(tmp_path, library):
    estimator = train_model(library, TRAINING, LABELS)
    path = save_model(tmp_path, estimator)
    margins = estimator.predict(ROWS, **{"output_margin" if library == "xgboost" else "raw_score": True})
    assert_array_equal(load_native_model(path, 'output = "margin"').score(LOGGED), margins)
    scores = load_native_model(path, 'output = "margin"\nactivation = "sigmoid"').score(LOGGED)
    assert_allclose(scores, predict_scores(estimator, ROWS), rtol=1e-6)


def test_early_stopping_follows_the_interface_that_saved_the_file(tmp_path):
    fit = {"eval_set": [(ROWS, (compute_latent_scores(ROWS) > 1).astype(int))], "verbose": False}
    estimator = train_model("xgboost", TRAINING, LABELS, n_estimators=50, early_stopping_rounds=3, fit=fit)
    best_scores = predict_scores(estimator, ROWS)
    all_scores = estimator.get_booster().predict(xgboost.DMatrix(ROWS, enable_categorical=True, nthread=1))
    assert not np.allclose(best_scores, all_scores)
    assert_array_equal(load_native_model(save_model(tmp_path, estimator)).score(LOGGED), best_scores)
    path = save_model(tmp_path, estimator.get_booster())
    assert_array_equal(load_native_model(path).score(LOGGED), all_scores)
    assert_array_equal(
        load_native_model(path, f"iterations = {estimator.best_iteration + 1}").score(LOGGED), best_scores
    )


def test_unseen_category_is_handled_as_each_library_does(tmp_path):
    rows = ROWS.assign(purpose=ROWS["purpose"].cat.rename_categories({"boat": "yacht"}))
    estimator = train_model("lightgbm", TRAINING, LABELS)
    model = load_native_model(save_model(tmp_path, estimator))
    assert_array_equal(model.score(to_logged_features(rows)), predict_scores(estimator, rows))

    estimator = train_model("xgboost", TRAINING, LABELS)
    with pytest.raises(xgboost.core.XGBoostError, match="not in the training set"):
        estimator.predict_proba(rows)
    model = load_native_model(save_model(tmp_path, estimator))
    expected = np.where(rows["purpose"] == "yacht", np.nan, predict_scores(estimator, ROWS))
    assert_array_equal(model.score(to_logged_features(rows)), expected)
    assert model.rejected_features == ["purpose"]


def test_lightgbm_assigns_lists_to_ordered_constant_and_integer_columns(tmp_path):
    def add_columns(rows):
        country = pd.Categorical(["DE"] * len(rows))
        branch = (rows["balance"].fillna(0) > 0).astype(int) * 3
        return rows.assign(purpose=rows["purpose"].cat.as_ordered(), country=country, branch=branch)[names]

    names = ["country", "net income", "purpose", "branch", "term", "balance"]
    system = SYSTEM + 'country = { type = "category" }\nbranch = { type = "integer" }\n'
    estimator = train_model("lightgbm", add_columns(TRAINING), LABELS, fit={"categorical_feature": ["branch", "term"]})
    model = load_native_model(save_model(tmp_path, estimator), system=system)
    assert_array_equal(model.score(to_logged_features(add_columns(ROWS))), predict_scores(estimator, add_columns(ROWS)))


def test_lightgbm_ambiguous_category_list_requires_codes(tmp_path):
    flags = np.random.default_rng(0).integers(2, size=(2, 200))
    rows = pd.DataFrame({"flag": flags[0], "tier": pd.Categorical.from_codes(flags[1], ["low", "high"], ordered=True)})
    estimator = train_model("lightgbm", rows, flags[0] & flags[1])
    path = save_model(tmp_path, estimator)
    system = SYSTEM + 'flag = { type = "category" }\ntier = { type = "category" }\n'
    with pytest.raises(InputError, match="does not say which of its category lists"):
        load_native_model(path, system=system)
    model = load_native_model(path, 'encode.tier.codes = ["low", "high"]', system)
    assert_array_equal(model.score(rows.astype("str").astype("category")), predict_scores(estimator, rows))


def test_xgboost_truncated_category_names_require_codes(tmp_path):
    rows = TRAINING.assign(purpose=TRAINING["purpose"].cat.rename_categories({"car": "Möbel"}))
    estimator = train_model("xgboost", rows, LABELS)
    path = save_model(tmp_path, estimator)
    with pytest.raises(InputError, match=r"not ASCII.*encode\.purpose"):
        load_native_model(path)
    model = load_native_model(path, f"encode.purpose.codes = {list(rows['purpose'].cat.categories)}")
    assert_array_equal(model.score(to_logged_features(rows)), predict_scores(estimator, rows))


def test_xgboost_file_without_categories_requires_codes(tmp_path):
    """A slice, which `save_best=True` also takes, has none. The terms 12, 36 and 60 would be read as codes."""
    estimator = train_model("xgboost", TRAINING, LABELS)
    path, options = save_model(tmp_path, estimator.get_booster()[:8]), f"encode.purpose.codes = {PURPOSES}\n"
    with pytest.raises(InputError, match=r"save_best=True.*encode\.term"):
        load_native_model(path, options)
    model = load_native_model(path, options + "encode.term.codes = [60, 12, 36]")
    assert_array_equal(model.score(LOGGED), predict_scores(estimator, ROWS))


@pytest.mark.parametrize(
    ("library", "options"),
    [("xgboost", {}), ("xgboost", {"tree_method": "exact"}), ("xgboost", {"tree_method": "approx"}), ("lightgbm", {})],
)
@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_matrix])
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_one_hot_matrix_may_be_sparse(tmp_path, library, options, to_matrix):
    """XGBoost reads the zeros of a sparse matrix as missing values, in its numeric columns too."""

    def encode_rows(rows):
        indicators = pd.get_dummies(rows["purpose"])
        return to_matrix(np.column_stack([rows["net income"], indicators, rows[["term", "balance"]].astype(float)]))

    estimator = train_model(library, encode_rows(TRAINING), LABELS, enable_categorical=False, **options)
    model = load_native_model(save_model(tmp_path, estimator), f"encode.purpose.one_hot = {PURPOSES}")
    assert_array_equal(model.score(LOGGED), predict_scores(estimator, encode_rows(ROWS)))


def test_dense_indicators_with_nulls_are_not_taken_for_a_sparse_matrix(tmp_path):
    def encode_rows(rows):
        inputs = pd.get_dummies(rows.astype({"term": float}), dtype=float)
        inputs.loc[rows["purpose"].isna(), inputs.filter(like="purpose").columns] = np.nan
        return inputs

    estimator = train_model("xgboost", encode_rows(TRAINING), LATENT + 9 * TRAINING["purpose"].isna().to_numpy())
    rows = ROWS.dropna(subset="purpose")
    scores = load_native_model(save_model(tmp_path, estimator)).score(to_logged_features(rows))
    assert_array_equal(scores, estimator.predict(encode_rows(rows)))


def test_value_that_overflows_float32_has_no_score(tmp_path):
    model = load_native_model(save_model(tmp_path, train_model("xgboost", TRAINING, LABELS)))
    assert np.isnan(model.score(LOGGED[:2].assign(balance=[1e300, 1e30]))).tolist() == [True, False]
    assert model.rejected_features == ["balance"]


def test_linear_leaves_are_not_read_as_constants(tmp_path):
    estimator = train_model("lightgbm", TRAINING, LABELS, linear_tree=True)
    assert load_native_model(save_model(tmp_path, estimator)).find_tree_predictor() is None


@LIBRARIES
@pytest.mark.parametrize("has_indicators", [False, True])
def test_training_categories_that_differ_in_case_or_hyphens_stay_distinct(tmp_path, library, has_indicators):
    names = {"home": "Car", "debt": "small-business"}
    rows = TRAINING.assign(purpose=TRAINING["purpose"].cat.rename_categories(names))
    inputs = pd.get_dummies(rows, columns=["purpose"] if has_indicators else [])
    estimator = train_model(library, inputs, LABELS)
    model = load_native_model(save_model(tmp_path, estimator))
    assert_array_equal(model.score(to_logged_features(rows)), predict_scores(estimator, inputs))


def test_several_targets_require_score_class(tmp_path):
    estimator = train_model("xgboost", TRAINING, LATENT, objective="reg:quantileerror", quantile_alpha=[0.5, 0.9])
    path = save_model(tmp_path, estimator)
    with pytest.raises(InputError, match=r"2 targets or quantiles\. Set score_class"):
        load_native_model(path)
    assert_array_equal(load_native_model(path, "score_class = 0").score(LOGGED), estimator.predict(ROWS)[:, 0])


def test_vector_leaves_of_an_earlier_format_are_rejected(tmp_path):
    estimator = train_model("xgboost", to_codes(TRAINING), CLASSES, multi_strategy="multi_output_tree")
    path = save_model(tmp_path, estimator)
    path.write_text(re.sub(r'"leaf_weights":\[.*?],', "", path.read_text()))
    with pytest.raises(InputError, match=r"vector leaves predate XGBoost 3\.2"):
        load_native_model(path)


@LIBRARIES
def test_indicator_columns_match_their_category_feature(tmp_path, library):
    def encode_rows(rows):
        return pd.get_dummies(rows.astype({"term": float}), drop_first=True, dummy_na=True)

    estimator = train_model(library, encode_rows(TRAINING), LABELS)
    model = load_native_model(save_model(tmp_path, estimator))
    assert_array_equal(model.score(LOGGED), predict_scores(estimator, encode_rows(ROWS)))


@LIBRARIES
def test_unnamed_and_renamed_columns(tmp_path, library):
    estimator = train_model(library, to_codes(TRAINING).to_numpy(), LABELS)
    expected = estimator.get_booster().inplace_predict if library == "xgboost" else estimator.booster_.predict
    model = load_native_model(save_model(tmp_path, estimator), f"encode.purpose.codes = {PURPOSES}")
    assert_array_equal(model.score(LOGGED), expected(to_codes(ROWS).to_numpy()))

    estimator = train_model(library, TRAINING.rename(columns={"balance": "owed"}), LABELS)
    path = save_model(tmp_path, estimator)
    with pytest.raises(InputError, match=r"column 'owed' is not in \[features\].*inputs\.owed"):
        load_native_model(path)
    expected_scores = predict_scores(estimator, ROWS.rename(columns={"balance": "owed"}))
    options = f"encode.purpose.codes = {PURPOSES}\nfeatures = "
    for valid_options in ('inputs.owed = "balance"', options + str(list(ROWS))):
        assert_array_equal(load_native_model(path, valid_options).score(LOGGED), expected_scores)
    with pytest.raises(InputError, match=r"column 'owed' is not in \[features\]"):
        load_native_model(path, options + str(["term", "purpose", "net income", "balance"]))


@pytest.mark.parametrize(("library", "suffix"), [("xgboost", ".json"), ("lightgbm", ".txt")])
def test_crlf_and_byte_order_mark(tmp_path, library, suffix):
    estimator = train_model(library, TRAINING, LABELS)
    path = save_model(tmp_path, estimator)
    text = json.dumps(json.loads(path.read_text()), indent=1) if suffix == ".json" else path.read_text()
    path.write_text(text, "utf-8-sig", newline="\r\n")
    assert_array_equal(load_native_model(path).score(LOGGED), predict_scores(estimator, ROWS))


@LIBRARIES
def test_scores_do_not_depend_on_chunks_or_cores(tmp_path, monkeypatch, library):
    estimator = train_model(library, TRAINING, LABELS)
    model, rows = load_native_model(save_model(tmp_path, estimator)), make_rows(20_000, seed=2)
    for core_count in (1, 5):
        monkeypatch.setattr(os, "cpu_count", lambda count=core_count: count)
        assert_array_equal(model.score(to_logged_features(rows)), predict_scores(estimator, rows))


FORK_SCRIPT = """
import os, signal, sys
from pathlib import Path
import numpy as np
import lightgbm, xgboost
from lookback.config import Bundle
from lookback.models.loader import load_models
from tests.support.native_models import make_rows, to_logged_features

def score_rows():
    rows = to_logged_features(make_rows(1000))
    return [load_models(Bundle.load(Path(path)))["v1"].score(rows) for path in sys.argv[1:]]

expected = score_rows()
inputs = np.random.default_rng(0).random((5000, 2))
xgboost.train({"nthread": 2}, xgboost.DMatrix(inputs, inputs[:, 0]), 1)
lightgbm.train({"num_threads": 2, "verbose": -1}, lightgbm.Dataset(inputs, inputs[:, 0]), 1)
if not (process_id := os.fork()):
    signal.alarm(30)
    os._exit(0 if np.array_equal(score_rows(), expected) else 1)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1]))
"""


def test_forked_process_scores_after_its_parent_started_openmp_threads(tmp_path, pytestconfig):
    paths = []
    for library in ("xgboost", "lightgbm"):
        (tmp_path / library).mkdir()
        paths.append(write_native_system(save_model(tmp_path / library, train_model(library, TRAINING, LABELS))))
    env = os.environ | {"OMP_NUM_THREADS": "2"}
    process = subprocess.run([sys.executable, "-c", FORK_SCRIPT, *paths], cwd=pytestconfig.rootpath, env=env)
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("library", "pattern", "replacement", "message"),
    [
        ("xgboost", r'"left_children":\[1,', '"left_children":[0,', "several parents"),
        ("xgboost", r'"right_children":\[2,', '"right_children":[900000,', "outside the range"),
        ("xgboost", r'"split_indices":\[\d', '"split_indices":[70000', "split_indices"),
        ("xgboost", r'(t_children":\[)1(.*?t_children":\[)2', r"\g<1>2\g<2>1", "does not follow its left child"),
        ("xgboost", r'"tree_info":\[0', '"tree_info":[5', "tree_info"),
        ("xgboost", r'"num_trees":"8"', '"num_trees":"9"', "num_trees"),
        ("xgboost", r'"categories_sizes":\[\d', '"categories_sizes":[999', "categories_sizes"),
        ("xgboost", "binary:logistic", "binary:other", "XGBoost cannot load.*Unknown objective"),
        ("xgboost", "(?s).*", '[{"nodeid": 0}]', "not dump_model"),
        ("xgboost", "(?s).*", '{"name": "tree"}', "'learner' is missing.*LightGBM"),
        ("lightgbm", r"left_child=-?\d+", "left_child=0", "several parents"),
        ("lightgbm", r"right_child=-?\d+", "right_child=-900000", "outside the range"),
        ("lightgbm", r"split_feature=\d", "split_feature=70000", "split_feature"),
        ("lightgbm", r"num_leaves=\d+", "num_leaves=900", "leaf_value has"),
        ("lightgbm", r"cat_boundaries=0 \d", "cat_boundaries=0 99", "cat_"),
        ("lightgbm", "objective=.*", "objective=multiclass num_class:9", "num_class"),
        ("lightgbm", r"(?s)\[max_depth.*", "", "truncated"),
    ],
)
def test_corrupt_field_raises(tmp_path, library, pattern, replacement, message):
    path = save_model(tmp_path, train_model(library, TRAINING, LABELS))
    path.write_text(re.sub(pattern, replacement, path.read_text(), count=1))
    with pytest.raises(InputError, match=message):
        load_native_model(path)


@FORMATS
def test_randomly_damaged_file_scores_or_raises(tmp_path, library, suffix):
    path = save_model(tmp_path, train_model(library, TRAINING, CLASSES, n_estimators=1), suffix)
    data, rng, error_count = path.read_bytes(), np.random.default_rng(0), 0
    for index in rng.integers(data.find(b"end of trees") % len(data), size=60):
        value = bytes([rng.choice(list(b"0123456789-" if suffix != ".ubj" else range(256)))])
        path.write_bytes(data[:index] if rng.random() < 0.1 else data[:index] + value + data[index + 1 :])
        try:
            assert len(load_native_model(path).score(LOGGED)) == len(LOGGED)
        except InputError:
            error_count += 1
    assert error_count >= 10


@pytest.mark.parametrize(
    ("build_model", "statement"),
    [
        (lambda: train_model("xgboost", TRAINING, LABELS), 'model.save_model("model.json")'),
        (lambda: train_model("lightgbm", TRAINING, LABELS), 'model.booster_.save_model("model.txt")'),
        (lambda: train_model("lightgbm", TRAINING, LABELS).booster_, 'model.save_model("model.txt")'),
        (LogisticRegression, "skl2onnx.to_onnx"),
    ],
)
@pytest.mark.parametrize(("file_name", "protocol"), [("model.pkl", 0), ("model.json", 5)])
def test_pickle_is_rejected_with_the_statement_that_saves_it(tmp_path, build_model, statement, file_name, protocol):
    (tmp_path / file_name).write_bytes(pickle.dumps(build_model(), protocol))
    with pytest.raises(InputError, match=f"is a pickle.*save it with: .*{re.escape(statement)}"):
        load_native_model(tmp_path / file_name)


@pytest.mark.parametrize(
    ("options", "system", "message"),
    [
        ("iterations = 9", SYSTEM, "at most the 8 boosting rounds"),
        ('output = "label"', SYSTEM, 'must be "margin"'),
        ('activation = "sigmoid"', SYSTEM, "does not output logits"),
        ('inputs.balanse = "balance"', SYSTEM, "Did you mean 'balance'"),
        ("", SYSTEM.replace('"category"', '"number"'), 'features.purpose needs type = "category"'),
        ("encode.term.codes = [12, 36, 60]", SYSTEM, "own categories in another order"),
        ("encode.age.scale = 2", SYSTEM + 'age = { type = "integer" }\n', "does not read age"),
    ],
)
def test_invalid_options_raise(tmp_path, options, system, message):
    with pytest.raises(InputError, match=message):
        load_native_model(save_model(tmp_path, train_model("lightgbm", TRAINING, LABELS)), options, system)
