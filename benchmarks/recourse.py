"""Compares the counterfactual search with DiCE's random method on Adult and German credit.

Both get the same ONNX file, cases and constraints. Times are CPU time. A counterfactual counts only if this script
verifies that it is favourable and satisfies the constraints.
"""

import argparse
import contextlib
import io
import json
import tempfile
import warnings
from pathlib import Path

import dice_ml
import numpy as np
import pandas as pd
from raiutils.exceptions import UserConfigValidationException
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.explanations import measure_cpu_time
from benchmarks.workload import create_plain_session
from lookback.analysis.explanations.explainers import build_explainer
from lookback.config import Bundle
from lookback.services.audits.file_audit import load_audit_context
from tests.support.common import get_public_data

MODELS = {
    "linear": lambda: LogisticRegression(max_iter=1000),
    "forest": lambda: RandomForestClassifier(100, min_samples_leaf=3, max_depth=14, random_state=0),
    "boosted": lambda: GradientBoostingClassifier(n_estimators=100, random_state=0),
}


def load_adult():
    """Return the features, the favourable labels and the constraints, each (direction, low, high) or a list."""
    names = "age workclass weight education years marital occupation relationship race sex gain loss hours country pay"
    rows = pd.read_csv(get_public_data("adult") / "adult.data", names=names.split(), skipinitialspace=True)[:10_000]
    constraints = {"years": ("up", 1, 16), "hours": ("any", 10, 70), "gain": ("up", 0, 20_000)}
    constraints |= {
        name: sorted(set(rows[name][rows[name].map(rows[name].value_counts()) >= 50]) - {"?"})
        for name in ("workclass", "occupation")
    }
    return rows.drop(columns=["weight", "education", "country", "pay"]), rows["pay"] == ">50K", constraints


def load_german():
    rows = pd.concat([pd.read_csv(get_public_data("german") / name) for name in ("training.csv", "decisions.csv")])
    constraints = {
        "duration": ("any", 4, 72),
        "credit_amount": ("down", 250, 18_500),
        "installment_rate": ("down", 1, 4),
    }
    constraints |= {"savings": ["A62", "A63", "A64"], "other_debtors": ["A102", "A103"]}
    return rows.loc[:, "status":"foreign_worker"].reset_index(drop=True), rows["risk"].to_numpy() == "good", constraints


