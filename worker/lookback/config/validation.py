"""The `[validation]` table of the system file, and the scaling of a score in points."""

from typing import Annotated, Literal

from pydantic import Field, FiniteFloat, field_validator

from lookback.config.values import ConfigTable

_PositiveNumber = Annotated[FiniteFloat, Field(gt=0)]


class Scaling(ConfigTable):
    """The odds of a favourable outcome that a score in points promises."""

    base_points: FiniteFloat
    """The score at which the odds are `base_odds`."""
    base_odds: _PositiveNumber
    """The favourable outcomes for each unfavourable one, at `base_points`."""
    points_to_double: _PositiveNumber
    """The points, in the favourable direction, that double the odds."""


class Validation(ConfigTable):
    enabled: bool = True
    """`false` omits the validation tables."""
    bands: list[FiniteFloat] = Field([], max_length=50)
    """The inner edges of the score bands. Default: the reference's deciles."""
    cohort: Literal["month", "quarter", "year"] | None = None
    """The length of a vintage. Default: by the length of the period."""
    earlier_periods: int = Field(3, ge=0, le=36)
    """The number of periods to read before the latest one whose outcomes are mature."""

    @field_validator("bands")
    @classmethod
    def _validate_band_order(cls, bands: list[float]) -> list[float]:
        if bands != sorted(set(bands)):
            raise ValueError(f"the edges must be strictly increasing, got {bands}.")
        return bands
