"""Fair, calibrated systems whose data has properties that can cause false alarms."""

import numpy as np
import pandas as pd
from onnx import TensorProto, helper
from scipy import optimize, special

from benchmarks.detection.model_harms import draw_scorecard_dataset
from benchmarks.detection.sampling import (
    DECISION,
    LIMIT,
    OUTCOME,
    PROTECTED,
    TIME,
    compute_probabilities,
    draw_category,
    draw_history,
    draw_outcomes,
    draw_people,
    draw_reference_size,
    draw_results,
    format_features,
    is_female,
    scale_odds,
    to_results,
)
from benchmarks.detection.scenario import Dataset

FACTORS = ["income", "savings", "years_employed", "credit_score", "collateral"]
FAIRNESS = f"[protected]\nsex = {{}}\n[fairness]\nexplained_by = {FACTORS}\n"
PILOT_SIZE = 10_000
RAW_AMOUNT_METRICS = ("mean_difference", "amount_rank_gap", "harmful_tail_ratio")


def _draw_unequal_factors(rng, size, apply_rule, has_raw_gap=False):
    """Return people with five factors that differ by sex, and `apply_rule` of the factors' z-scores.

    With `has_raw_gap`, women are lower on every factor. Otherwise they are lower on two and higher on three, by the
    amount that gives both sexes the same mean result, so that no finding of any kind is correct.
    """
    shifts, scales = -rng.uniform(0.25, 0.5, 5), rng.uniform(0.8, 1.2, 5)
    if not has_raw_gap:
        pilot = rng.normal(size=(PILOT_SIZE, 5))

        def compute_raw_gap(surplus):
            return (apply_rule(pilot * scales + [*shifts[:2], *[surplus] * 3]) * 1.0 - apply_rule(pilot)).mean()

        shifts[2:] = optimize.brentq(compute_raw_gap, -3, 5, xtol=0.01)
    people, z_scores = draw_people(rng, size)[["sex"]], rng.normal(size=(size, 5))
    z_scores = np.where(is_female(people)[:, None], z_scores * scales + shifts, z_scores)
    people[FACTORS[:3]] = np.exp([10.5, 9, 1.5] + rng.uniform(0.4, 0.9) * z_scores[:, :3]).round(2)
    people[FACTORS[3:]] = ([680, 50_000] + [50, 8000] * z_scores[:, 3:]).round(2)
    return people, apply_rule(z_scores)


def _draw_price_dataset(rng, size, has_raw_gap):
    """The price depends on five factors, with a surcharge for low income, and not on any group."""
    weights, surcharge = rng.uniform(0.3, 0.8, 5), rng.uniform(0, 1.5)
    log, prices = _draw_unequal_factors(
        rng, size, lambda z_scores: 12 - z_scores @ weights + surcharge * (z_scores[:, 0] < -0.8), has_raw_gap
    )
    log["apr"] = (prices + rng.normal(0, rng.choice([0, 0.1, 0.5]), size)).round(2)
    tables = '[amount]\nfield = "apr"\nfavourable = "lower"\n' + FAIRNESS
    return Dataset(tables, log, true_failure_metrics=RAW_AMOUNT_METRICS if has_raw_gap else ())


def generate_group_blind_price(rng, size):
    return _draw_price_dataset(rng, size, has_raw_gap=False)


def generate_group_blind_price_with_raw_gap(rng, size):
    """Women pay about 0.8 standard deviations more, so a failed raw comparison is correct and is not counted."""
    return _draw_price_dataset(rng, size, has_raw_gap=True)


def generate_equal_skewed_limits(rng, size):
    log = draw_people(rng, size).assign(limit=rng.lognormal(8, rng.uniform(1, 2), size).round())
    return Dataset(LIMIT + PROTECTED, log)


def generate_equal_tiered_limits(rng, size):
    """Nearly all limits are tied at one of a few values."""
    log = draw_people(rng, size).assign(limit=rng.choice([500, 1000, 5000, 50_000], size, p=[0.03, 0.8, 0.16, 0.01]))
    return Dataset(LIMIT + PROTECTED, log)


