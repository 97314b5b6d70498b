import pytest

from lookback import formatting


@pytest.mark.parametrize(
    ("proportion", "digits", "expected"),
    [(0, 1, "0.0%"), (1 / 5000, 1, "0.02%"), (0.996, 0, "99.6%"), (0.9998, 1, "99.98%"), (1, 0, "100%")],
)
def test_format_percent_adds_digits_instead_of_rounding_to_0_or_100(proportion, digits, expected):
    assert formatting.format_percent(proportion, digits) == expected


@pytest.mark.parametrize(
    ("proportion", "expected"), [(0, "0%"), (0.005, "0.5%"), (0.04, "4%"), (0.623, "62%"), (0.986, "98.6%")]
)
def test_format_rate_has_a_decimal_near_0_and_100(proportion, expected):
    assert formatting.format_rate(proportion) == expected


@pytest.mark.parametrize(
    ("value", "style", "limit", "expected"),
    [
        (-0.123, "percent", None, "\N{MINUS SIGN}12.3%"),
        (-0.0000001, "percent", None, "0.0%"),
        (0.97996, "percent", 0.98, "97.996%"),
        (0.0498, "points", 0.05, "4.98 pp"),
        (0.7996, "number", 0.8, "0.7996"),
        (0.8, "number", 0.8, "0.80"),
        (0.825, "number", 0.825, "0.825"),
    ],
)
def test_format_value_shows_sign_and_side_of_limit(value, style, limit, expected):
    assert formatting.format_value(value, style, limit=limit) == expected
