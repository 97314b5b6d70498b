"""Write lr.onnx, training.csv and decisions.csv from the publisher's insurance.csv."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

NUMERIC_FEATURES, CATEGORICAL_FEATURES = ["age", "bmi", "children"], ["sex", "smoker", "region"]

policyholders = pd.read_csv(sys.argv[1]).rename_axis("row")
charges = policyholders.pop("charges")
is_high_cost = (charges > charges.median()).astype(int)
training, holdout = train_test_split(policyholders, test_size=0.2, stratify=is_high_cost, random_state=42)

encoder = make_column_transformer(
    (StandardScaler(), NUMERIC_FEATURES), (OneHotEncoder(drop="first"), CATEGORICAL_FEATURES)
)
model = make_pipeline(encoder, LogisticRegression(max_iter=1000)).fit(training, is_high_cost[training.index])
sample_input = training[:1].astype(
    dict.fromkeys(NUMERIC_FEATURES, np.float32) | dict.fromkeys(CATEGORICAL_FEATURES, object)
)
Path("lr.onnx").write_bytes(to_onnx(model, sample_input).SerializeToString())

actual = is_high_cost.map({0: "low", 1: "high"})
scores = model.predict_proba(holdout)[:, 1]
training.assign(actual=actual).sort_index().to_csv("training.csv")
decisions = holdout.assign(p_high=scores.round(7), tier=np.where(scores > 0.5, "high", "low"), actual=actual)
decisions.sort_index().to_csv("decisions.csv")
