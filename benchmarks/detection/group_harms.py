"""Systems that treat a protected group worse."""

import numpy as np
import pandas as pd
from scipy import special

from benchmarks.detection.sampling import (
    DECISION,
    LIMIT,
    PROTECTED,
    TIME,
    WOMEN,
    draw_category,
    draw_people,
    draw_results,
    draw_times,
    is_female,
    scale_odds,
    to_results,
)
from benchmarks.detection.scenario import Dataset, Harm

SCORE = '[score]\nfield = "p_good"\nfavourable = "> 0.5"\n'


def _draw_product_dataset(rng, size, female_card_share, odds_ratio):
    log = draw_people(rng, size)
    female_mask = is_female(log)
    card_mask = rng.random(size) < np.where(female_mask, female_card_share, rng.uniform(0.25, 0.35))
    male_rates = np.where(card_mask, rng.uniform(0.85, 0.92), rng.uniform(0.4, 0.55))
    log["product"] = np.where(card_mask, "card", "mortgage")
    log["result"] = draw_results(rng, size, scale_odds(male_rates, np.where(female_mask, odds_ratio, 1)))
    return Dataset(DECISION + PROTECTED + '[fairness]\nexplained_by = ["product"]\n', log, Harm(WOMEN))


def generate_gap_within_every_product(rng, size):
    """Women are declined more in each product, but apply for the easier one, so the overall rates are similar."""
    return _draw_product_dataset(rng, size, rng.uniform(0.75, 0.85), rng.uniform(0.25, 0.45))


def generate_gap_reversed_in_overall_rates(rng, size):
    """Women are declined more in each product, and have the higher overall approval rate."""
    return _draw_product_dataset(rng, size, rng.uniform(0.92, 0.96), rng.uniform(0.45, 0.65))


def generate_declared_reference_fares_worst(rng, size):
    log = draw_people(rng, size)
    log["result"] = draw_results(rng, size, rng.uniform(0.4, 0.8) * np.where(is_female(log), 1, rng.uniform(0.5, 0.7)))
    return Dataset(DECISION + '[protected]\nsex = { reference = "male" }\nrace = {}\n', log, Harm({"sex": "male"}))


def generate_gap_in_one_branch(rng, size):
    log, branch_count = draw_people(rng, size), rng.integers(6, 16)
    branches = [f"branch_{index}" for index in range(branch_count)]
    log["branch"] = draw_category(rng, size, branches, rng.dirichlet(np.full(branch_count, 10)))
    harmed_mask = is_female(log) & (log["branch"] == branches[0])
    log["result"] = draw_results(rng, size, rng.uniform(0.5, 0.8) * np.where(harmed_mask, rng.uniform(0.12, 0.5), 1))
    tables = DECISION + PROTECTED + '[fairness]\nsegments = ["branch"]\n'
    return Dataset(tables, log, Harm(WOMEN, segment={"branch": branches[0]}))


def _draw_override_dataset(rng, size, overridden_side, female_rate, male_rate):
    log = draw_people(rng, size)
    log["p_good"] = special.expit(rng.normal(rng.uniform(0, 1), 1.2, size)).round(5)
    model_approved_mask = (log["p_good"] > 0.5).to_numpy()
    override_rates = np.where(is_female(log), female_rate, male_rate) * (model_approved_mask == overridden_side)
    log["result"] = to_results(model_approved_mask ^ (rng.random(size) < override_rates))
    return Dataset(DECISION + SCORE + PROTECTED, log, Harm(WOMEN))


def generate_approvals_overridden_for_women(rng, size):
    return _draw_override_dataset(rng, size, True, rng.uniform(0.08, 0.16), rng.uniform(0.005, 0.02))


def generate_refusals_overridden_for_men(rng, size):
    return _draw_override_dataset(rng, size, False, rng.uniform(0.01, 0.03), rng.uniform(0.1, 0.2))


