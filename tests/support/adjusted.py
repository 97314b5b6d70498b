"""Generates applicants whose five factors differ by group, and rules that decide on them."""

import numpy as np
import pandas as pd
from scipy.special import expit

FACTOR_NAMES = ["income", "debt", "history", "tenure", "savings"]
_WEIGHTS = np.array([1.0, 0.8, 0.6, 0.5, 0.4])


def generate_applicants(rng, row_count, member_proportion=0.3):
    """Return the factors and the group's mask. Two factors are skewed, and the group is lower on all five."""
    member_mask = rng.random(row_count) < member_proportion
    scores = rng.normal(size=(row_count, 5)) + 0.4 * rng.normal(size=(row_count, 1))
    scores -= np.outer(member_mask, [0.6, 0.5, 0.5, 0.3, 0.4])
    scores[:, [0, 4]] = np.exp(scores[:, [0, 4]])
    return pd.DataFrame(scores, columns=FACTOR_NAMES), member_mask


def decide_by_knockouts(rng, factors, member_mask):
    return ((factors.income > 0.3) & (factors.debt > -1.2) & (factors.history > -1.3)).to_numpy()


def decide_by_linear_rule(rng, factors, member_mask):
    return factors.to_numpy() @ _WEIGHTS > 0.3


def decide_by_logarithms(rng, factors, member_mask):
    return _compute_log_margin(factors) + 0.3 * rng.logistic(size=len(factors)) > 0


def decide_with_halved_odds(rng, factors, member_mask):
    return rng.random(len(factors)) < expit(0.5 * _compute_log_margin(factors) + np.log(0.5) * member_mask)


def decide_with_random_refusals(rng, factors, member_mask):
    return decide_by_knockouts(rng, factors, member_mask) & ~(member_mask & (rng.random(len(factors)) < 0.15))


def compute_linear_price(factors):
    return 12 - 0.5 * factors.to_numpy() @ _WEIGHTS


def _compute_log_margin(factors):
    logged = factors.assign(income=np.log(factors.income), savings=np.log(factors.savings))
    return logged.to_numpy() @ _WEIGHTS + 1.5


GROUP_BLIND_RULES = [decide_by_knockouts, decide_by_linear_rule, decide_by_logarithms]
HARMFUL_RULES = [decide_with_halved_odds, decide_with_random_refusals]
