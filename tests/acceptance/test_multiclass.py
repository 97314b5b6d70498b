"""Audits and explanations of models whose decision is the most probable of three classes."""

import warnings

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from skl2onnx import to_onnx
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_score, recall_score

import lookback
from lookback.errors import InputError
from tests.support.common import run_checks, write_system_file
from tests.support.native_models import FEATURES, compute_latent_scores, make_rows, save_model, train_model
from tests.support.service import invoke_command
from tests.support.shapley import compute_shapley_values

ORDER = ["declined", "referred", "approved"]
CLASSES = np.array(sorted(ORDER))  # by output
SYSTEM = f"""
name = "loans"
[log]
id = "id"
[decision]
field = "result"
order = {ORDER}
labels = {{ referred = "Sent to an underwriter" }}
[outcome]
field = "review"
favourable = ["approved"]
unfavourable = ["declined", "referred"]
[protected]
sex = {{}}
{FEATURES}
"""
NUMBERS = ["net income", "balance"]
ONNX_ESTIMATORS = {
    "forest": lambda: RandomForestClassifier(4, max_depth=4, random_state=0),  # four trees give ties
    "boosting": lambda: GradientBoostingClassifier(n_estimators=5, learning_rate=0.5, random_state=0),
    "logistic": LogisticRegression,
}
KINDS = pytest.mark.parametrize("kind", ["xgboost", "lightgbm", *ONNX_ESTIMATORS])


def draw_classes(rows, seed):
    return np.array(ORDER)[np.digitize(compute_latent_scores(rows, seed), [-1, 0.7])]


class Lender:
    """A trained model, its system file and its log."""

    def __init__(self, directory, kind, size=600, extra_tables="", classes=CLASSES):
        self._is_onnx = kind in ONNX_ESTIMATORS
        training, rows = make_rows(), make_rows(size, seed=1)
        if self._is_onnx:
            training, rows = (frame.fillna(dict.fromkeys(NUMBERS, 0)) for frame in (training, rows))
            self._estimator = ONNX_ESTIMATORS[kind]().fit(self._encode_rows(training), draw_classes(training, 0))
            with warnings.catch_warnings(action="ignore"):
                proto = to_onnx(self._estimator, self._encode_rows(training)[:1])
            (directory / "model.onnx").write_bytes(proto.SerializeToString())
            model_table = f'file = "model.onnx"\nfeatures = {NUMBERS}'
        else:
            self._estimator = train_model(kind, training, np.searchsorted(CLASSES, draw_classes(training, 0)))
            model_table = f'file = "{save_model(directory, self._estimator).name}"\n'
            model_table += "" if classes is None else f"classes = {list(map(str, classes))}"
        self.system = write_system_file(directory, f"{SYSTEM}{extra_tables}\n[models.v1]\n{model_table}\n")
        self.features = rows[NUMBERS] if self._is_onnx else rows
        self.log = rows.assign(
            id=np.arange(size),
            result=self.predict_classes(self.features),
            review=draw_classes(rows, 1),
            sex=np.resize(["female", "male"], size),
        )

    def _encode_rows(self, rows):
        return rows[NUMBERS].to_numpy(np.float32) if self._is_onnx else rows

    def predict_probabilities(self, rows):
        return pd.DataFrame(self._estimator.predict_proba(self._encode_rows(rows)).astype(float), columns=CLASSES)

    def predict_classes(self, rows):
        return self.predict_probabilities(rows).idxmax(axis=1).to_numpy()

    def measure_replay(self, log):
        return run_checks(["coverage"], self.system, log).find_measure(metric="replay_agreement")


@KINDS
def test_replay_compares_the_argmax_with_the_logged_class(tmp_path, kind):
    lender = Lender(tmp_path, kind)
    replay = lender.measure_replay(lender.log)
    assert (replay.count, replay.n, replay.detail.on, replay.detail.by_rounding) == (600, 600, "class", 0)


def test_replay_detects_a_change_between_unfavourable_classes(tmp_path):
    lender = Lender(tmp_path, "lightgbm")
    log = lender.log.assign(result=lender.log["result"].replace("referred", "declined"))
    replay = lender.measure_replay(log)
    assert replay.status == "fail"
    assert replay.count - replay.detail.by_rounding == (lender.log["result"] != "referred").sum()


def test_logged_score_tells_overrides_from_another_model(tmp_path):
    lender = Lender(tmp_path, "xgboost", extra_tables='[score]\nfield = "p"')
    log = lender.log.assign(p=lender.predict_probabilities(lender.features)["referred"].round(5))
    log.loc[:59, "result"] = "declined"
    replay = lender.measure_replay(log)
    assert (replay.count, replay.detail.on) == (600, "score")


def test_wrong_class_order_is_diagnosed(tmp_path):
    lender = Lender(tmp_path, "xgboost", classes=ORDER)
    assert 'classes = ["approved", "declined", "referred"]' in lender.measure_replay(lender.log).detail.hint


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        (None, "does not name their classes. Set classes"),
        (ORDER[:2], "one value for each of the model's 3 outputs"),
        (["declined", "referred", "aproved"], "'aproved' is not a value"),
        (["declined", "referred", "referred"], "a favourable and an unfavourable"),
    ],
)
def test_invalid_classes_raise(tmp_path, classes, message):
    lender = Lender(tmp_path, "lightgbm", classes=classes)
    with pytest.raises(InputError, match=message):
        lender.measure_replay(lender.log)


