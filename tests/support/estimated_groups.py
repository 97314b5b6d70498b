"""Applicants whose true groups are known to the test and only estimated by the audit."""

import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import optimize

from lookback import pipeline
from lookback.analysis.estimated.margins import Variable, list_estimated_margins
from lookback.config import Bundle
from lookback.services.audits.file_input import read_decision_log
from tests.support.common import PUBLIC_DATA, write_system_file
from tests.support.fairness import DECISION_SYSTEM

BLACK, WHITE = {"race": "black"}, {"race": "white"}
BISG_TABLE = (
    '[protected]\nrace = { estimate = "bisg", surname = "last_name", zip = "zip", zip_year = 2010, '
    'reference = "white" }\n'
)
SUPPLIED_TABLE = '[protected]\ng = { probabilities = { a = "p_a", b = "p_b" } }\n'
# The true impact ratio of Black to White voters, and the favourable rate that Black voters lose within any one area.
PLANTED_CASES = {
    "no_gap": (1.0, 0.0),
    "by_race": (0.6, 0.28),
    "by_area": (0.788, 0.0),
    "by_race_and_area": (0.685, 0.14),
    "by_race_offset_by_area": (0.745, 0.28),
}

_SURNAMES = "Olson Yoder Miller Smith Brown Jackson Washington Jefferson Garcia Hernandez Nguyen Patel Lee Meyer"
_ZIP_CODES = """
    02139 10025 10027 11212 19104 20011 21215 27601 27707 28205 30311 30318 33125 38109 44105 48221 53206 55406 60614
    60619 63108 64130 70119 75216 77021 78521 80205 85033 90011 90043 91754 94112 94605 97211 98118 99203
"""


def estimate_probabilities(log):
    """Return the BISG probabilities and the area's shares of each row of `log`, with a column for each group."""
    with tempfile.TemporaryDirectory() as directory:
        (shard,) = build_estimated_context(Path(directory), log[["last_name", "zip"]].assign(ok=1)).shards
    estimates = shard.decisions.estimates["race"].select_rows(np.argsort(get_row_indices(shard)))
    arrays = (estimates.probabilities, estimates.area_shares)
    return tuple(pd.DataFrame(array, log.index, list(estimates.group_names)) for array in arrays)


@cache
def _list_profiles():
    profiles = pd.MultiIndex.from_product([_SURNAMES.split(), _ZIP_CODES.split()], names=["last_name", "zip"])
    profiles = profiles.to_frame(index=False)
    probabilities, area_shares = estimate_probabilities(profiles)
    return profiles.assign(black_share=area_shares["black"]), probabilities


def draw_applicants(rng, size):
    """Return `last_name`, `zip`, the area's `black_share`, and a `true_race` drawn from the BISG probabilities."""
    profiles, probabilities = _list_profiles()
    rows = rng.integers(len(profiles), size=size)
    codes = (probabilities.to_numpy()[rows].cumsum(axis=1)[:, :-1] < rng.random((size, 1))).sum(axis=1)
    return profiles.iloc[rows].reset_index(drop=True).assign(true_race=probabilities.columns[codes])


def draw_supplied(rng, size, concentration=0.5):
    """Return calibrated probabilities `p_a` and `p_b`, and `is_a`, the true group."""
    probabilities = rng.beta(concentration, concentration, size).round(4)
    return pd.DataFrame({"p_a": probabilities, "p_b": 1 - probabilities, "is_a": rng.random(size) < probabilities})


def draw_flags(rng, probabilities):
    return (rng.random(len(probabilities)) < probabilities).astype(int)


@cache
def load_voters():
    """Return McCartan's 5,000 pseudo-voters: `last_name`, `zip`, `true_race` and the area's `black_share`."""
    voters = pd.read_csv(PUBLIC_DATA / "voters" / "pseudo_voters.csv.gz", dtype=str, keep_default_na=False)
    voters = voters.rename(columns={"race": "true_race"}).drop(columns="turnout")
    return voters.assign(black_share=estimate_probabilities(voters)[1]["black"])


def compute_planted_rates(people, case):
    """Return each person's probability of approval. It is linear in `black_share`, with the slope that `case` needs."""
    true_ratio, race_effect = PLANTED_CASES[case]
    black_mask, white_mask = (people["true_race"] == race for race in ("black", "white"))
    area_offsets = people["black_share"] - people["black_share"][white_mask].mean()

    def compute_rates(slope):
        return (0.7 - race_effect * black_mask + slope * area_offsets).clip(0, 1)

    def compute_ratio_error(slope):
        rates = compute_rates(slope)
        return rates[black_mask].mean() / rates[white_mask].mean() - true_ratio

    return compute_rates(optimize.brentq(compute_ratio_error, -1.5, 1.5)).to_numpy()


def estimate_planted_ratios(directory, rng, case, draw_count):
    """Return, for each draw of the voters' decisions, the corrected ratio, its 95% interval and the weighted one."""
    voters = load_voters()
    rates = compute_planted_rates(voters, case)
    context = build_estimated_context(directory, voters.assign(ok=1))
    (margin,) = list_estimated_margins(context)
    black_index, references = margin.groups.index(BLACK), np.full(len(margin.groups), margin.groups.index(WHITE))
    rows = []
    for _ in range(draw_count):
        variable = Variable(partial(_get_row_values, draw_flags(rng, rates)))
        corrected, weighted = (
            margin.estimate_means(variable, estimator).estimate_ratios(references, 0.95).get_fields(black_index)
            for estimator in ("corrected", "weighted")
        )
        rows.append(corrected | {"weighted": weighted["value"]})
    return pd.DataFrame(rows)


def build_estimated_context(directory, log, tables=BISG_TABLE):
    """Return the context of `log`. Each row's score is its index, because the decisions are in another order."""
    bundle = Bundle.load(write_system_file(directory, DECISION_SYSTEM + '[score]\nfield = "index"\n' + tables))
    decision_log = read_decision_log(bundle.system, log.assign(index=range(len(log))), None, {})
    return pipeline.build_audit_context(bundle, decision_log.load_partitions, None)


def get_row_indices(shard):
    return shard.decisions.get_column("score").astype(int)


def _get_row_values(values, shard):
    return values[get_row_indices(shard)].astype(float)
