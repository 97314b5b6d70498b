"""Tests of the metric registry."""

from lookback.results.details import DETAIL_TYPE_BY_METRIC
from lookback.results.metrics import load_metric_registry


def test_metric_names_are_unique_across_checks():
    # [policy], topics and detail types all identify a metric by its name alone.
    metrics = [metric for _, metric in load_metric_registry()]
    assert len(metrics) == len(set(metrics))


def test_detail_types_belong_to_defined_metrics():
    assert DETAIL_TYPE_BY_METRIC.keys() <= {metric for _, metric in load_metric_registry()}
