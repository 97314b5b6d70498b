"""The `[report]` table of the system file."""

from datetime import date
from pathlib import PurePath
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from lookback.config.values import ConfigTable, OneOrMany, SingleLineText

LOGO_MEDIA_TYPES = {".png": "image/png", ".jpg": "image/jpeg", ".jpeg": "image/jpeg", ".svg": "image/svg+xml"}


class Attestation(ConfigTable):
    """A named person's declaration that `controls` are implemented, for controls that a log cannot verify."""

    framework: SingleLineText
    """The catalogue, as listed in `frameworks`."""
    controls: OneOrMany[SingleLineText] = Field(min_length=1)
    """The controls' ids, as the report prints them."""
    by: SingleLineText = Field(min_length=1)
    """The person who attests."""
    on: date
    """The first day on which the attestation holds."""
    until: date
    """The last day on which it holds."""
    document: SingleLineText = Field(min_length=1)
    """The document that supports it."""

    @model_validator(mode="after")
    def _validate_date_order(self) -> Self:
        if self.until < self.on:
            raise ValueError(f"until ({self.until}) is before on ({self.on}).")
        return self


class Report(ConfigTable):
    organisation: SingleLineText | None = None
    """The organisation's name, which the report prints."""
    logo: str | None = None
    """A PNG, JPEG or SVG file."""
    paper: Literal["A4", "Letter"] = "A4"
    """The paper size."""
    role: Literal["provider", "deployer"] | None = None
    """The organisation's role under the EU AI Act and Colorado's law. Default: both."""
    attestations: list[Attestation] = []
    """Declarations for the controls that a log cannot verify."""

    @field_validator("logo")
    @classmethod
    def _validate_logo_extension(cls, name: str | None) -> str | None:
        if name is not None and PurePath(name).suffix.lower() not in LOGO_MEDIA_TYPES:
            raise ValueError(f"{name!r} is not a PNG, JPEG or SVG file.")
        return name
