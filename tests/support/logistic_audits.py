"""Audits of a logistic model with named weights, for logs whose expected results follow from those weights."""

import numpy as np
import pandas as pd
from scipy.special import expit

from lookback.config import Bundle
from lookback.services.audits.file_audit import load_audit_context
from lookback.services.exports.decision_table import iter_decision_tables
from tests.support.onnx_models import build_linear_model, write_system

_HEADER = 'name = "t"\n[log]\nid = "id"\n[score]\nfield = "p"\nfavourable = "> {cutoff}"\n[models.m]\nfile = "m.onnx"\n'


def compute_scores(inputs, weights):
    return expit(sum(inputs[name].astype(float) * weight for name, weight in weights.items()))


def build_log(weights, **columns):
    log = pd.DataFrame(columns)
    return log.assign(p=compute_scores(log, weights).round(7), id=np.arange(len(log)))


def write_logistic_system(directory, weights, tables, cutoff=0.5):
    """Write the model and a system file. `tables` follows the model's keys."""
    text = _HEADER.format(cutoff=cutoff) + f"features = {list(weights)}\n{tables}"
    return write_system(directory, text, m=build_linear_model(list(weights.values())))


def load_decision_table(system, log):
    context, _ = load_audit_context(Bundle.load(system), log, None, None, {}, None)
    table = pd.concat(iter_decision_tables(context))
    return table.set_index(table["id"].astype(int)).sort_index()


def apply_plans(log, decision_table):
    """Return the rows of `log` that have a plan, before and after it."""
    plans = decision_table["recourse_changes"].dropna()
    before = log.loc[plans.index]
    after = before.astype(object)
    for index, plan in plans.items():
        for change in plan.split("; "):
            name, values = change.split(": ")
            value = values.split(" -> ")[1]
            after.loc[index, name] = value == "true" if value in ("true", "false") else float(value)
    return before, after.infer_objects()
