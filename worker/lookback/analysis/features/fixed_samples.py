"""The searches that read a sample of a large period, whose size `[samples]` does not set."""

from lookback.analysis.context import AuditContext
from lookback.analysis.features import links
from lookback.records import reconciliation, repeated_profiles, undeclared_codes


def list_fixed_samples(context: AuditContext) -> dict[str, int]:
    """Return the sample size of each search that applies to the system, if the period has more records than that."""
    system = context.system
    searches = (
        ("links_between_features", links.SAMPLE_SIZE, system.features),
        ("special_codes_in_features", undeclared_codes.MAX_FEATURE_VALUES, system.features),
        ("special_codes_in_other_fields", undeclared_codes.MAX_OTHER_VALUES, True),
        ("repeated_profiles", repeated_profiles.SAMPLE_SIZE, system.features and not system.log.subject),
        ("repeated_ids", reconciliation.MAX_FITTED_VERSIONS, context.repeated.total),
    )
    record_count = context.counts.received + context.repeated.total
    return {name: size for name, size, is_applied in searches if is_applied and record_count > size}
