"""Tests of applying [policy] limits to the metric registry."""

import pytest

from lookback.errors import InputError
from lookback.evaluation.policy import build_metric_registry
from lookback.results.metrics import load_metric_registry
from tests.support.reports import make_bundle


def test_policy_overrides_only_the_named_limits():
    system = make_bundle(tables="[policy]\nimpact_ratio = 0.9\naccuracy = 0.7").system
    defaults = load_metric_registry()
    changed_limits = {
        key: definition.limit
        for key, definition in build_metric_registry(system).items()
        if definition != defaults[key]
    }
    assert changed_limits == {("fairness", "impact_ratio"): 0.9, ("performance", "accuracy"): 0.7}


def test_unknown_policy_metric_is_rejected_with_a_suggestion():
    system = make_bundle(tables="[policy]\nimpact_rato = 0.9").system
    with pytest.raises(InputError, match=r"unknown metric 'impact_rato'\. Did you mean 'impact_ratio'"):
        build_metric_registry(system)
