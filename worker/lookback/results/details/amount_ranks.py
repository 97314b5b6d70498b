"""The detail types of the rank-based comparisons of amounts."""

from typing import Literal

from lookback.results.details.base import Detail


class AmountRankDetail(Detail, kw_only=True):
    """What both comparisons have."""

    adjusted: str | None = None  # a sentence on the gap in means among similar subjects


class RankGapDetail(AmountRankDetail):
    """The medians of both groups, each smoothed over at least ten subjects and rounded."""

    median: float
    reference_median: float


class TailRatioDetail(AmountRankDetail):
    """The proportions of decisions in the harmful tail of all amounts."""

    tail: Literal["highest", "lowest"]
    overall_rate: float
    rate: float
    reference_rate: float
    is_reference_floored: bool  # `reference_rate` is a floor, and the observed rate is lower


DETAIL_TYPES: dict[str, type[Detail]] = {"amount_rank_gap": RankGapDetail, "harmful_tail_ratio": TailRatioDetail}
