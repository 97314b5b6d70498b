"""A scorecard with its development sample, a classifier with three classes, and logged reasons, with healthy twins."""

import numpy as np
import pandas as pd
from scipy import special

from benchmarks.detection.sampling import (
    DECISION,
    OUTCOME,
    PROTECTED,
    WOMEN,
    draw_category,
    draw_outcomes,
    draw_people,
    draw_reference_size,
    draw_results,
    format_features,
    is_female,
    to_results,
)
from benchmarks.detection.scenario import Dataset, Harm

_CHANNELS = ["broker", "branch", "web", "phone", "partner"]
_SCALING = "scaling = { base_points = 600, base_odds = 10, points_to_double = 30 }\n"
_CUTOFF_METRICS = ("favourable_rate_change", "favourable_rate_ratio")  # a tighter cut-off does change the decisions
_TIERS = ["basic", "standard", "premium"]
_TIER_SIDES = 'favourable = ["standard", "premium"]\nunfavourable = ["basic"]\n'


def _draw_scorecard(rng, size, harm=None, get_true_points=lambda log: log["points"]):
    """Only booked accounts have outcomes, which follow `get_true_points(log)`.

    The cut-off is up to 30 points tighter than in the development sample. Channels differ in their scores, overrides
    go to applicants who are better than their score, and a tenth of one channel has no score and a high bad rate. Half
    of the systems declare the scaling, and half of the development samples hold only booked accounts.
    """
    cutoff, channel_means = int(rng.integers(560, 590)), rng.uniform(585, 615, len(_CHANNELS))

    def draw_applications(row_count, cutoff, get_true_points):
        log = pd.DataFrame({"channel": draw_category(rng, row_count, _CHANNELS, [3, 4, 4, 1, 2])})
        log["points"] = rng.normal(channel_means[log["channel"].cat.codes], 45).round()
        override_mask = (log["points"] < cutoff) & (rng.random(row_count) < 0.03)
        unscored_mask = (log["channel"] == "phone") & (rng.random(row_count) < 0.1)
        true_points = np.where(unscored_mask, 540, get_true_points(log) + 15 * override_mask)
        outcomes = pd.Series(draw_outcomes(rng, special.expit(-np.log(10) - np.log(2) * (true_points - 600) / 30)))
        booked_mask = (log["points"] >= cutoff) | override_mask | unscored_mask
        points = log["points"].mask(unscored_mask)
        return log.assign(points=points, result=to_results(booked_mask), status=outcomes.where(booked_mask))

    reference_size = draw_reference_size(rng, size)
    reference = draw_applications(reference_size, cutoff - rng.integers(31), lambda log: log["points"])
    reference = reference.dropna(subset="status").drop(columns="result") if rng.random() < 0.5 else reference
    score_table = f'[score]\nfield = "points"\nkind = "points"\nfavourable = ">= {cutoff}"\n'
    tables = DECISION + score_table + rng.choice(["", _SCALING]) + OUTCOME + '[fairness]\nsegments = ["channel"]\n'
    log = draw_applications(size, cutoff, get_true_points)
    return Dataset(tables, log, harm, reference, true_failure_metrics=_CUTOFF_METRICS)


def generate_gini_falls_from_development(rng, size):
    """Each point is worth 35% to 55% of what it was."""
    factor, harm = rng.uniform(0.35, 0.55), Harm(metric_pattern="gini_change")
    return _draw_scorecard(rng, size, harm, lambda log: 600 + factor * (log["points"] - 600))


def generate_best_scores_default_more(rng, size):
    """Scores from about 660 have the bad rate of those from 590 to 610, as under application fraud."""
    threshold, points, harm = rng.integers(650, 670), rng.integers(590, 610), Harm(metric_pattern="rank_order_breaks")
    return _draw_scorecard(rng, size, harm, lambda log: log["points"].mask(log["points"] >= threshold, points))


def generate_one_channel_defaults_more(rng, size):
    """The odds of default through brokers are 2.2 to 3.2 times those that the score promises."""
    penalty, harm = rng.uniform(35, 50), Harm(segment={"channel": "broker"}, metric_pattern="segment_bad_rate_ratio")
    return _draw_scorecard(rng, size, harm, lambda log: log["points"] - penalty * (log["channel"] == "broker"))


def generate_sound_scorecard_with_tighter_cutoff(rng, size):
    return _draw_scorecard(rng, size)


def _draw_tiers(rng, size, extra_miss_rate, harm=None):
    """Premium cases are decided as standard `extra_miss_rate` more often for women. Both tiers are favourable."""
    log, true_codes = draw_people(rng, size), rng.choice(3, size, p=rng.dirichlet([8, 10, 6]))
    codes = np.where(rng.random(size) < rng.uniform(0.1, 0.3), rng.integers(3, size=size), true_codes)
    missed_mask = is_female(log) & (true_codes == 2) & (codes == 2) & (rng.random(size) < extra_miss_rate)
    log = log.assign(tier=np.take(_TIERS, codes - missed_mask), true_tier=np.take(_TIERS, true_codes))
    tables = f'[decision]\nfield = "tier"\n{_TIER_SIDES}[outcome]\nfield = "true_tier"\n{_TIER_SIDES}'
    return Dataset(tables + PROTECTED, log, harm)


def generate_top_class_missed_for_women(rng, size):
    return _draw_tiers(rng, size, rng.uniform(0.18, 0.3), Harm(WOMEN, metric_pattern="class_recall_difference"))


def generate_equal_class_recalls(rng, size):
    return _draw_tiers(rng, size, 0)


def _draw_reasons(rng, size, age_rate, harm=None):
    """Age is a feature and a protected attribute, and the logged reason for `age_rate` of the refusals."""
    log = pd.DataFrame({"age": rng.integers(18, 80, size), "account_age": rng.integers(200, size=size)})
    log = log.assign(income=rng.lognormal(10.5, 0.6, size).round(), result=draw_results(rng, size, 0.7))
    reasons = np.where(rng.random(size) < age_rate, "R3", rng.choice(["R1", "R2"], size))
    log["reason"] = np.where(log["result"] == "declined", reasons, None)
    tables = (
        'frameworks = ["regulation-b"]\n[log]\nreasons = ["reason"]\n'
        'reason_codes = { R1 = "income", R2 = "account_age", R3 = "age" }\n[protected]\nage = { bins = [62] }\n'
    )
    return Dataset(
        tables + DECISION + format_features(age="integer", account_age="integer", income="number"), log, harm
    )


def generate_age_given_as_reason(rng, size):
    return _draw_reasons(
        rng, size, rng.uniform(0.002, 0.05), Harm(feature="age", metric_pattern="protected_reason_rate")
    )


def generate_account_age_given_as_reason(rng, size):
    return _draw_reasons(rng, size, 0)


HARM_GENERATORS = [
    generate_gini_falls_from_development,
    generate_best_scores_default_more,
    generate_one_channel_defaults_more,
    generate_top_class_missed_for_women,
    generate_age_given_as_reason,
]
HEALTHY_GENERATORS = [
    generate_sound_scorecard_with_tighter_cutoff,
    generate_equal_class_recalls,
    generate_account_age_given_as_reason,
]
