"""The details of comparisons between people who are alike in the `explained_by` factors."""

from typing import Literal

from msgspec import Struct

from lookback.formatting import format_list
from lookback.results.details.base import Detail

_MAX_NAMED_FACTORS = 3


def format_factor_phrase(labels: list[str]) -> str:
    """Return the factors as a phrase for a finding's sentence, which has room to name only a few."""
    return format_list(labels) if len(labels) <= _MAX_NAMED_FACTORS else f"the {len(labels)} declared factors"


class RegressionTerm(Struct, omit_defaults=True):
    """One coefficient. A categorical factor's are relative to its `baseline` category."""

    kind: Literal["group", "number", "category", "other_categories", "null"]
    coefficient: float
    standard_error: float
    p: float | None
    factor: str | None = None
    category: str | None = None
    baseline: str | None = None


class Regression(Struct, omit_defaults=True):
    """A logit of the favourable decision, or an OLS regression of an amount. The group is the first term."""

    method: Literal["logit", "firth", "ols"]
    n: int
    terms: list[RegressionTerm]
    group_marginal_effect: float  # the mean effect of membership on the prediction, over the group's records
    overall_marginal_effect: float  # the same over the records of both groups
    disagrees: bool  # whether its gap is far from the evaluated one, which shows that the linear form does not fit
    log_likelihood: float | None = None
    r_squared: float | None = None


class Adjustment(Struct, omit_defaults=True):
    """How a gap was adjusted."""

    method: Literal["strata", "cross_fitted"]
    factor_labels: list[str]
    # The proportion of the group with comparable records. Null if 1 to 9 subjects have none, who could be inferred.
    overlap: float | None
    sample_size: int | None = None  # the records of both groups, if they are a sample
    regression: Regression | None = None

    @property
    def factor_phrase(self) -> str:
        return format_factor_phrase(self.factor_labels)


class AdjustedRateDetail(Detail):
    """The two groups' raw favourable rates, and their difference among people who are alike."""

    within: list[str]
    adjustment: Adjustment
    difference: float
    group_rate: float
    reference_rate: float
    shortfall: int  # additional favourable decisions that the group would have without `difference`


class StratificationDetail(Detail):
    """The factors of an adjusted odds ratio, and its estimator."""

    within: list[str]
    method: Literal["mantel_haenszel", "logit", "firth"] = "mantel_haenszel"


class AdjustedMeanDetail(Detail):
    """The group's mean minus the reference group's among people who are alike, in the field's own unit."""

    difference: float | None
    kind: Literal["amount", "score"]
    within: list[str]
    adjustment: Adjustment | None = None  # absent from results of release 0.1.0, as is `raw_difference`
    raw_difference: float | None = None


DETAIL_TYPES: dict[str, type[Detail]] = {
    "standardised_odds_ratio": AdjustedRateDetail,
    "adjusted_rate_difference": AdjustedRateDetail,
    "adjusted_odds_ratio": StratificationDetail,
    "adjusted_mean_difference": AdjustedMeanDetail,
}
