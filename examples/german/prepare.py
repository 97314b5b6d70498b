"""Write rf.onnx, lr.onnx, dt.onnx, training.csv and decisions.csv from the publisher's german.data."""

import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

features = tomllib.loads(Path(__file__).with_name("german.toml").read_text())["features"]
dtypes = {name: object if spec["type"] == "category" else np.float32 for name, spec in features.items()}

applicants = pd.read_csv(sys.argv[1], sep=" ", names=[*features, "risk"]).rename_axis("row")
is_good_risk = (applicants.pop("risk") == 1).astype(int)
training, holdout = train_test_split(applicants, test_size=0.3, stratify=is_good_risk, random_state=42)


def train_and_export_model(name, *steps):
    transformers = [
        (OrdinalEncoder() if dtype is object else "passthrough", [column]) for column, dtype in dtypes.items()
    ]
    model = make_pipeline(make_column_transformer(*transformers), *steps).fit(training, is_good_risk[training.index])
    Path(f"{name}.onnx").write_bytes(to_onnx(model, training[:1].astype(dtypes)).SerializeToString())
    return model


forest = train_and_export_model("rf", RandomForestClassifier(100, random_state=42))
train_and_export_model("lr", StandardScaler(), LogisticRegression(max_iter=1000))
train_and_export_model("dt", DecisionTreeClassifier(max_depth=5, random_state=42))

risk = is_good_risk.map({0: "bad", 1: "good"})
scores = forest.predict_proba(holdout)[:, 1]
training.assign(risk=risk).sort_index().to_csv("training.csv")
decisions = holdout.assign(p_good=scores.round(7), result=np.where(scores > 0.5, "approved", "declined"), risk=risk)
decisions.sort_index().to_csv("decisions.csv")