@KINDS
def test_shap_values_contrast_the_two_classes_exactly(tmp_path, kind):
    lender = Lender(tmp_path, kind, size=40)
    explainer = lookback.Explainer(lender.system, log=lender.log)
    for index in lender.log.drop_duplicates("result").index:
        explanation = explainer.explain(lender.features.loc[index], recourse=False)
        rival = lender.predict_probabilities(lender.features).loc[index, ORDER[:2]].idxmax()

        def predict_contrast(rows, rival=rival):
            probabilities = lender.predict_probabilities(rows)
            approved, other = probabilities["approved"].to_numpy(), probabilities[rival].to_numpy()
            return (1 + approved - other) / 2 if kind == "forest" else np.log(approved / other)

        expected = compute_shapley_values(predict_contrast, lender.features, lender.features.loc[index])
        assert (explanation.classes.predicted, explanation.classes.unfavourable) == (lender.log["result"][index], rival)
        assert explanation.exact
        assert {item.feature: item.shap for item in explanation.contributions} == approx(expected, abs=1e-4)
        assert explanation.base == approx(predict_contrast(lender.features).mean(), abs=1e-4)


@pytest.mark.parametrize("kind", ["lightgbm", "logistic"])
def test_plans_reach_each_better_class(tmp_path, kind):
    lender = Lender(tmp_path, kind)
    explainer, reached_classes = lookback.Explainer(lender.system, log=lender.log), set()
    for index in lender.log.dropna().query("result == 'declined'").index[:4]:
        explanation = explainer.explain(lender.features.loc[index])
        for plans, expected in ((explanation.plans, "approved"), (explanation.classes.intermediate_plans, "referred")):
            for plan in plans:
                row = lender.features.loc[[index]].assign(**{change.feature: change.after for change in plan.changes})
                assert lender.predict_classes(row)[0] == plan.predicted_class == expected
                reached_classes.add(expected)
    assert reached_classes == {"approved", "referred"}


def test_explain_command_names_the_classes_by_their_labels(tmp_path):
    lender = Lender(tmp_path, "logistic")
    lender.log.to_csv(log_path := tmp_path / "log.csv", index=False)
    record_id = lender.log.query("result == 'declined'")["id"].iloc[0]
    text = invoke_command("explain", lender.system, record_id, "--log", log_path)
    assert "result is “declined”" in text
    assert "(result “approved”)" in text
    assert "(result “Sent to an underwriter”)" in text


@pytest.mark.parametrize("has_separate_outcomes", [False, True])
def test_class_recall_and_precision_equal_scikit_learn(tmp_path, has_separate_outcomes):
    lender = Lender(tmp_path, "lightgbm")
    log = lender.log.copy()
    log.loc[:59, "result"] = "referred"
    records, outcomes = (log.drop(columns="review"), log[["id", "review"]]) if has_separate_outcomes else (log, None)
    result = run_checks(["performance"], lender.system, records, outcomes=outcomes)
    women = log[log["sex"] == "female"]
    for metric, compute_score, model, group, rows in (
        ("class_recall", recall_score, None, None, log),
        ("class_precision", precision_score, None, None, log),
        ("class_recall", recall_score, "v1", None, lender.log),
        ("class_recall", recall_score, None, {"sex": "female"}, women),
    ):
        values = [result.find_measure(metric=metric, model=model, group=group, scenario=name).value for name in ORDER]
        assert values == approx(compute_score(rows["review"], rows["result"], labels=ORDER, average=None))


def test_recall_of_a_group_with_a_small_class_is_withheld(tmp_path):
    lender = Lender(tmp_path, "lightgbm")
    log = lender.log.drop(lender.log.query("sex == 'female' and result == 'referred'").index[3:])
    measures = run_checks(["performance"], lender.system, log).measures
    assert {m.withheld for m in measures if m.metric == "class_recall" and m.group} == {True}


def test_tie_between_classes_goes_to_the_first_output_as_in_scikit_learn(tmp_path):
    lender = Lender(tmp_path, "forest")
    forest = RandomForestClassifier(2, random_state=0)  # the leaves are pure, so two trees that disagree tie
    inputs = lender.features.to_numpy("float32")
    forest.fit(inputs, lender.log["review"].to_numpy(str))
    with warnings.catch_warnings(action="ignore"):
        (tmp_path / "model.onnx").write_bytes(to_onnx(forest, inputs[:1]).SerializeToString())
    row_index = np.flatnonzero((forest.predict_proba(inputs) == [0.5, 0.5, 0]).all(axis=1))[0]
    explanation = lookback.explain(lender.system, lender.features.iloc[row_index], log=lender.log, recourse=False)
    assert (forest.predict(inputs)[row_index], explanation.favourable) == ("approved", True)
