"""The detail types of explanation measures."""

from lookback.results.details.base import Detail


class ImportanceChangeDetail(Detail):
    """The feature's importance on the reference data."""

    reference: float | None


class DisparityDriverDetail(Detail):
    """The difference between the two groups' mean scores, summed over all features."""

    whole_gap: float | None


DETAIL_TYPES: dict[str, type[Detail]] = {
    "importance_change": ImportanceChangeDetail,
    "disparity_driver": DisparityDriverDetail,
}