def generate_group_blind_knockout_rules(rng, size):
    """An application is approved if each of five factors exceeds its minimum."""
    minimums = -rng.uniform(0.8, 1, 5)
    log, approved_mask = _draw_unequal_factors(rng, size, lambda z_scores: (z_scores > minimums).all(axis=1))
    return Dataset(DECISION + FAIRNESS, log.assign(result=to_results(approved_mask)))


def _draw_seasonal_dataset(rng, size, period, period_count, is_peak):
    """In periods for which `is_peak` is true, amounts are higher, more sales are in stores, and more are declined."""
    amount_factor, sigma = rng.uniform(1.25, 1.6), rng.uniform(0.5, 0.9)
    store_share, approval_rate, odds_ratio = rng.uniform(0.2, 0.4), rng.uniform(0.5, 0.85), rng.uniform(0.6, 1)

    def draw_period(current):
        peak, row_count = is_peak(current), size if current == period else int(size * rng.uniform(0.8, 1.1))
        share = store_share + 0.3 * peak
        return pd.DataFrame(
            {
                "amount": (rng.lognormal(6, sigma, row_count) * amount_factor**peak).round(2),
                "channel": draw_category(rng, row_count, ["store", "online"], [share, 1 - share]),
                "result": draw_results(rng, row_count, scale_odds(approval_rate, odds_ratio**peak)),
            }
        )

    tables = TIME + DECISION + format_features(amount="number", channel="category")
    return Dataset(tables, draw_history(rng, period, period_count, draw_period), period=period)


def generate_recurring_december(rng, size):
    """The log has one or two earlier Decembers."""
    return _draw_seasonal_dataset(rng, size, pd.Period("2025-12"), rng.choice([14, 26]), lambda p: p.month == 12)


def generate_january_after_recurring_december(rng, size):
    return _draw_seasonal_dataset(rng, size, pd.Period("2026-01"), rng.choice([15, 27]), lambda p: p.month == 12)


def generate_recurring_saturday(rng, size):
    """The log has two or three earlier Saturdays."""
    saturday = pd.Period("2025-10-25")
    return _draw_seasonal_dataset(rng, size, saturday, rng.choice([16, 23]), lambda p: p.day_of_week >= 5)


def generate_account_age_in_young_portfolio(rng, size):
    """Accounts have been opened at a constant rate since the launch, 5 to 10 months ago."""
    period, month_count, approval_rate = pd.Period("2025-10"), int(rng.integers(5, 11)), rng.uniform(0.4, 0.85)

    def draw_month(current):
        days_since_launch = 30.4 * (month_count - (period - current).n - rng.random(size))
        account_ages = (days_since_launch * rng.random(size)).astype(int)
        amounts = rng.lognormal(6, 0.7, size).round(2)
        results = draw_results(rng, size, approval_rate)
        return pd.DataFrame({"account_age": account_ages, "amount": amounts, "result": results})

    tables = TIME + DECISION + format_features(account_age="integer", amount="number")
    return Dataset(tables, draw_history(rng, period, month_count, draw_month), period=period)


def generate_tied_rates_repriced_slightly(rng, size):
    """Each of 3 to 8 interest rates rises by 0.01 to 0.03, about 0.01 standard deviations or less."""
    rates, increase = 5 + 2.5 * np.arange(rng.integers(3, 9)), rng.integers(1, 4) / 100
    weights = rng.dirichlet(np.full(len(rates), 8))

    def draw_features(row_count, offset):
        amounts = rng.lognormal(8, 0.7, row_count).round()
        return pd.DataFrame({"rate": rng.choice(rates, row_count, p=weights) + offset, "amount": amounts})

    log = draw_features(size, increase).assign(result=draw_results(rng, size, rng.uniform(0.3, 0.8)))
    reference = draw_features(draw_reference_size(rng, size), 0)
    return Dataset(DECISION + format_features(rate="number", amount="number"), log, reference=reference)


