"""The detail types of versions measures."""

from lookback.results.details.base import Detail


class OutputChangeDetail(Detail):
    """The baseline's mean output, and the mean absolute change."""

    before: float | None
    absolute: float | None


DETAIL_TYPES: dict[str, type[Detail]] = {
    "mean_output_change": OutputChangeDetail,
}
