"""The `[models]` and `[scenarios]` tables of the system file."""

import re
from datetime import date, timedelta
from typing import Any, Literal, Self
from urllib.parse import urlsplit

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt, model_validator

from lookback.config.values import (
    CategoryValue,
    CategoryValues,
    ConfigTable,
    Duration,
    FavourableCutoff,
    OneOrMany,
    normalize_category,
)
from lookback.settings import is_loopback

_KEYS_BY_SOURCE = {"file": {"inputs", "activation", "iterations", "classes"}, "url": {"batch", "timeout", "max_calls"}}


class Encoding(ConfigTable):
    """The preprocessing of one feature, for a model that was exported without it or takes another unit than the log."""

    center: float = 0
    """The model receives `(value - center) / scale`."""
    scale: float = Field(1, gt=0)
    """The divisor, such as 0.01 for a model that takes a proportion in percent."""
    one_hot: CategoryValues | None = Field(None, min_length=1)
    """The categories of the model's 0/1 columns, in order."""
    codes: CategoryValues | None = Field(None, min_length=1)
    """The categories that the model knows as 0, 1, 2 and so on."""

    def apply_scaling(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.asarray((values - self.center) / self.scale)

    @model_validator(mode="after")
    def _validate_categories(self) -> Self:
        if self.one_hot and self.codes:
            raise ValueError("one_hot and codes are mutually exclusive. Remove one of them.")
        values = self.one_hot or self.codes or []
        if len(set(map(normalize_category, values))) < len(values):
            raise ValueError(f"{'one_hot' if self.one_hot else 'codes'} must not contain duplicates, got {values}.")
        return self


class ModelSpec(ConfigTable):
    file: str | None = None
    """The ONNX, XGBoost or LightGBM file, or the points scorecard. Exactly one of `file` and `url` is required."""
    url: str | None = None
    """The MLflow or Open Inference Protocol endpoint."""
    output: str | None = None
    """The output that holds the score, or `"margin"` for a booster's raw score. Default: the probabilities."""
    score_class: CategoryValue | None = None
    """The class whose probability is the score. Default: the last class."""
    since: date | None = Field(None, alias="from")
    """The date from which this version made the decisions."""
    favourable: FavourableCutoff | None = None
    """This model's cut-off. Default: `score.favourable`."""
    features: list[str] | None = Field(None, min_length=1)
    """The features that the model reads, in the order of its input. Default: all."""
    challenger: bool = False
    """Whether the model is only compared with the active one, and not evaluated against limits."""
    missing_as: Literal["logged", "null"] | None = None
    """How the model receives special codes. Default: inferred."""

    encode: dict[str, Encoding] = {}
    """The preprocessing that the model lacks, or a conversion to its unit, by feature."""
    inputs: dict[str, OneOrMany[str]] = {}
    """The features of each input that is not named after a feature."""
    activation: Literal["sigmoid", "softmax"] | None = None
    """The function to apply to a file's outputs, if they are logits."""
    iterations: PositiveInt | None = None
    """The boosting rounds of an XGBoost or LightGBM file to use. Default: as the library predicts."""
    classes: CategoryValues | None = Field(None, min_length=2)
    """The decision that each output of a multiclass file stands for. Default: the labels in an ONNX file."""

    batch: int = Field(1000, gt=0, le=100_000)
    """The rows in each call to `url`."""
    timeout: Duration = timedelta(seconds=30)
    """The timeout of each call to `url`."""
    max_calls: PositiveInt = 10_000
    """The most calls to `url` in one audit or explanation, retries included."""

    @property
    def is_open_inference(self) -> bool:
        """Whether `url` is an inference route of the Open Inference Protocol, and not one of MLflow."""
        return bool(re.search(r"/v2/models/[^/]+(/versions/[^/]+)?/infer$", self.url or ""))

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if (self.file is None) == (self.url is None):
            raise ValueError("exactly one of file and url is required.")
        unused_source = "url" if self.url is None else "file"
        invalid_keys = _KEYS_BY_SOURCE[unused_source] & self.model_fields_set
        if invalid_keys := invalid_keys - ({"inputs"} if self.is_open_inference else set()):
            raise ValueError(f"{min(invalid_keys)} only goes with {unused_source}. Remove the key.")
        return self

    @model_validator(mode="after")
    def _validate_endpoint(self) -> Self:
        if self.url is None:
            return self
        url_parts = urlsplit(self.url)
        # The system file is stored and partly emailed, so `url` must not contain credentials. The messages omit
        # `url` for the same reason.
        if url_parts.username is not None or url_parts.query or url_parts.fragment:
            raise ValueError(
                "url cannot hold a password, user name, query or fragment. Set a token in LOOKBACK_MODEL_TOKENS."
            )
        if url_parts.scheme not in ("http", "https") or not url_parts.hostname or url_parts.port == 0:
            raise ValueError('url is an address like "https://models.example.com/invocations".')
        if url_parts.scheme == "http" and not is_loopback(url_parts.hostname):
            raise ValueError("url needs https unless its host is a loopback address, because records are sent to it.")
        for feature, encoding in self.encode.items():
            if (encoding.one_hot or encoding.codes) and not self.is_open_inference:
                raise ValueError(
                    f"encode.{feature}: one_hot and codes only go with file, or with a url that ends in "
                    "/v2/models/NAME/infer. Remove the key."
                )
        if not self.timeout:
            raise ValueError("timeout must be at least 1s, got 0.")
        return self


class Shift(ConfigTable):
    """Simulated drift of one feature."""

    factor: float = 1
    """The factor by which the values are multiplied."""
    noise: float = Field(0, ge=0)
    """The standard deviation of added noise, as a fraction of the value."""
