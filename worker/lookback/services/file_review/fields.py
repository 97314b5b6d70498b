"""The fields of a file as a reviewer reads them: labelled, with special codes restored."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lookback.analysis import Shard
from lookback.analysis.scoring.scores import get_active_models, get_model_masks
from lookback.checks.fairness.adjusted.factors import get_factors
from lookback.config.values import normalize_category, normalize_field_name
from lookback.records.missing_codes import list_missing_codes, list_output_codes
from lookback.services.workbook import Value
from lookback.value_labels import find_label

MAX_OTHER_FEATURES = 40  # besides those in `fairness.explained_by`


@dataclass(frozen=True)
class ReviewField:
    label: str
    values: Sequence[Value]  # one for each row of the shard
    kind: str  # that of a `Criterion`, or "feature", "id", "time", "decision" or "reasons"
    name: str = ""


def list_review_fields(files: Shard) -> list[ReviewField]:
    """Return the fields to show, without any from which a group is estimated."""
    system, decisions = files.system, files.decisions
    hidden_keys = {
        normalize_field_name(field) for spec in system.estimated.values() for field in spec.field_by_key.values()
    }
    factors = get_factors(files)
    other_features = [name for name in decisions.features if name not in factors][:MAX_OTHER_FEATURES]
    other_segments = [name for name in decisions.segments if name not in factors and name not in other_features]
    frames = {
        "factor": factors,
        "segment": decisions.segments[other_segments],
        "feature": decisions.features[other_features],
    }
    fields = list(_iter_log_fields(files))
    for kind, frame in frames.items():
        for name, column in frame.items():
            if normalize_field_name(system.get_feature_field(name) if name in system.features else name) in hidden_keys:
                continue
            values = _list_values(column)
            if name in decisions.missing_codes:
                values = _restore_codes(values, decisions.missing_codes[name], list_missing_codes(system, name))
            values = _apply_labels(values, system.value_labels_by_feature.get(name, {}))
            fields.append(ReviewField(system.get_field_label(name), values, kind, name))
    return fields


def _iter_log_fields(files: Shard) -> Iterator[ReviewField]:
    system, log = files.system, files.decisions.log
    if system.log.id:
        yield ReviewField("Id", _list_values(log["id"]), "id")
    if system.log.time:
        yield ReviewField(
            "Time", _list_values(log["time"].dt.tz_localize("UTC").dt.tz_convert(system.timezone)), "time"
        )
    if system.decision:
        yield ReviewField("Decision", _apply_labels(_list_values(log["decision"]), system.decision.labels), "decision")
    if system.log.reasons:
        yield ReviewField("Logged reasons", _list_reasons(files), "reasons")
    if system.score:
        scores = _list_values(log["score"])
        if "score_code" in log:
            scores = _restore_codes(scores, log["score_code"], list_output_codes(system, "score"))
        yield ReviewField("Score", scores, "score", "score")
    if system.log.model_version:
        yield ReviewField("Model", _list_values(log["version"]), "model", "model")
    elif len(get_active_models(files.context)) > 1:
        masks = get_model_masks(files)
        yield ReviewField("Model", np.select(list(masks.values()), list(masks), "").tolist(), "model", "model")


def _list_values(column: pd.Series) -> list[Value]:
    return [None if pd.isna(value) else value for value in column.astype(object)]


def _restore_codes(values: list[Value], code_indices: pd.Series, codes: list[str]) -> list[Value]:
    return [value if index < 0 else codes[index] for value, index in zip(values, code_indices, strict=True)]


def _apply_labels(values: list[Value], label_by_value: Mapping[str, str]) -> list[Value]:
    labels = {value: find_label(label_by_value, value) for value in set(values)}
    return [labels[value] or value for value in values]


def _list_reasons(files: Shard) -> list[Value]:
    system = files.system
    label_by_key = {
        normalize_category(code): f"{system.get_feature_label(name)} ({code})"
        for code, name in system.log.reason_codes.items()
    }
    return [
        "\n".join(label_by_key.get(normalize_category(reason), reason) for reason in reasons if pd.notna(reason))
        for reasons in files.decisions.reasons.itertuples(index=False)
    ]
