"""The `[alternatives]` table of the system file."""

from pydantic import Field

from lookback.config.values import ConfigTable


class Alternatives(ConfigTable):
    tolerance: float = Field(0.01, ge=0, lt=1)
    """The largest loss of accuracy, as a proportion."""
    min_agreement: float = Field(0.95, gt=0, le=1)
    """The lowest agreement with the model in use, where outcomes give no accuracy."""
