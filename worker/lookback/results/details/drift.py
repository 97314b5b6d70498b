"""The detail types of drift measures."""

from typing import Literal

from lookback.results.details.base import Detail

ShiftCause = Literal["ties", "rounding", "season", "trend", "recovery", "other shifts"]
ValueKind = Literal["blank", "filled", "code", "category", "other than", "above", "below"]


class DriftDetail(Detail):
    """The baseline of a drift measure."""

    against: str | None = None  # the name of the reference file or of the previous period
    one_a_person: bool = False  # whether one decision was sampled for each subject
    input: str | None = None  # for a shift in an output, the label of the feature that shifted most
    explained_by: ShiftCause | None = None  # if set, `Measure.gap` and `Measure.p` are of the unexplained part
    note: str | None = None  # that explanation, as a sentence


class DistributionShiftDetail(DriftDetail):
    """The location and size of a shift in a distribution. Each pair is [baseline, current]."""

    medians: list[float | None] | None = None
    bin: str | None = None  # the bin or category whose proportion changed most
    shares: list[float] | None = None  # the proportions of that bin
    chi_square: float | None = None  # PSI only
    cells: int | None = None  # PSI only: the number of categories after merging rare ones
    moved: float | None = None  # PSI only: the total variation distance


class RateChangeDetail(DriftDetail):
    """The current rate and the baseline rate."""

    now: float | None = None
    then: float | None = None


class ValueRateDetail(RateChangeDetail):
    """The set of values whose rate changed most. It is null if no set has enough records to be named."""

    kind: ValueKind | None = None
    value: str | None = None  # the code, the category or the threshold


class NewCategoryDetail(DriftDetail):
    """The proportion of unseen categories that is expected by chance, and the most frequent of them."""

    expected: float | None = None
    names: list[str] | None = None


class JointDriftDetail(DriftDetail):
    """The number of rows that were sampled from both sides together."""

    sample: int | None = None


class PairedChangeDetail(Detail):
    """A rate on the same records, before and after a simulated shift."""

    before: float
    after: float


DETAIL_TYPES: dict[str, type[Detail]] = {
    "ks": DistributionShiftDetail,
    "score_ks": DistributionShiftDetail,
    "amount_ks": DistributionShiftDetail,
    "psi": DistributionShiftDetail,
    "group_mix_psi": DistributionShiftDetail,
    "missing_rate_change": RateChangeDetail,
    "favourable_rate_change": RateChangeDetail,
    "missing_code_change": ValueRateDetail,
    "rare_value_ratio": ValueRateDetail,
    "score_tail_ratio": ValueRateDetail,
    "amount_tail_ratio": ValueRateDetail,
    "favourable_rate_ratio": ValueRateDetail,
    "new_category_rate": NewCategoryDetail,
    "joint_auc": JointDriftDetail,
    "accuracy_change": PairedChangeDetail,
    "simulated_rate_change": PairedChangeDetail,
}
