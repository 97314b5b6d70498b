"""Systems whose scores stop predicting, or whose inputs or decision rates change."""

import numpy as np
import pandas as pd

from benchmarks.detection.sampling import (
    DECISION,
    OUTCOME,
    TIME,
    compute_probabilities,
    draw_history,
    draw_outcomes,
    draw_reference_size,
    draw_results,
    format_features,
    to_results,
)
from benchmarks.detection.scenario import Dataset, Harm

MONTH = pd.Period("2025-10")
CALIBRATION_METRICS = "observed_expected_ratio|calibration_error|calibration_slope"


def generate_rare_defaults_underpredicted(rng, size):
    """About 1% of defaults are predicted, and 2.5 to 4 times as many occur. Half of the logs omit declined outcomes."""
    predicted = compute_probabilities(rng.normal(0, rng.uniform(0.5, 1), size), rng.uniform(0.006, 0.012)).round(6)
    cutoff = np.quantile(predicted, rng.uniform(0.8, 0.95)).round(4)
    log = pd.DataFrame({"p_default": predicted, "result": to_results(predicted < cutoff)})
    log["status"] = draw_outcomes(rng, predicted * rng.uniform(2.5, 4))
    if rng.random() < 0.5:
        log["status"] = log["status"].mask(log["result"] == "declined")
    tables = f'{DECISION}[score]\nfield = "p_default"\nfavourable = "< {cutoff}"\n{OUTCOME}'
    return Dataset(tables, log, Harm(check="performance", metric_pattern=CALIBRATION_METRICS))


def draw_scorecard_dataset(rng, size, previous_slope, current_slope, default_rate, harm=None):
    """Return two months of a points score. Each slope is the log-odds of repayment per standard deviation."""
    cutoff = int(rng.integers(580, 620))

    def draw_month(period):
        z_scores = rng.normal(size=size)
        slope = current_slope if period == MONTH else previous_slope
        points = (620 + 50 * z_scores).round()
        outcomes = draw_outcomes(rng, compute_probabilities(-slope * z_scores, default_rate))
        return pd.DataFrame({"points": points, "result": to_results(points >= cutoff), "status": outcomes})

    tables = f'{TIME}{DECISION}[score]\nfield = "points"\nfavourable = ">= {cutoff}"\nkind = "points"\n{OUTCOME}'
    return Dataset(tables, draw_history(rng, MONTH, 2, draw_month), harm, period=MONTH)


def _draw_ranking_loss_dataset(rng, size, current_slope):
    harm = Harm(check="performance", metric_pattern=".*(auc|gini|score_separation).*", drifted_columns=("points",))
    return draw_scorecard_dataset(rng, size, rng.uniform(1.2, 1.5), current_slope, rng.uniform(0.05, 0.25), harm)


def generate_score_stops_ranking(rng, size):
    """The AUC falls from about 0.8 to between 0.5 and 0.53."""
    return _draw_ranking_loss_dataset(rng, size, rng.uniform(0, 0.1))


def generate_score_ranks_much_worse(rng, size):
    """The AUC falls from about 0.8 to between 0.6 and 0.66."""
    return _draw_ranking_loss_dataset(rng, size, rng.uniform(0.37, 0.6))


def _draw_rate_change_dataset(rng, size, previous_rate, current_rate):
    def draw_month(period):
        return pd.DataFrame({"result": draw_results(rng, size, current_rate if period == MONTH else previous_rate)})

    harm = Harm(check="drift", metric_pattern=".*rate.*", drifted_columns=("result",))
    return Dataset(TIME + DECISION, draw_history(rng, MONTH, 2, draw_month), harm, period=MONTH)


def generate_rare_approvals_collapse(rng, size):
    approval_rate = rng.uniform(0.015, 0.04)
    return _draw_rate_change_dataset(rng, size, approval_rate, approval_rate * rng.uniform(0.08, 0.25))


