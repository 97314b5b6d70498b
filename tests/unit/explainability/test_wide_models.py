"""The work that SHAP values take for a linear model with many features."""

import numpy as np
import onnxruntime
import pandas as pd

from lookback.analysis.explanations.explainers import build_explainer
from tests.support.loans import build_context
from tests.support.onnx_models import MODEL, build_linear_model, write_system


def test_linear_model_with_2000_features_is_explained_in_one_pass(tmp_path, monkeypatch):
    rng, names = np.random.default_rng(0), [f"x{index}" for index in range(2000)]
    rows, weights = rng.normal(size=(100, len(names))), rng.normal(size=len(names)) / 50
    text = 'name = "wide"\nscore = { field = "p", favourable = "> 0.5" }\n[features]\n'
    text += "".join(f'{name} = {{ type = "number" }}\n' for name in names)
    system = write_system(tmp_path, text + MODEL, v1=build_linear_model(weights))
    explainer = build_explainer(build_context(system, pd.DataFrame(rows, columns=names).assign(p=0.5)), "v1")
    row_counts, run_session = [], onnxruntime.InferenceSession.run

    def count_rows(session, output_names, feeds):
        row_counts.append(len(feeds["input"]))
        return run_session(session, output_names, feeds)

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", count_rows)
    attributions = explainer.shap_explainer.compute_attributions(rows, explainer.scorer.score_rows(rows))
    assert attributions.is_exact
    np.testing.assert_allclose(attributions.values, weights * (rows - rows.mean(axis=0)), atol=1e-5)
    assert sum(row_counts) < 10 * len(rows)
