"""Application of a system's [policy] limits to the metric registry."""

from msgspec.structs import replace

from lookback.config import System
from lookback.errors import InputError, format_suggestion
from lookback.results.metrics import MetricRegistry, load_metric_registry


def build_metric_registry(system: System) -> MetricRegistry:
    """Return the registry with the limits of `system.policy`. Raise `InputError` if that names an unknown metric."""
    default_registry = load_metric_registry()
    known_metrics = {metric for _, metric in default_registry}
    for metric in system.policy:
        if metric not in known_metrics:
            raise InputError(f"policy: unknown metric {metric!r}.{format_suggestion(metric, known_metrics)}")
    return {
        (check, metric): replace(definition, limit=system.policy.get(metric, definition.limit))
        for (check, metric), definition in default_registry.items()
    }
