import numpy as np
import pytest

from lookback.stats.special_codes import find_special_codes

SIZE = 3000
QUANTITIES = {
    "count": lambda rng: rng.poisson(2, SIZE),
    "months": lambda rng: rng.integers(0, 80, SIZE),
    "credit score": lambda rng: rng.normal(680, 60, SIZE).clip(300, 850).round(),
    "days before": lambda rng: -rng.exponential(2400, SIZE).round(),
    "income": lambda rng: rng.lognormal(10.5, 0.6, SIZE).round(),
    "probability": lambda rng: rng.beta(2, 5, SIZE),
    "z-score": lambda rng: rng.normal(size=SIZE),
    "age": lambda rng: rng.integers(18, 76, SIZE),
}
ORDINARY_COLUMNS = {
    "mostly zero": lambda rng: np.where(rng.random(SIZE) < 0.7, 0, rng.uniform(5000, 5500, SIZE)),
    "cap at 99999": lambda rng: rng.lognormal(10.5, 0.8, SIZE).round().clip(max=99999),
    "cap at 999": lambda rng: rng.normal(850, 100, SIZE).round().clip(max=999),
    "floor": lambda rng: rng.normal(10, 8, SIZE).clip(min=-5),
    "round maximum": lambda rng: np.where(rng.random(SIZE) < 0.05, 500_000, rng.integers(1, 41, SIZE) * 1000),
    "terms": lambda rng: rng.choice([12, 24, 36, 60, 360], SIZE),
    "numbered categories": lambda rng: rng.choice([1, 2, 4, 31, 32], SIZE),
    "prices": lambda rng: rng.choice([49, 99, 199, 999], SIZE),
    "scale": lambda rng: rng.integers(-3, 4, SIZE),
    "signs": lambda rng: rng.choice([-1, 1], SIZE),
    "change in a count": lambda rng: rng.poisson(4, SIZE) - rng.poisson(0.5, SIZE),
    "rounded normal": lambda rng: rng.normal(4, 2, SIZE).round(),
    "scorecard points": lambda rng: rng.choice([-20, -9, 4, 15, 31], SIZE),
    "heavy tail": lambda rng: (rng.pareto(1, SIZE) * 10).round(),
    "constant": lambda rng: np.full(SIZE, -9),
    "null": lambda rng: np.full(SIZE, np.nan),
}


@pytest.mark.parametrize(
    ("kind", "codes"),
    [
        ("count", [-9, -8, -7]),
        ("count", [96, 98]),
        ("months", [-1]),
        ("months", [-2, -1]),
        ("months", [-9, 999]),
        ("credit score", [8888, 9999]),
        ("credit score", [999]),
        ("days before", [365243]),
        ("income", [-1, 9999999]),
        ("probability", [-1]),
        ("z-score", [-999]),
        ("age", [-9999, 99]),
    ],
)
def test_codes_are_found_from_values_or_counts(kind, codes):
    values = np.append(QUANTITIES[kind](np.random.default_rng(0)), np.repeat(codes, 120))
    assert find_special_codes(values) == codes
    assert find_special_codes(*np.unique(values, return_counts=True)) == codes


@pytest.mark.parametrize("kind", [*QUANTITIES, *ORDINARY_COLUMNS])
def test_ordinary_columns_have_no_codes(kind):
    for seed in range(30):
        assert find_special_codes((QUANTITIES | ORDINARY_COLUMNS)[kind](np.random.default_rng(seed))) == []


def test_only_a_conventional_code_is_found_in_a_few_rows():
    scores = QUANTITIES["credit score"](np.random.default_rng(0))
    assert find_special_codes([*scores, 9999, 9999]) == [9999]
    assert find_special_codes([*scores, 7214, 7214]) == []
