"""Relates the features that can be reasons for a decision to protected attributes and to logged reasons."""

from lookback.analysis.context import AuditContext
from lookback.analysis.features.links import get_attribute_features, get_feature_links
from lookback.config import System
from lookback.config.values import normalize_category


def get_protected_features(context: AuditContext) -> dict[str, list[str]]:
    """Return, for each protected attribute, the features that hold, encode or determine it."""
    links = get_feature_links(context)
    return {attribute: links.add_ancestors(names) for attribute, names in get_attribute_features(context).items()}


def map_logged_reasons(system: System) -> dict[str, str]:
    """Return the feature of each normalized logged reason, which is a code, a feature's name or its label."""
    aliases = [(alias, name) for name in system.features for alias in (system.get_feature_label(name), name)]
    return {normalize_category(reason): name for reason, name in [*aliases, *system.log.reason_codes.items()]}
