"""Reports undeclared special codes, and the links between features with the proportion of decisions that obey each."""

from lookback.analysis import AuditContext, CheckOutput, RawMeasure
from lookback.analysis.features.links import list_link_agreements
from lookback.analysis.proportions import build_exact_fields
from lookback.explainability.links import OneHotSet
from lookback.results.details.coverage import LinkDetail, UndeclaredCodeDetail, UndeclaredFieldCodes
from lookback.stats.rates import estimate_proportion

_MAX_LISTED_FIELDS = 5  # besides a measure's own


def measure_undeclared_codes(context: AuditContext) -> CheckOutput:
    """Yield one measure for each field. Each lists the other fields too, since together they form one finding."""
    system, fields = context.system, list(context.create_empty_shard().decisions.undeclared_codes.values())
    feature_by_key = {f"features.{name}.missing": name for name in system.features}
    listed = [UndeclaredFieldCodes(codes.key, [f"{value:.15g}" for value in codes.values]) for codes in fields]
    for codes, own in zip(fields, listed, strict=True):
        others = [other for other in listed[: _MAX_LISTED_FIELDS + 1] if other is not own]
        yield RawMeasure(
            "coverage",
            "undeclared_code_rate",
            feature=feature_by_key.get(codes.key, codes.field),
            detail=UndeclaredCodeDetail([own, *others[:_MAX_LISTED_FIELDS]], len(fields)),
            population="records",
            **build_exact_fields(codes.record_count, codes.searched_count),
        )


def measure_links(context: AuditContext) -> CheckOutput:
    if not (context.models or context.system.scenarios):
        return
    for link, consistent_count, row_count in list_link_agreements(context):
        detail = (
            LinkDetail(link.is_declared, members=link.members)
            if isinstance(link, OneHotSet)
            else LinkDetail(link.is_declared, expression=link.expression.text)
        )
        yield RawMeasure(
            "coverage",
            "link_agreement",
            feature=link.name,
            # A few rows could not pass, and a link that they all obey needs no verdict.
            descriptive=not link.is_declared or consistent_count == row_count,
            detail=detail,
            population="records",
            **estimate_proportion(consistent_count, row_count),
        )