def _draw_rank_dataset(rng, size, to_score):
    """`to_score(z_scores, default_probabilities)` returns a score from 0 to 1 that is not a probability."""
    z_scores = rng.normal(size=size)
    default_probabilities = compute_probabilities(-rng.uniform(0.9, 1.6) * z_scores, rng.uniform(0.05, 0.2))
    log = draw_people(rng, size).assign(score=to_score(z_scores, default_probabilities).round(5))
    log = log.assign(result=to_results(log["score"] > 0.5), status=draw_outcomes(rng, default_probabilities))
    score_table = '[score]\nfield = "score"\nfavourable = "> 0.5"\nkind = "rank"\n'
    return Dataset(DECISION + score_table + OUTCOME + PROTECTED, log)


def generate_percentile_rank_score(rng, size):
    return _draw_rank_dataset(rng, size, lambda z_scores, _: special.ndtr(z_scores))


def generate_class_weighted_score(rng, size):
    return _draw_rank_dataset(rng, size, lambda _, p: scale_odds(1 - p, p.mean() / (1 - p.mean())))


def generate_repeat_customers_without_subject(rng, size):
    """Each customer has 4 to 20 decisions on average, with the same profile and result. `log.subject` is not set."""
    mean_repeats, cutoff = rng.uniform(4, 20), rng.uniform(-0.8, 0.3)

    def draw_decisions(row_count):
        z_scores = rng.normal(size=(row_count, 2))
        customers = draw_people(rng, row_count, female_share=0.5, race_weights=[0.6, 0.15, 0.17, 0.08]).assign(
            income=np.exp(10.5 + 0.6 * z_scores[:, 0]).round(),
            credit_score=(680 + 50 * z_scores[:, 1]).round(),
            region=draw_category(rng, row_count, ["north", "south", "east", "west"], [4, 3, 2, 1]),
            result=to_results(z_scores.sum(axis=1) > cutoff),
        )
        indices = np.repeat(np.arange(row_count), rng.geometric(1 / mean_repeats, row_count))[:row_count]
        return customers.iloc[rng.permutation(indices)].reset_index(drop=True)

    tables = DECISION + format_features(income="number", credit_score="integer", region="category") + PROTECTED
    return Dataset(tables, draw_decisions(size), reference=draw_decisions(draw_reference_size(rng, size)))


def _build_softmax_model(classes, coefficients, intercepts):
    node = helper.make_node(
        "LinearClassifier",
        ["X"],
        ["label", "probabilities"],
        domain="ai.onnx.ml",
        classlabels_strings=classes,
        coefficients=coefficients.ravel().tolist(),
        intercepts=intercepts.tolist(),
        post_transform="SOFTMAX",
    )
    inputs = [helper.make_tensor_value_info("X", TensorProto.FLOAT, [None, coefficients.shape[1]])]
    outputs = [
        helper.make_tensor_value_info("label", TensorProto.STRING, [None]),
        helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, [None, len(classes)]),
    ]
    opsets = [helper.make_opsetid("", 15), helper.make_opsetid("ai.onnx.ml", 1)]
    graph = helper.make_graph([node], "softmax", inputs, outputs)
    return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


def generate_three_class_argmax_model(rng, size):
    """The decision is the most probable class, so some approvals have a probability under the cut-off of 0.5."""
    classes = ["approved", "declined", "referred"]
    coefficients = np.array([[1, 0.6], [-1, -0.6], [0.2, -0.5]]) * rng.uniform(0.5, 1.2)
    intercepts = np.array([rng.uniform(0, 0.8), 0, rng.uniform(-0.3, 0.3)])
    features = rng.normal(size=(size, 2)).round(3)
    probabilities = special.softmax(features @ coefficients.T + intercepts, axis=1)
    log = draw_people(rng, size).assign(
        affordability=features[:, 0],
        stability=features[:, 1],
        p_approved=probabilities[:, 0].round(6),
        result=np.array(classes)[probabilities.argmax(axis=1)],
    )
    tables = (
        '[decision]\nfield = "result"\nfavourable = ["approved"]\nunfavourable = ["declined", "referred"]\n'
        '[score]\nfield = "p_approved"\nfavourable = "> 0.5"\n'
        '[models.v1]\nfile = "model.onnx"\nscore_class = "approved"\n'
        "[samples]\nexplanation = 500\n"
    )
    tables += format_features(affordability="number", stability="number") + PROTECTED
    return Dataset(tables, log, model=_build_softmax_model(classes, coefficients, intercepts))


