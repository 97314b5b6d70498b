"""An audit assembled from pandas, Fairlearn, Evidently, shap and DiCE. It has fewer checks and renders no report.

It is given the native LightGBM model, so shap can use `TreeExplainer`.
"""

import contextlib
import io
import warnings

import dice_ml
import fairlearn.metrics as fairlearn_metrics
import numpy as np
import pandas as pd
import shap
from raiutils.exceptions import UserConfigValidationException

from benchmarks import peers
from benchmarks.service import measure_seconds
from benchmarks.workload import AGE_BINS, PROTECTED

CASE_COUNT = 1000


class UsualToolchain:
    def __init__(self, workload, deployment):
        self.workload, self.deployment, self.directory = workload, deployment, deployment.directory
        self.features = [*workload.numeric_features, *workload.categories]
        self.reference = pd.read_parquet(self.directory / "reference.parquet")
        self.booster = workload.estimator.booster_

    def time_steps(self):
        """Run each step and return the wall-clock seconds by step name."""
        with warnings.catch_warnings(action="ignore"):
            return {
                "read_sql": measure_seconds(self.load_decisions),
                "MetricFrame": measure_seconds(self.compute_group_rates),
                "Evidently": self.time_drift_preset(),
                "shap": measure_seconds(self.compute_shap_values),
                "DiCE": measure_seconds(self.find_counterfactuals),
            }

    def load_decisions(self):
        with self.deployment.connect_database() as db:
            rows = pd.read_sql("SELECT convert_from(body, 'UTF8')::json AS record FROM records", db)
        categories = {name: pd.CategoricalDtype(values) for name, values in self.workload.categories.items()}
        self.log = pd.json_normalize(rows["record"].tolist()).astype(categories)

    def compute_group_rates(self):
        self.selection_rates = fairlearn_metrics.MetricFrame(
            metrics={
                "rate": fairlearn_metrics.selection_rate,
                "tpr": fairlearn_metrics.true_positive_rate,
                "fpr": fairlearn_metrics.false_positive_rate,
            },
            y_true=(self.log["risk"] == "good").astype(int),
            y_pred=(self.log["result"] == "approved").astype(int),
            sensitive_features=self.log[PROTECTED].assign(age=np.digitize(self.log["age"], AGE_BINS)),
        ).by_group["rate"]

    def time_drift_preset(self):
        paths = self.directory / "reference_features.parquet", self.directory / "current_features.parquet"
        for frame, path in zip((self.reference, self.log), paths, strict=True):
            frame[self.features].to_parquet(path)
        return peers.run_script("evidently", peers.PEERS_DIRECTORY / "evidently_drift.py", *paths, 1)["time"][0]

    def predict_proba(self, rows):
        probabilities = self.booster.predict(np.asarray(rows, np.float32))
        return np.column_stack([1 - probabilities, probabilities])

    def compute_shap_values(self):
        background, rows = self.workload.to_matrix(self.reference[:100]), self.workload.to_matrix(self.log[:CASE_COUNT])
        shap.TreeExplainer(self.booster, background)(rows)

    def find_counterfactuals(self):
        def to_frame(rows):
            return pd.DataFrame(self.workload.to_matrix(rows), columns=self.features, dtype=float)

        training_data = to_frame(self.reference).assign(good=self.reference["risk"].cat.codes)
        data = dice_ml.Data(dataframe=training_data, continuous_features=self.features, outcome_name="good")
        dice = dice_ml.Dice(data, dice_ml.Model(model=self, backend="sklearn"), method="random")
        cases = to_frame(self.log[self.log["result"] == "declined"][:CASE_COUNT])
        with (
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
            contextlib.suppress(UserConfigValidationException),
        ):
            # posthoc_sparsity_param=0 disables DiCE's sparsity step, which would add to its time.
            dice.generate_counterfactuals(
                cases, total_CFs=1, desired_class=1, features_to_vary=self.features[:4], posthoc_sparsity_param=0
            )
