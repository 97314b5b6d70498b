"""Measures the false positive rate and the power of the fairness verdicts, on simulated systems."""

import argparse
from itertools import combinations

import numpy as np
import pandas as pd
import pyarrow as pa

from lookback import pipeline
from lookback.checks.registry import CHECKS
from lookback.config import Bundle
from lookback.config.bundle import parse_system
from lookback.records.decision_log import DecisionLog

GROUP_PROPORTIONS = {"sex": [0.55, 0.45], "race": [0.6, 0.18, 0.12, 0.07, 0.03], "age": [0.15, 0.65, 0.2]}
BASE_RATE = 0.6
SYSTEM_TEXT = """
name = "simulated"
decision = { field = "ok", favourable = [true] }
outcome = { field = "good", favourable = [true] }
amount = { field = "price", favourable = "lower" }
protected = { sex = {}, race = {}, age = {} }
"""
BUNDLE = Bundle(parse_system(SYSTEM_TEXT), SYSTEM_TEXT, {})


def generate_fair_log(rng, size):
    favourable = rng.random(size) < BASE_RATE
    groups = {name: rng.choice(len(weights), size, p=weights) for name, weights in GROUP_PROPORTIONS.items()}
    outcomes = rng.random(size) < np.where(favourable, 0.85, 0.4)
    return pd.DataFrame(groups).assign(ok=favourable, good=outcomes, price=rng.lognormal(6, 0.6, size))


def generate_unfair_log(rng, rate, reference_rate):
    """Return 1,000 decisions at `rate` and 500 at `reference_rate`. The other two attributes only add comparisons."""
    log = generate_fair_log(rng, 1500).assign(sex=[0] * 1000 + [1] * 500)
    return log.assign(ok=rng.random(1500) < np.where(log["sex"] == 0, rate, reference_rate))


def run_fairness_check(log):
    decision_log = DecisionLog.from_batches(BUNDLE.system, [pa.table(log)])
    context = pipeline.build_audit_context(BUNDLE, decision_log.load_partitions, None)
    result = pipeline.run_audit(context, [check for check in CHECKS if check.name == "fairness"])
    assert not result.manifest.crashed
    return result


def is_flagged_by_four_fifths_rule(log, attribute_counts):
    """Return whether the rule, without a test, flags any intersection of one of `attribute_counts` attributes."""
    margins = (list(names) for count in attribute_counts for names in combinations(GROUP_PROPORTIONS, count))
    rates_by_margin = (log.groupby(attributes)["ok"].mean() for attributes in margins)
    return any(rates.min() < 0.8 * rates.max() for rates in rates_by_margin)


def run_fair_trial(rng, size):
    log = generate_fair_log(rng, size)
    result = run_fairness_check(log)
    single_attribute_measures = [m for m in result.measures if len(m.group or ()) == 1]
    rates = [m for m in result.select(metric="favourable_rate") if m.value is not None]
    ratios = [m for m in result.select(metric="impact_ratio") if m.low is not None]
    return {
        "any fail": bool(result.select(status="fail")),
        "every single attribute passes": all(m.status == "pass" for m in single_attribute_measures if m.status),
        "95% intervals cover": np.mean([m.low <= BASE_RATE <= m.high for m in rates]),
        "ratio intervals cover": np.mean([m.low <= 1 <= m.high for m in ratios]),
        "four-fifths rule alarms": is_flagged_by_four_fifths_rule(log, [1]),
        "... with intersections": is_flagged_by_four_fifths_rule(log, [1, 2, 3]),
    }


def is_gap_detected(log, metric):
    return bool(run_fairness_check(log).select(metric=metric, group={"sex": "0"}, status="fail"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=400, help="trials for each case; a quarter as many at 300,000")
    rounds = parser.parse_args().rounds
    rng = np.random.default_rng(0)
    for size, trial_count in ((300, rounds), (3000, rounds), (300_000, rounds // 4)):
        frequencies = pd.DataFrame([run_fair_trial(rng, size) for _ in range(trial_count)]).mean()
        summary = "; ".join(f"{label} {frequency:.1%}" for label, frequency in frequencies.items())
        print(f"Fair, {size:,} decisions, {trial_count} rounds: {summary}")
    for metric, rate, reference_rate in (("impact_ratio", 0.42, 0.6), ("adverse_ratio", 0.9, 0.97)):
        power = np.mean(
            [is_gap_detected(generate_unfair_log(rng, rate, reference_rate), metric) for _ in range(rounds)]
        )
        print(f"{rate:.0%} against {reference_rate:.0%} approved, {rounds} rounds: {metric} fails {power:.1%}")


if __name__ == "__main__":
    main()