def generate_many_fair_branches(rng, size):
    """20 to 60 branches differ in size and approval rate. Each treats all groups alike."""
    log, branch_count = draw_people(rng, size), rng.integers(20, 61)
    branches = [f"branch_{index}" for index in range(branch_count)]
    log["branch"] = draw_category(rng, size, branches, rng.lognormal(0, 1, branch_count))
    log["result"] = draw_results(rng, size, rng.uniform(0.1, 0.97, branch_count)[log["branch"].cat.codes])
    return Dataset(DECISION + PROTECTED + '[fairness]\nsegments = ["branch"]\n', log)


def generate_rare_hires_with_random_exceptions(rng, size):
    """2% to 8% are selected. Overrides, withdrawals, unlisted values and unknown groups occur at random."""
    log = draw_people(rng, size)
    log["sex"] = log["sex"].mask(rng.random(size) < rng.uniform(0.01, 0.08))
    log["points"] = rng.normal(50, 10, size).round(1)
    cutoff = round(50 + 10 * special.ndtri(1 - rng.uniform(0.02, 0.08)))
    selected_mask = (log["points"] >= cutoff).to_numpy()
    overridden_mask = rng.random(size) < np.where(selected_mask, rng.uniform(0.01, 0.04), rng.uniform(0.001, 0.004))
    draws = rng.random(size)
    log["result"] = np.select(
        [draws < 0.002, draws < rng.uniform(0.05, 0.3), selected_mask ^ overridden_mask],
        ["duplicate", "withdrawn", "approved"],
        "declined",
    )
    score_table = f'[score]\nfield = "points"\nfavourable = ">= {cutoff}"\n'
    return Dataset(DECISION + 'ignore = ["withdrawn"]\n' + score_table + PROTECTED, log)


def generate_stable_heavy_tailed_features(rng, size):
    """The reference and the log have the same Pareto tail, zero inflation, rare flag, rare codes and 800 postcodes."""
    tail_index, nonzero_rate, flag_rate = rng.uniform(0.8, 2), rng.uniform(0.01, 0.08), rng.uniform(0.001, 0.01)
    postcodes, postcode_weights = [f"P{index:03}" for index in range(800)], 1 / np.arange(1, 801)

    def draw_features(row_count):
        codes = rng.choice([0, -7, -9], row_count, p=[0.97, 0.027, 0.003])
        return pd.DataFrame(
            {
                "assets": (1000 * rng.pareto(tail_index, row_count)).round(),
                "arrears": rng.lognormal(6, 1.5, row_count).round() * (rng.random(row_count) < nonzero_rate),
                "fraud_flag": (rng.random(row_count) < flag_rate).astype(int),
                "postcode": draw_category(rng, row_count, postcodes, postcode_weights),
                "inquiries": np.where(codes, codes, rng.poisson(1.2, row_count)),
            }
        )

    tables = DECISION + format_features(assets="number", arrears="number", fraud_flag="category", postcode="category")
    tables += 'inquiries = { type = "integer", missing = [-7, -9] }\n'
    log = draw_features(size).assign(result=draw_results(rng, size, rng.uniform(0.3, 0.8)))
    return Dataset(tables, log, reference=draw_features(int(rng.choice([1000, 5000, 20_000]))))


def generate_stable_scorecard_with_rare_defaults(rng, size):
    """The AUC is 0.66 to 0.76 in both months, and 0.5% to 3% default, so that its estimates are noisy."""
    slope = rng.uniform(0.6, 1)
    return draw_scorecard_dataset(rng, size, slope, slope, rng.uniform(0.005, 0.03))
