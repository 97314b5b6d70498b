"""Random columns and system-file tables that several scenarios share."""

import numpy as np
import pandas as pd
from scipy import optimize, special

RACES = ["white", "black", "hispanic", "asian"]
WOMEN = {"sex": "female"}

DECISION = '[decision]\nfield = "result"\nfavourable = ["approved"]\nunfavourable = ["declined"]\n'
LIMIT = '[amount]\nfield = "limit"\nfavourable = "higher"\n'
OUTCOME = '[outcome]\nfield = "status"\nfavourable = ["repaid"]\nunfavourable = ["defaulted"]\n'
PROTECTED = "[protected]\nsex = {}\nrace = {}\n"
TIME = '[log]\ntime = "decided_at"\n'


def format_features(**types_by_name):
    return "[features]\n" + "".join(f'{name} = {{ type = "{type_}" }}\n' for name, type_ in types_by_name.items())


def draw_category(rng, size, values, weights):
    weights = np.asarray(weights, float)
    return pd.Categorical.from_codes(rng.choice(len(values), size, p=weights / weights.sum()), values)


def draw_people(rng, size, female_share=None, race_weights=None):
    """Return independent `sex` and `race` columns, with random group shares unless they are given."""
    female_share = female_share or rng.uniform(0.3, 0.6)
    race_weights = race_weights or rng.dirichlet([24, 6, 7, 3])
    return pd.DataFrame(
        {
            "sex": draw_category(rng, size, ["female", "male"], [female_share, 1 - female_share]),
            "race": draw_category(rng, size, RACES, race_weights),
        }
    )


def is_female(people):
    return (people["sex"] == "female").to_numpy()


def to_results(approved_mask):
    return pd.Categorical.from_codes(np.asarray(approved_mask, int), ["declined", "approved"])


def draw_results(rng, size, approval_rate):
    """Return `size` decisions. `approval_rate` is a probability, or an array with one for each row."""
    return to_results(rng.random(size) < approval_rate)


def draw_outcomes(rng, default_probabilities):
    defaulted_mask = rng.random(len(default_probabilities)) < default_probabilities
    return pd.Categorical.from_codes(np.asarray(defaulted_mask, int), ["repaid", "defaulted"])


def draw_reference_size(rng, size):
    """Return a row count from half to twice `size`, and at least 1,000."""
    return max(1000, int(size * 2 ** rng.uniform(-1, 1)))


def draw_times(rng, size, period):
    offsets = rng.integers(int((period.end_time - period.start_time).total_seconds()), size=size)
    return np.datetime64(period.start_time, "s") + np.sort(offsets)


def draw_history(rng, last_period, period_count, draw_period):
    """Concatenate `draw_period(period)` for `period_count` periods up to `last_period`, and add `decided_at`."""
    frames = []
    for period in pd.period_range(end=last_period, periods=period_count):
        frame = draw_period(period)
        frames.append(frame.assign(decided_at=draw_times(rng, len(frame), period)))
    return pd.concat(frames, ignore_index=True)


def scale_odds(probability, odds_ratio):
    return special.expit(special.logit(probability) + np.log(odds_ratio))


def compute_probabilities(log_odds, mean_probability):
    """Return the probabilities of `log_odds` plus the intercept that gives them the mean `mean_probability`."""
    intercept = optimize.brentq(lambda value: special.expit(log_odds + value).mean() - mean_probability, -20, 20)
    return special.expit(log_odds + intercept)
