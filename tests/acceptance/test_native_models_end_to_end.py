"""XGBoost and LightGBM files in a stored run on a real Celery worker, which `verify` then recomputes."""

import lightgbm
import numpy as np
import pandas as pd
import xgboost

from lookback import audit
from lookback.local.workers import start_worker
from lookback.results import Result
from tests.support.common import write_system_file
from tests.support.service import invoke_command
from tests.support.workers import start_single_worker

SYSTEM = """\
name = "native"
log = { id = "id", time = "at", model_version = "version" }
score = { field = "p", favourable = "> 0.5" }
outcome = { field = "repaid", favourable = [1] }
protected = { sex = {} }
models = { v1 = { file = "model.ubj" }, v2 = { file = "model.txt" } }
samples = { explanation = 100, stress = 100, recourse = 10 }
validation = {}

[features]
income = { type = "number", error = 0.05, recourse = "up" }
purpose = { type = "category" }
"""


def test_stored_run_replays_both_formats_and_verifies(service, tmp_path):
    rng, size = np.random.default_rng(0), 600
    features = pd.DataFrame({"income": rng.normal(size=size), "purpose": pd.Categorical(rng.choice(["z", "a"], size))})
    labels = (features["income"] + (features["purpose"] == "a") + rng.logistic(size=size) > 0).astype(int)
    features.loc[::10, "income"] = np.nan
    first = xgboost.XGBClassifier(n_estimators=5, max_depth=2, enable_categorical=True, n_jobs=1).fit(features, labels)
    second = lightgbm.LGBMClassifier(n_estimators=10, num_leaves=4, verbose=-1, n_jobs=1).fit(features, labels)
    first.save_model(tmp_path / "model.ubj")
    second.booster_.save_model(tmp_path / "model.txt")
    log = features.assign(id=range(size), at="2025-01-15", repaid=labels, sex=rng.choice(["female", "male"], size))
    log["version"] = rng.choice(["v1", "v2"], size)
    log["p"] = np.where(log["version"] == "v1", *(model.predict_proba(features)[:, 1] for model in (first, second)))
    log.to_csv(tmp_path / "log.csv", index=False)
    system = write_system_file(tmp_path, SYSTEM)

    invoke_command("register", system)
    invoke_command("push", "native", tmp_path / "log.csv")
    with start_single_worker(tmp_path / "log"), start_worker("beat", stop_timeout=0):
        invoke_command("run", "native", "--period", "2025-01", "--out", tmp_path / "report")
    result = Result.from_json((tmp_path / "report" / "results.json").read_bytes())
    assert not result.manifest.crashed
    assert {m.model: m.value for m in result.select(metric="replay_agreement")} == {"v1": 1, "v2": 1}
    assert result.measures == audit(system, tmp_path / "log.csv", period="2025-01").measures
    assert "(native, 2025-01): verified\n" in invoke_command("verify", tmp_path / "report" / "report.pdf")
