"""The identity of a finding across reports. None of it depends on sentences or labels."""

import hashlib
import json
from collections.abc import Iterable, Mapping

from lookback.evaluation.findings.trends import get_primary_causes
from lookback.results import Finding

_ID_LENGTH = 12  # hexadecimal digits


def compute_finding_id(system_name: str, where: Mapping[str, str], entry: Finding) -> str:
    """Return the id of the finding. It is a hash, so that a report can print it before the row exists."""
    identity = json.dumps([system_name, where, entry.key], sort_keys=True)
    return hashlib.sha256(identity.encode()).hexdigest()[:_ID_LENGTH]


def collect_subjects(entries: Iterable[Finding]) -> set[str]:
    """Return a string for each group or feature that `entries` are about."""
    return {
        json.dumps([cause.group, cause.feature], sort_keys=True)
        for entry in entries
        for cause in get_primary_causes(entry)
    }