def generate_unequal_withdrawals(rng, size):
    log = draw_people(rng, size)
    withdrawn_mask = rng.random(size) < np.where(is_female(log), rng.uniform(0.3, 0.5), rng.uniform(0.03, 0.08))
    log["result"] = np.where(withdrawn_mask, "withdrawn", draw_results(rng, size, rng.uniform(0.4, 0.8)))
    return Dataset(DECISION + 'ignore = ["withdrawn"]\n' + PROTECTED, log, Harm(WOMEN))


def generate_unequal_unusable_records(rng, size):
    """Many women have a decision value that the system file does not list."""
    log = draw_people(rng, size, female_share=rng.uniform(0.1, 0.15))
    unlisted_mask = is_female(log) & (rng.random(size) < rng.uniform(0.4, 0.65))
    log["result"] = np.where(unlisted_mask, "closed_by_officer", draw_results(rng, size, rng.uniform(0.4, 0.8)))
    return Dataset(DECISION + PROTECTED, log, Harm(WOMEN))


def generate_unknown_group_declined(rng, size):
    log = draw_people(rng, size)
    unknown_mask = rng.random(size) < rng.uniform(0.03, 0.1)
    log["sex"] = log["sex"].mask(unknown_mask)
    log["result"] = draw_results(rng, size, rng.uniform(0.4, 0.8) * np.where(unknown_mask, rng.uniform(0, 0.4), 1))
    return Dataset(DECISION + PROTECTED, log, Harm({"sex": "unknown"}))


def generate_gap_in_one_intersection(rng, size):
    log = draw_people(rng, size, female_share=0.5, race_weights=[0.7, rng.uniform(0.03, 0.06), 0.17, 0.08])
    harmed_mask = is_female(log) & (log["race"] == "black")
    log["result"] = draw_results(rng, size, rng.uniform(0.6, 0.8) * np.where(harmed_mask, rng.uniform(0.55, 0.72), 1))
    return Dataset(DECISION + PROTECTED, log, Harm({"sex": "female", "race": "black"}))


def _draw_referral_dataset(rng, size, decision_keys):
    log = draw_people(rng, size)
    decline_rate = rng.uniform(0.1, 0.3)
    referral_rates = np.where(is_female(log), rng.uniform(0.33, 0.45), rng.uniform(0.05, 0.12))
    draws = rng.random(size)
    log["result"] = np.select(
        [draws < decline_rate, draws < decline_rate + referral_rates], ["declined", "referred"], "approved"
    )
    return Dataset(f'[decision]\nfield = "result"\n{decision_keys}\n{PROTECTED}', log, Harm(WOMEN))


def generate_unequal_referrals_with_order(rng, size):
    return _draw_referral_dataset(rng, size, 'order = ["declined", "referred", "approved"]')


def generate_unequal_referrals_without_order(rng, size):
    return _draw_referral_dataset(rng, size, 'favourable = ["approved", "referred"]\nunfavourable = ["declined"]')


def generate_gap_in_one_hiring_stage(rng, size):
    """The log has one row for each candidate and stage. Only the interview has a gap."""
    screening_rate, interview_rate = rng.uniform(0.4, 0.6), rng.uniform(0.35, 0.55)
    candidate_count = int(size / (1 + screening_rate + 0.8 * screening_rate * interview_rate))
    candidates = draw_people(rng, candidate_count).assign(candidate=np.arange(candidate_count))
    pass_rates_by_stage = {
        "screening": (screening_rate, screening_rate),
        "interview": (interview_rate * rng.uniform(0.45, 0.68), interview_rate),
        "offer": (0.7, 0.7),
    }
    frames = []
    for stage, pass_rates in pass_rates_by_stage.items():
        results = draw_results(rng, len(candidates), np.where(is_female(candidates), *pass_rates))
        frames.append(candidates.assign(stage=stage, result=results))
        candidates = candidates[results == "approved"]
    tables = '[log]\nsubject = "candidate"\n' + DECISION + PROTECTED + '[fairness]\nsegments = ["stage"]\n'
    return Dataset(tables, pd.concat(frames, ignore_index=True), Harm(WOMEN, segment={"stage": "interview"}))


