"""Validation across the tables of a system file."""

import pytest

from lookback.config.bundle import parse_system
from lookback.errors import InputError

SYSTEM = 'name = "test"\nscore = { field = "p", favourable = "> 0.5" }\n'


def build_table(name, count, entry):
    return f"[{name}]\n" + "".join(f"x{index} = {entry}\n" for index in range(count))


@pytest.mark.parametrize(
    ("name", "limit", "entry"), [("features", 5000, '{ type = "number" }'), ("protected", 20, "{}")]
)
def test_width_is_limited_except_in_a_stored_version(name, limit, entry):
    assert len(getattr(parse_system(SYSTEM + build_table(name, limit, entry)), name)) == limit
    text = SYSTEM + build_table(name, limit + 1, entry)
    with pytest.raises(InputError, match=f"{name}: the table may have at most {limit:,} entries, got {limit + 1:,}"):
        parse_system(text)
    assert len(getattr(parse_system(text, is_stored=True), name)) == limit + 1


def test_default_samples_shrink_above_200_features():
    text = SYSTEM + "samples.recourse = 700\n" + build_table("features", 2000, '{ type = "number" }')
    samples = parse_system(text).samples
    assert (samples.stress, samples.recourse, samples.model_fields_set) == (500, 700, {"recourse"})
    assert parse_system(SYSTEM + build_table("features", 200, '{ type = "number" }')).samples.stress == 5000


@pytest.mark.parametrize("field", ["Marital Status", "marital-status", "MARITAL_STATUS"])
def test_recourse_on_a_protected_field_is_refused_in_any_spelling(field):
    text = SYSTEM + 'features.marital_status = { type = "category", recourse = "any" }\n'
    text += f'protected.family = {{ field = "{field}" }}\n'
    with pytest.raises(InputError, match=r"features\.marital_status\.recourse is not allowed"):
        parse_system(text)
    assert parse_system(text, is_stored=True).features["marital_status"].recourse is None


def test_factors_and_segments_match_features_in_any_spelling():
    text = SYSTEM + 'features = { loan_amount.type = "number", kind = { type = "category", field = "Product Code" } }\n'
    text += 'fairness = { explained_by = ["Loan Amount", "Branch"], segments = ["product_code"] }'
    fairness = parse_system(text).fairness
    assert (fairness.explained_by, fairness.segments) == (["loan_amount", "Branch"], ["kind"])