class Problem:
    def __init__(self, features, labels, constraints, estimator):
        self.numeric_features = list(features.select_dtypes("number"))
        categorical_features = [name for name in features if name not in self.numeric_features]
        features = features.astype(
            dict.fromkeys(self.numeric_features, float) | dict.fromkeys(categorical_features, object)
        )
        split = len(features) * 7 // 10
        self.training, self.test, self.constraints = features[:split], features[split:], constraints
        encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        model = make_pipeline(
            make_column_transformer((StandardScaler(), self.numeric_features), (encoder, categorical_features)),
            estimator,
        )
        self.labels = np.asarray(labels[:split], int)
        inputs = self.training.astype(dict.fromkeys(self.numeric_features, np.float32))
        self.onnx = to_onnx(model.fit(inputs, self.labels), inputs[:1]).SerializeToString()
        self.session = create_plain_session(self.onnx)

    def predict_proba(self, rows):
        feeds = {
            n: rows[n].to_numpy(np.float32 if n in self.numeric_features else object)[:, None] for n in self.training
        }
        return self.session.run(None, feeds)[1]

    def get_allowed_ranges(self, case):
        """Return the allowed range or categories of each actionable feature of `case`."""
        ranges = {}
        for name, constraint in self.constraints.items():
            if isinstance(constraint, list):
                ranges[name] = sorted({*constraint, case[name]})
            else:
                direction, low, high = constraint
                low, high = (
                    max(low, case[name]) if direction == "up" else low,
                    min(high, case[name]) if direction == "down" else high,
                )
                ranges |= {name: [low, high]} if low < high else {}
        return ranges

    def compute_distance(self, case, counterfactual):
        """Return the cost of `counterfactual`, or NaN if it is unfavourable or violates a constraint."""
        if counterfactual is None or self.predict_proba(counterfactual.to_frame().T)[0, 1] <= 0.5:
            return np.nan
        total, ranges = 0, self.get_allowed_ranges(case)
        for name in case.index[case != counterfactual[case.index]]:
            is_numeric = name in self.numeric_features
            if name not in ranges or not (
                ranges[name][0] <= counterfactual[name] <= ranges[name][1]
                if is_numeric
                else counterfactual[name] in ranges[name]
            ):
                return np.nan
            total += abs(counterfactual[name] - case[name]) / self.training[name].std() if is_numeric else 1
        return total

    def search_with_lookback(self, cases, directory):
        (directory / "model.onnx").write_bytes(self.onnx)
        self.training.to_csv(directory / "training.csv", index=False)
        lines = ['name = "b"\nreference = "training.csv"\nscore = { field = "p", favourable = "> 0.5" }']
        lines += ['models.m.file = "model.onnx"']
        for name in self.training:
            lines.append(f'features.{name}.type = "{"integer" if name in self.numeric_features else "category"}"')
            if constraint := self.constraints.get(name):
                recourse = constraint if isinstance(constraint, list) else constraint[0]
                lines.append(f"features.{name}.recourse = {json.dumps(recourse)}")
                lines += [f"features.{name}.range = {list(constraint[1:])}"] if name in self.numeric_features else []
        (directory / "system.toml").write_text("\n".join(lines))
        context, _ = load_audit_context(Bundle.load(directory / "system.toml"), cases.assign(p=0), None, None, {}, None)
        explainer = build_explainer(context, "m")
        rows = explainer.scorer.to_matrix(cases.astype(dict.fromkeys(explainer.scorer.categories, "category")))
        counterfactuals, seconds = measure_cpu_time(
            lambda: explainer.counterfactual_search.find_cheapest(rows, explainer.scorer.score_rows(rows))
        )
        table = pd.DataFrame(explainer.scorer.to_columns(counterfactuals.rows)).astype(object)
        return [
            counterfactual if is_solved else None
            for (_, counterfactual), is_solved in zip(table.iterrows(), counterfactuals.found_mask, strict=True)
        ], seconds

    def search_with_dice(self, cases, sparsity):
        records = pd.concat([self.training.assign(good=self.labels), cases.assign(good=0)])
        data = dice_ml.Data(dataframe=records, continuous_features=self.numeric_features, outcome_name="good")
        dice = dice_ml.Dice(data, dice_ml.Model(model=self, backend="sklearn"), method="random")

        def find_counterfactual(index):
            ranges = self.get_allowed_ranges(cases.iloc[index])
            with contextlib.suppress(UserConfigValidationException):
                examples = dice.generate_counterfactuals(
                    cases[index : index + 1], total_CFs=1, desired_class=1, features_to_vary=list(ranges),
                    permitted_range=ranges, posthoc_sparsity_param=sparsity, random_seed=index,
                ).cf_examples_list[0]  # fmt: skip
                return examples.final_cfs_df_sparse.iloc[0]

        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            return measure_cpu_time(lambda: [find_counterfactual(index) for index in range(len(cases))])


def compare_with_dice(label, problem, cases, sparsity):
    with tempfile.TemporaryDirectory() as directory:
        lookback_results, lookback_seconds = problem.search_with_lookback(cases, Path(directory))
    dice_results, dice_seconds = problem.search_with_dice(cases, sparsity)
    distances = np.array(
        [
            [problem.compute_distance(cases.iloc[index], result) for index, result in enumerate(results)]
            for results in (lookback_results, dice_results)
        ]
    )
    solved_mask = np.isfinite(distances)
    lookback_count, dice_count = solved_mask.sum(axis=1)
    assert lookback_count == sum(result is not None for result in lookback_results), "a counterfactual is invalid"
    lookback_ms, dice_ms = (seconds / len(cases) * 1000 for seconds in (lookback_seconds, dice_seconds))
    lookback_median, dice_median = np.median(distances[:, solved_mask.all(axis=0)], axis=1)
    print(
        f"{label}{len(cases):6}{lookback_ms:8.2f}{dice_ms:8.0f}{dice_ms / lookback_ms:7.0f}x"
        f"{lookback_count:5}{dice_count:5}{lookback_median:7.2f}{dice_median:7.2f}{lookback_median / dice_median:7.2f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=50)
    parser.add_argument(
        "--sparsity", type=float, default=0, help="DiCE's posthoc_sparsity_param (its default of 0.1 is slower)"
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print("Each pair is Lookback, then DiCE. Distances are medians over the cases that both solved.")
    print(f"{'':16}{'cases':>6}{'ms per case':>16}{'faster':>8}{'found':>10}{'distance':>14}{'ratio':>7}")
    for data_name, load_data in (("adult", load_adult), ("german", load_german)):
        for kind, create_estimator in MODELS.items():
            problem = Problem(*load_data(), create_estimator())
            cases = problem.test[problem.predict_proba(problem.test)[:, 1] <= 0.5][: options.cases]
            compare_with_dice(f"{data_name:8}{kind:8}", problem, cases, options.sparsity)


if __name__ == "__main__":
    main()