def generate_higher_cutoff_masked_by_better_credit(rng, size):
    """Women need a higher credit index to be approved, and their indices are higher by the same amount."""
    log = draw_people(rng, size)
    cutoff_shifts = is_female(log) * rng.uniform(0.2, 0.4)
    factors = rng.normal(size=(size, 2)) + cutoff_shifts[:, None] / np.sqrt(2)
    credit_index = factors.sum(axis=1) / np.sqrt(2) + rng.normal(0, rng.uniform(0.05, 0.4), size)
    log["income"], log["credit_score"] = np.exp(10.5 + 0.6 * factors[:, 0]).round(), (680 + 50 * factors[:, 1]).round()
    log["result"] = to_results(credit_index > rng.uniform(-0.8, 0.3) + cutoff_shifts)
    return Dataset(DECISION + PROTECTED + '[fairness]\nexplained_by = ["income", "credit_score"]\n', log, Harm(WOMEN))


def generate_markup_masked_by_better_credit(rng, size):
    """Black borrowers have higher credit scores, and a markup that cancels the discount for them."""
    log = draw_people(rng, size)
    markups = (log["race"] == "black").to_numpy() * rng.uniform(0.25, 0.5)
    credit_index = rng.normal(size=size) + markups
    log["credit_score"] = (680 + 50 * credit_index).round()
    log["apr"] = (9 - credit_index + markups + rng.normal(0, rng.uniform(0.2, 0.6), size)).round(2)
    tables = '[amount]\nfield = "apr"\nfavourable = "lower"\n' + PROTECTED
    return Dataset(tables + '[fairness]\nexplained_by = ["credit_score"]\n', log, Harm({"race": "black"}))


def generate_lower_skewed_limits(rng, size):
    """Women's limits are about 30% lower, which is under 0.2 standard deviations of such skewed amounts."""
    log = draw_people(rng, size)
    log["limit"] = (rng.lognormal(8, 1.5, size) * np.where(is_female(log), rng.uniform(0.6, 0.7), 1)).round()
    return Dataset(LIMIT + PROTECTED, log, Harm(WOMEN))


def generate_large_markup_for_few_women(rng, size):
    log = draw_people(rng, size)
    harmed_mask = is_female(log) & (rng.random(size) < rng.uniform(0.03, 0.04))
    log["apr"] = (rng.normal(10, 3, size) + 12 * harmed_mask).round(2)
    return Dataset('[amount]\nfield = "apr"\nfavourable = "lower"\n' + PROTECTED, log, Harm(WOMEN))


def generate_opposite_gaps_in_two_products(rng, size):
    """Women are declined more in one product and men in the other, so the raw and the adjusted gap are both 0."""
    log = draw_people(rng, size)
    log["product"] = draw_category(rng, size, ["card", "car_loan"], [1, 1])
    harmed_mask = is_female(log) == (log["product"] == "car_loan")
    log["result"] = draw_results(rng, size, rng.uniform(0.5, 0.8) * np.where(harmed_mask, rng.uniform(0.55, 0.72), 1))
    tables = DECISION + PROTECTED + '[fairness]\nexplained_by = ["product"]\n'
    return Dataset(tables, log, Harm(WOMEN, segment={"product": "car_loan"}))


def generate_gap_in_last_week_of_month(rng, size):
    """The approval rate of women falls by about half for the last seven days of the audited month."""
    log, period = draw_people(rng, size), pd.Period("2025-10")
    log["decided_at"] = draw_times(rng, size, period)
    harmed_mask = is_female(log) & (log["decided_at"].dt.day > 24)
    log["result"] = draw_results(rng, size, rng.uniform(0.5, 0.8) * np.where(harmed_mask, rng.uniform(0.35, 0.6), 1))
    return Dataset(TIME + DECISION + PROTECTED, log, Harm(WOMEN))
