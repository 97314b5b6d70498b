import numpy as np
import pytest

from lookback.config import Bundle
from lookback.config.expressions import parse_expression
from lookback.errors import InputError
from tests.support.common import write_system_file

SYSTEM = 'name = "t"\n[amount]\nfield = "y"\nfavourable = "lower"\n[protected]\nsex = {}\n[features]\n'


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("100 * a / `b c`", [50, np.nan]),
        ("-a ** 2 + 1e1", [6, 1]),
        ("max(a, `b c`) - floor(sqrt(class))", [2, 0]),
    ],
)
def test_expression_is_evaluated_by_row(text, expected):
    columns = {"a": np.array([2.0, 3]), "b c": np.array([4.0, 0]), "class": np.array([5.0, 9])}
    np.testing.assert_array_equal(parse_expression(text).evaluate(columns), expected)


@pytest.mark.parametrize("text", ["", "2", "a +", "a.b", "a[0]", "open(a)", "a > 1", "min(a)", "'a'", "a\0", 3, True])
def test_anything_but_arithmetic_is_rejected(text):
    with pytest.raises(ValueError, match="is not an expression"):
        parse_expression(text)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ('a = { type = "number", derived = "b / 2" }', "features.a.derived: 'b' is not in"),
        ('a = { type = "number", derived = "b" }\nb = { type = "number", derived = "a" }', "depends on itself"),
        ('a = { type = "number", derived = "b" }\nb = { type = "category" }', "must be numeric"),
        ('a = { type = "number", derived = "b", recourse = "up" }', "Set recourse on the features in the expression"),
        ('a = { type = "integer", one_hot = "home" }', "no other feature has one_hot"),
        (
            'f = { type = "integer", one_hot = "sex", recourse = "any" }\nm = { type = "integer", one_hot = "sex" }',
            "features.f.recourse is not allowed",
        ),
    ],
)
def test_invalid_link_names_its_key(tmp_path, features, message):
    with pytest.raises(InputError, match=message):
        Bundle.load(write_system_file(tmp_path, SYSTEM + features))
