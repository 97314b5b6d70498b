"""The detail types of Local Law 144 measures."""

from lookback.results.details.base import Detail


class MedianScoreDetail(Detail):
    """The operator that compares a better score with the median."""

    operator: str


DETAIL_TYPES: dict[str, type[Detail]] = {
    "median_score": MedianScoreDetail,
}