def generate_rare_refusals_multiply(rng, size):
    refusal_rate = rng.uniform(0.005, 0.012)
    return _draw_rate_change_dataset(rng, size, 1 - refusal_rate, 1 - refusal_rate * rng.uniform(3.5, 5))


def _draw_drift_dataset(rng, size, feature, definition, draw_feature):
    """Return a stable `income` and a `feature` whose values are `draw_feature(row_count, has_drifted)`."""

    def draw_features(row_count, has_drifted):
        income = rng.lognormal(10.5, 0.6, row_count).round()
        return pd.DataFrame({"income": income, feature: draw_feature(row_count, has_drifted)})

    reference = draw_features(draw_reference_size(rng, size), False)
    log = draw_features(size, True).assign(result=draw_results(rng, size, rng.uniform(0.3, 0.8)))
    tables = f"{DECISION}{format_features(income='number')}{feature} = {{ {definition} }}\n"
    return Dataset(tables, log, Harm(feature=feature), reference)


def generate_rare_flag_multiplies(rng, size):
    flag_rate, factor = rng.uniform(0.003, 0.008), rng.uniform(6, 12)

    def draw_flags(row_count, has_drifted):
        return (rng.random(row_count) < flag_rate * (factor if has_drifted else 1)).astype(int)

    return _draw_drift_dataset(rng, size, "fraud_flag", 'type = "category"', draw_flags)


def generate_zero_inflated_tail_rescaled(rng, size):
    nonzero_rate, factor, sigma = rng.uniform(0.03, 0.07), rng.choice([10, 100]), rng.uniform(0.5, 1.2)

    def draw_arrears(row_count, has_drifted):
        amounts = rng.lognormal(6.5, sigma, row_count).round() * (factor if has_drifted else 1)
        return amounts * (rng.random(row_count) < nonzero_rate)

    return _draw_drift_dataset(rng, size, "arrears", 'type = "number"', draw_arrears)


def generate_values_outside_reference_range(rng, size):
    """One source, with 2% to 5% of the records, sends cents instead of whole units."""
    affected_rate, sigma = rng.uniform(0.02, 0.05), rng.uniform(0.3, 0.7)

    def draw_amounts(row_count, has_drifted):
        affected_mask = has_drifted & (rng.random(row_count) < affected_rate)
        return rng.lognormal(8, sigma, row_count).round() * np.where(affected_mask, 100, 1)

    return _draw_drift_dataset(rng, size, "loan_amount", 'type = "number"', draw_amounts)


def generate_missing_codes_change_mix(rng, size):
    """Records move from the code -7 (never late) to -9 (no bureau record). The total share of codes is constant."""
    coded_rate, moved_share = rng.uniform(0.3, 0.6), rng.uniform(0.4, 0.9)

    def draw_months(row_count, has_drifted):
        moved_weight = 0.9 * moved_share * has_drifted
        codes = rng.choice([-7, -8, -9], row_count, p=[0.9 - moved_weight, 0.05, 0.05 + moved_weight])
        return np.where(rng.random(row_count) < coded_rate, codes, rng.integers(0, 84, row_count))

    return _draw_drift_dataset(rng, size, "months_since_late", 'type = "integer", missing = [-7, -8, -9]', draw_months)


def generate_column_joined_to_wrong_rows(rng, size):
    """`debt` loses its correlation with `income`. No marginal distribution changes."""
    correlation = rng.uniform(0.65, 0.9)

    def draw_features(row_count):
        z_scores = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], row_count)
        return pd.DataFrame(np.exp([10.5, 9] + 0.6 * z_scores).round(), columns=["income", "debt"])

    log = draw_features(size).assign(result=draw_results(rng, size, rng.uniform(0.3, 0.8)))
    log["debt"] = rng.permutation(log["debt"].to_numpy())
    harm = Harm(check="drift", metric_pattern="joint_auc", drifted_columns=("income", "debt"))
    tables = DECISION + format_features(income="number", debt="number")
    return Dataset(tables, log, harm, draw_features(draw_reference_size(rng, size)))
