"""Logs of a lender whose score ranks and predicts defaults as well, or as badly, as a test requires."""

import numpy as np
import pandas as pd
from scipy import special

from tests.support.common import run_checks, write_system_file

SYSTEM = """
name = "loans"
log = { time = "at" }
decision = { field = "result", favourable = ["yes"], unfavourable = ["no"] }
outcome = { field = "repaid", favourable = [1], unfavourable = [0] }
[score]
field = "score"
"""
SCORE_BY_KIND = {
    "probability": lambda z_scores: special.expit(2 + 1.3 * z_scores),
    "rank": special.ndtr,
    "points": lambda z_scores: (620 + 50 * z_scores).round(),
}


def make_scorecard_log(size, kind="points", *, slope=1.3, intercept=2, approval_rate=0.7, day="2026-11-05", seed=0):
    """Outcomes have log-odds `intercept + slope * z` for a standard normal z. The defaults give an AUC of 0.8."""
    rng = np.random.default_rng([seed, pd.Timestamp(day).month])
    z_scores = rng.normal(size=size)
    return pd.DataFrame(
        {
            "at": day,
            "z": z_scores,
            "score": SCORE_BY_KIND[kind](z_scores),
            "result": np.where(special.ndtr(z_scores) > 1 - approval_rate, "yes", "no"),
            "repaid": (rng.random(size) < special.expit(intercept + slope * z_scores)).astype(float),
        }
    )


def mask_declined_outcomes(log):
    return log.assign(repaid=log["repaid"].where(log["result"] == "yes"))


def run_performance_check(directory, *logs, system=SYSTEM, period="2026-11"):
    return run_checks(["performance"], write_system_file(directory, system), pd.concat(logs), period=period)
