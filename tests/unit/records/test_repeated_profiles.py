"""Subjects inferred from repeated profiles, in a log without log.subject."""

import numpy as np
import pandas as pd
import pytest

from tests.support.common import copy_example, run_checks, write_system_file
from tests.support.fairness import DECISION_SYSTEM, PROTECTED_TABLE


def run_audit(directory, log, tables=""):
    features = "".join(f'{name} = {{ type = "number" }}\n' for name in log.columns.difference(["g", "ok", "who"]))
    text = f"{DECISION_SYSTEM}{PROTECTED_TABLE}[features]\n{features}{tables}"
    return run_checks(["fairness", "coverage"], write_system_file(directory, text), log)


def make_people(rng, size, **features):
    return pd.DataFrame({"g": rng.choice(["a", "b"], size), "ok": rng.integers(0, 2, size), **features})


@pytest.mark.parametrize("seed", range(3))
def test_repeat_customers_get_the_intervals_of_a_declared_subject(tmp_path, seed):
    rng = np.random.default_rng(seed)
    features = {"income": rng.lognormal(10, 1, 80).round(), "age": rng.integers(18, 70, 80)}
    log = make_people(rng, 80, who=range(80), **features).loc[np.repeat(range(80), rng.geometric(1 / 20, 80))]
    inferred, declared = run_audit(tmp_path, log), run_audit(tmp_path, log, '[log]\nsubject = "who"\n')
    assert inferred.find_measure(metric="repeated_profile_rate").count == len(log) - 80
    assert not declared.select(metric="repeated_profile_rate")
    assert inferred.select(metric="impact_ratio") == declared.select(metric="impact_ratio")
    assert not inferred.findings


def draw_coarse_features(rng, size):
    return {f"x{index}": rng.poisson(0.4, size) for index in range(6)}


def draw_catalogue_features(rng, size):
    products = rng.integers(0, 600, size)
    return {name: rng.random(600)[products] for name in ("price", "term", "fee")}


def draw_features_with_default_values(rng, size):
    has_history = rng.random(size) < 0.7
    return {f"x{index}": rng.random(size) * has_history for index in range(5)}


@pytest.mark.parametrize("draw", [draw_coarse_features, draw_catalogue_features, draw_features_with_default_values])
def test_profiles_that_repeat_naturally_stay_independent(tmp_path, draw):
    rng = np.random.default_rng(0)
    log = make_people(rng, 3000, **draw(rng, 3000))
    assert log.drop(columns="ok").duplicated().mean() > 0.2
    assert not run_audit(tmp_path, log).select(metric="repeated_profile_rate")


def test_compas_profiles_stay_independent(tmp_path):
    result = run_checks(["coverage"], *copy_example("compas", tmp_path))
    assert result.counts.audited
    assert not result.select(metric="repeated_profile_rate")
