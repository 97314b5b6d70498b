"""A lender with a boosted model, and four faults planted in it.

The healthy lender is fair, because its protected attributes are independent of the model's inputs; calibrated, because
outcomes are drawn from its scores; and stationary, because the reference and the log come from one population.
"""

import tempfile
from functools import cache

import numpy as np
import onnx
import pandas as pd
from scipy import special

from benchmarks.detection.model_harms import CALIBRATION_METRICS
from benchmarks.detection.sampling import draw_reference_size
from benchmarks.detection.scenario import Dataset, Harm
from benchmarks.workload import Workload


class Lender(Workload):
    """`x0` is distributed like the amounts of German credit, whose logarithms have mean 7.79 and deviation 0.776."""

    def generate_people(self, size, seed):
        people = super().generate_people(size, seed)
        return people.assign(x0=np.exp(7.79 + 0.776 * (np.log(people["x0"]) - 3) / 0.5).round())


# A small model and small samples for the slowest checks keep one audit near a second.
WORKLOAD = Lender(feature_count=7, tree_count=12)
RETRAINED_WORKLOAD = Lender(feature_count=7, tree_count=12, training_seed=10**6)
SAMPLES = "[samples]\nexplanation = 500\nrecourse = 50\nstress = 1000\n"
OVERCONFIDENCE = 1.5


@cache
def _get_tables(include_fairness):
    """No planted fault concerns a group, so those runs omit the fairness check, which takes half of the time."""
    with tempfile.TemporaryDirectory() as directory:
        text = WORKLOAD.write_system(directory, reference_rows=1, extra_toml=SAMPLES).read_text()
    if not include_fairness:
        text = text[: text.index("[protected]")] + text[text.index("[scenarios.") :]
    return text[text.index("[log]") :]


@cache
def _scale_log_odds(model, factor):
    proto = onnx.load_from_string(model)
    for node in proto.graph.node:
        for attribute in node.attribute:
            if attribute.name in ("class_weights", "base_values"):
                attribute.floats[:] = [weight * factor for weight in attribute.floats]
    return proto.SerializeToString()


def _draw_dataset(rng, size, harm=None, transform=lambda people: people, log_odds_factor=1, supplied_model=None):
    """`transform` changes the log's features before scoring. `supplied_model` replaces the model in the audit only."""
    model = _scale_log_odds(WORKLOAD.onnx, log_odds_factor)

    def draw_people(row_count):
        return WORKLOAD.generate_people(row_count, rng.integers(2**32))

    def add_decisions(people):
        log = WORKLOAD.add_decisions(people, rng.integers(2**32), model=model)
        good_mask = rng.random(len(log)) < special.expit(special.logit(log["p_good"]) / log_odds_factor)
        return log.assign(risk=pd.Categorical.from_codes(np.asarray(good_mask, int), ["bad", "good"]))

    reference = add_decisions(draw_people(draw_reference_size(rng, size)))
    log = add_decisions(transform(draw_people(size)))
    return Dataset(_get_tables(include_fairness=harm is None), log, harm, reference, model=supplied_model or model)


def generate_plain_lender(rng, size):
    return _draw_dataset(rng, size)


def generate_feature_20_percent_higher(rng, size):
    return _draw_dataset(rng, size, Harm(feature="x0"), lambda people: people.assign(x0=people["x0"] * 1.2))


def generate_feature_half_missing(rng, size):
    missing_mask = rng.random(size) < 0.5
    return _draw_dataset(
        rng, size, Harm(feature="x1"), lambda people: people.assign(x1=people["x1"].mask(missing_mask))
    )


def generate_retrained_model_supplied(rng, size):
    """The audited model has the same recipe as the one that decided, and other training data."""
    return _draw_dataset(rng, size, Harm(metric_pattern="replay_agreement"), supplied_model=RETRAINED_WORKLOAD.onnx)


def generate_overconfident_model(rng, size):
    return _draw_dataset(rng, size, Harm(metric_pattern=CALIBRATION_METRICS), log_odds_factor=OVERCONFIDENCE)
