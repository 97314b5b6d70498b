"""Whole-period parameters, statistics and samples that checks share. Each is computed on first use."""

from lookback.analysis.context import AuditContext, Shard, cache_per_audit, statistic
from lookback.analysis.output import CheckOutput, RawCase, RawMeasure, RawSeries

__all__ = [
    "AuditContext",
    "CheckOutput",
    "RawCase",
    "RawMeasure",
    "RawSeries",
    "Shard",
    "cache_per_audit",
    "statistic",
]
