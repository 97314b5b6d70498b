"""Invariants of every audit, for any shape of system and log."""

import ast
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import astuple, replace

import lookback
from tests.support.audit_scenarios import (
    DATA_QUALITY_METRICS,
    DECISION_TABLE,
    LOG_VARIANTS,
    MODEL_TABLES,
    OUTPUT_TABLES,
    format_score_table,
    make_two_month_log,
    write_scenario_system,
)
from tests.support.common import ROOT
from tests.support.onnx_models import build_linear_model, write_system

pytestmark = pytest.mark.usefixtures("single_split")

LOG_SIZES = [1, 5, 12, 40, 250]


def generate_parameters():
    """Yield every log variant at every size, with the rest of the system drawn at random."""
    rng = np.random.default_rng(0)
    for variant in LOG_VARIANTS:
        for size in LOG_SIZES:
            choices = (OUTPUT_TABLES, MODEL_TABLES, ["0d", "20d", "900d"])
            output, models, delay = (str(rng.choice(list(options))) for options in choices)
            yield size, variant, output, models, delay, bool(rng.integers(2))


def assert_no_small_remainder(result):
    """Assert that no total, less its published groups, leaves from one to nine decisions."""
    totals = {m.key: m.n for m in result.measures if m.group is None and m.value is not None and m.n}
    published_sizes = Counter()
    for m in result.measures:
        if len(m.group or ()) == 1 and m.value is not None and (key := replace(m, group=None).key) in totals:
            published_sizes[key, *m.group] += m.n
    assert not [key for (key, _), size in published_sizes.items() if 0 < totals[key] - size < 10]


def assert_invariants(result):
    assert_no_small_remainder(result)
    assert not result.manifest.crashed
    keys = [measure.key for measure in result.measures]
    assert len(keys) == len(set(keys))
    assert b"Secret" not in result.to_json()
    for m in result.measures:
        numbers = (m.value, m.low, m.high, m.count or None, m.p, m.gap and m.gap.value)
        if m.withheld or (m.n is not None and m.n < 10 and m.metric not in DATA_QUALITY_METRICS):
            assert set(numbers) == {None}, m
            assert not any(isinstance(value, float) for value in astuple(m.detail)), m
            assert not getattr(m.detail, "band", None), m  # a band around the median discloses one score
        if m.status == "pass":
            assert m.usable is None or m.usable >= 0.9, m
        if m.value is not None and None not in (m.low, m.high):
            assert m.low - 1e-9 <= m.value <= m.high + 1e-9, m


@pytest.mark.parametrize(("size", "variant", "output", "models", "delay", "strict"), list(generate_parameters()))
def test_invariants_hold_for_any_log_in_any_order(tmp_path, size, variant, output, models, delay, strict):
    system = write_scenario_system(tmp_path, output, models, delay, strict)
    log = LOG_VARIANTS[variant](make_two_month_log(size, output))
    result = lookback.audit(system, log, period="2026-11")
    assert_invariants(result)
    if size < 10:
        assert not result.cases
        assert not [series for series in result.series if series.check in ("fairness", "drift", "explanation")]
    if size < LOG_SIZES[-1]:  # test_sharding.py shuffles the larger logs
        shuffled = lookback.audit(system, log.sample(frac=1, random_state=1), period="2026-11")
        assert (shuffled.measures, shuffled.series) == (result.measures, result.series)


def test_single_group_with_constant_decision_has_a_rate(tmp_path):
    system = write_system(tmp_path, f'name = "constant"\n{DECISION_TABLE}[protected]\nsex = {{}}\n')
    result = lookback.audit(system, pd.DataFrame({"result": ["yes"] * 40, "sex": "female"}))
    assert_invariants(result)
    assert result.find_measure(metric="favourable_rate", group={"sex": "female"}).value == 1


def test_invariants_hold_with_two_hundred_features(tmp_path):
    rng = np.random.default_rng(0)
    inputs, weights = pd.DataFrame(rng.normal(size=(300, 200))).add_prefix("x"), rng.normal(size=200) / 10
    log = inputs.assign(
        p=1 / (1 + np.exp(-inputs @ weights)), sex=["f", "m"] * 150, at=["2026-10-10"] * 100 + ["2026-11-10"] * 200
    )
    features = "".join(f'{name} = {{ type = "number", error = 0.05 }}\n' for name in inputs)
    text = (
        f'name = "wide"\nlog.time = "at"\n{format_score_table("> 0.5")}[protected]\nsex = {{}}\n[features]\n{features}'
    )
    system = write_system(tmp_path, text + '[models.v1]\nfile = "v1.onnx"', v1=build_linear_model(weights))
    result = lookback.audit(system, log, period="2026-11")
    assert_invariants(result)
    assert len(result.select(metric="importance")) == len(result.select(metric="ks")) == 200
    assert not result.select(check="drift", status="fail")


def test_no_check_reads_the_shards_or_suppresses_a_measure():
    paths = list((ROOT / "worker" / "lookback" / "checks").rglob("*.py"))
    assert paths
    for path in paths:
        nodes = list(ast.walk(ast.parse(path.read_text())))
        names = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        names |= {node.arg for node in nodes if isinstance(node, ast.keyword)}
        assert not names & {"shards", "withheld"}, path
