"""The detail types of stress measures."""

from lookback.results.details.base import Detail


class BorderlineBandDetail(Detail):
    """The bounds of the borderline band; null if they are suppressed or differ between scores."""

    band: list[float | None] | None


class BorderlineGapDetail(Detail):
    """The accuracy of all decisions."""

    overall: float | None


class ExpectedAccuracyDetail(Detail):
    """The observed accuracy of the borderline cases."""

    accuracy: float


class PerturbationDetail(Detail):
    """The same rate without perturbation; null if it is suppressed."""

    before: float | None


class SwapDetail(Detail):
    """The number of groups that were substituted for each subject's own."""

    groups_tried: int


DETAIL_TYPES: dict[str, type[Detail]] = {
    "borderline_share": BorderlineBandDetail,
    "borderline_gap": BorderlineGapDetail,
    "expected_borderline_accuracy": ExpectedAccuracyDetail,
    "stressed_favourable_rate": PerturbationDetail,
    "stressed_accuracy": PerturbationDetail,
    "swap_rate": SwapDetail,
}
