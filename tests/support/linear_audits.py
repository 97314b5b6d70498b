"""System files and helpers for audits of a linear model, whose expected values follow from its weights."""

from lookback import pipeline
from lookback.config import Bundle
from lookback.services.audits.file_input import read_decision_log
from tests.support.common import run_checks
from tests.support.onnx_models import MODEL, SYSTEM, WEIGHTS, build_linear_model, write_system

CHALLENGER = '[models.v2]\nfile = "v2.onnx"\nchallenger = true\n'
CHALLENGER_WEIGHTS = [0.05, -0.1, 0.03]
NO_SCORE_SYSTEM = SYSTEM.replace('[score]\nfield = "p"\nfavourable = "> 0.5"\n', "")
AMOUNT_SYSTEM = 'name = "a"\n[amount]\nfield = "p"\nfavourable = "lower"\n' + SYSTEM[SYSTEM.index("[protected]") :]


def write_linear_system(directory, text, **models):
    """Write the system file `text` with v1.onnx and v2.onnx. `models` replaces those or adds others."""
    defaults = {"v1": build_linear_model(), "v2": build_linear_model(CHALLENGER_WEIGHTS)}
    return write_system(directory, text, **defaults | models)


def run_linear_audit(checks, directory, log, text=SYSTEM + MODEL, **models):
    return run_checks(checks, write_linear_system(directory, text, **models), log)


def build_linear_context(directory, log, text=SYSTEM + MODEL, shard_rows=1_000_000, **models):
    bundle = Bundle.load(write_linear_system(directory, text, **models))
    load_decisions = read_decision_log(bundle.system, log, None, {}, shard_rows=shard_rows).load_partitions
    return pipeline.build_audit_context(bundle, load_decisions, None)


def find_overall(result, metric, scenario=None, **criteria):
    return result.find_measure(metric=metric, scenario=scenario, group=None, **criteria)


def compute_max_margin_shift(log):
    """Return how far errors of 5% in income and debt can move the margin of the default model."""
    return 0.05 * (abs(WEIGHTS[0]) * log["income"] + abs(WEIGHTS[1]) * log["debt"])
