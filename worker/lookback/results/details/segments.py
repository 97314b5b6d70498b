"""The detail types of the measures that compare process events between groups."""

from lookback.results.details.base import Detail


class ProcessRatioDetail(Detail):
    """The reference group's side of a comparison of overrides, withdrawals or unusable records."""

    reference_count: int
    reference_n: int
    affected: int  # decisions that would have gone better for the group at the reference group's rate
    weighted_rates: tuple[float, float] | None = None  # of the group and the reference, if the counts are rounded


DETAIL_TYPES: dict[str, type[Detail]] = {
    "adverse_override_ratio": ProcessRatioDetail,
    "favourable_override_ratio": ProcessRatioDetail,
    "withdrawal_ratio": ProcessRatioDetail,
    "unusable_record_ratio": ProcessRatioDetail,
    "completion_ratio": ProcessRatioDetail,
}
