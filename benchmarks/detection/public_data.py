"""Healthy systems on random splits of real applicants."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from benchmarks.detection.sampling import DECISION, OUTCOME, draw_outcomes, format_features, to_results
from benchmarks.detection.scenario import Dataset
from tests.support.common import PUBLIC_DATA

ADULT_COLUMNS = (
    "age workclass weight education years marital occupation relationship race sex gain loss hours country pay"
)


def _add_scores(features, good_mask):
    inputs = pd.get_dummies(features, dtype=float)
    inputs = (inputs - inputs.mean()) / inputs.std()
    return features.assign(p_good=LogisticRegression().fit(inputs, good_mask).predict_proba(inputs)[:, 1].round(6))


@cache
def _load_adult():
    options = {"names": ADULT_COLUMNS.split(), "skipinitialspace": True, "comment": "|"}
    paths = (PUBLIC_DATA / "adult" / name for name in ("adult.data", "adult.test"))
    rows = pd.concat((pd.read_csv(path, **options) for path in paths), ignore_index=True)
    features = rows[["workclass", "years", "occupation", "gain", "loss", "hours", "country"]]
    return _add_scores(features, rows["pay"].str.startswith(">50K")), rows[["sex", "race"]]


@cache
def _load_german():
    paths = (PUBLIC_DATA / "german" / name for name in ("training.csv", "decisions.csv"))
    rows = pd.concat(map(pd.read_csv, paths), ignore_index=True)
    protected = pd.DataFrame(
        {
            "sex": np.where(rows["personal_status_sex"] == "A92", "female", "male"),
            "age_group": np.where(rows["age"] < 25, "under_25", "25_and_over"),
        }
    )
    features = rows.loc[:, "status":"foreign_worker"].drop(columns=["personal_status_sex", "age"])
    return _add_scores(features.rename(columns={"status": "account"}), rows["risk"] == "good"), protected


def _draw_split(rng, size, applicants, protected):
    """Return `size` random applicants as the log and others as the reference.

    The real data has group gaps, and a fitted model is not exactly calibrated. So the protected attributes are
    permuted across applicants and the outcomes are drawn from the scores.
    """
    rows = applicants.join(protected.iloc[rng.permutation(len(protected))].reset_index(drop=True))
    rows = rows.assign(result=to_results(rows["p_good"] > 0.5), status=draw_outcomes(rng, 1 - rows["p_good"]))
    rows = rows.iloc[rng.permutation(len(rows))]
    numeric_columns = set(applicants.select_dtypes("number"))
    types = {name: "integer" if name in numeric_columns else "category" for name in applicants.columns.drop("p_good")}
    tables = f'{DECISION}[score]\nfield = "p_good"\nfavourable = "> 0.5"\n{OUTCOME}{format_features(**types)}'
    tables += "[protected]\n" + "".join(f"{name} = {{}}\n" for name in protected)
    return Dataset(tables, rows[:size], reference=rows[size : size + max(size, 3000)])


def generate_adult_random_split(rng, size):
    dataset = _draw_split(rng, size, *_load_adult())
    # The census top-coded capital gains as 99999. Undeclared, that code is a true finding.
    return replace(dataset, tables=dataset.tables.replace("gain = {", "gain = { missing = [99999],"))


def generate_german_credit_random_split(rng, size):
    return _draw_split(rng, size, *_load_german())
