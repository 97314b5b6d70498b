"""Changing how a group of under ten subjects is treated changes nothing that any check in the registry publishes."""

import numpy as np
import pytest

from lookback import audit
from lookback.checks.registry import CHECKS
from lookback.rendering.environment import render_template
from lookback.rendering.pages.report import build_report_view
from lookback.rendering.report_email import render_report_email
from tests.support.audit_scenarios import (
    LOG_VARIANTS,
    MODEL_TABLES,
    OUTPUT_TABLES,
    add_estimated_attributes,
    add_estimation_fields,
    make_two_month_log,
    write_scenario_system,
)

pytestmark = pytest.mark.usefixtures("single_split")

SAMPLES = "[samples]\nexplanation = 80\nproxies = 300\njoint_drift = 240\nstress = 60\nrecourse = 20\n"
# A median cut-off is computed from everyone's scores, because it defines their decisions.
OUTPUTS = [name for name in OUTPUT_TABLES if name != "median"]
WEIGHTED_SEEDS = (3, 7, 8)
ESTIMATED_SEEDS = (0, 4, 7)  # the last two have subjects, and the last one weights


def generate_audit(directory, seed):
    """Return a system file, a log, and the mask of a small group in the audited month and in the one before."""
    rng = np.random.default_rng(seed)
    output, models = OUTPUTS[(seed + OUTPUTS.index("all")) % len(OUTPUTS)], list(MODEL_TABLES)[(seed + 2) % 5]

    def edit(text):
        text = text.replace("[protected]\n", "[protected]\nrace = {}\n") + "[validation]\n" + SAMPLES
        text = text.replace('favourable = ["yes"]', 'favourable = ["yes"]\nunfavourable = ["no", "never"]')
        text = text.replace("[log]\n", '[log]\nsubject = "who"\n') if seed % 3 == 1 else text
        text = text.replace('id = "id"\n', "") if seed % 4 == 3 else text
        text = text.replace("[log]\n", '[log]\nweight = "w"\n') if seed in WEIGHTED_SEEDS else text
        text = add_estimated_attributes(text) if seed in ESTIMATED_SEEDS else text
        return 'frameworks = ["nyc-local-law-144", "nist-ai-rmf", "regulation-b"]\n' + text

    log = make_two_month_log(500, output, october_size=400, seed=seed)
    log["race"], log["who"] = rng.choice(["White", "Black"], len(log)), log.index
    log.loc[rng.random(len(log)) < 0.2 * (log["race"] == "Black"), "result"] = "no"
    log = list(LOG_VARIANTS.values())[seed % len(LOG_VARIANTS)](log).copy()
    small_rows = [*rng.choice(500, rng.integers(1, 6), replace=False), *500 + rng.choice(400, 4, replace=False)]
    log.loc[small_rows, "race"] = "Sealander" if seed % 2 else None
    system = write_scenario_system(directory, output, models, "20d" if seed % 2 else "0d", edit=edit)
    log = log.assign(w=rng.lognormal(3, 0.5, len(log))) if seed in WEIGHTED_SEEDS else log
    log = add_estimation_fields(log, rng) if seed in ESTIMATED_SEEDS else log
    return system, log, log.index.isin(small_rows)


def change_treatment(log, row_mask, seed):
    rng, changed = np.random.default_rng(seed), log.copy()
    rows = log[row_mask]
    changed.loc[row_mask, "result"] = np.where(rows["result"] == "yes", rng.choice(["no", "never"], len(rows)), "yes")
    changed.loc[row_mask, "repaid"] = 1 - rows["repaid"].fillna(0)
    changed.loc[row_mask, "why"] = rng.choice(["income", "age"], len(rows))
    for column in ("p", "price", "cost"):
        changed.loc[row_mask, column] = rng.normal(0, 1000, len(rows))
    return changed


def render_outputs(result):
    html = render_template("report.html", build_report_view(result), logo_url=None, is_screen=False)
    return html, render_report_email(result)


@pytest.mark.parametrize("seed", range(len(LOG_VARIANTS)))
def test_treatment_of_small_group_changes_no_output(tmp_path, seed):
    system, log, small_mask = generate_audit(tmp_path, seed)
    before, after = (audit(system, rows, period="2026-11") for rows in (log, change_treatment(log, small_mask, seed)))
    assert not before.manifest.crashed
    assert before.counts.suppressed >= small_mask[:500].sum()
    if seed == 0:
        assert {m.check for m in before.measures if m.value is not None} == {check.name for check in CHECKS}
        assert before.find_measure(metric="protected_reason_rate").value is not None
        assert before.find_measure(metric="impact_ratio", group={"ethnicity": "black"}).value is not None
    assert [pair for pair in zip(before.measures, after.measures, strict=False) if pair[0] != pair[1]] == []
    assert before.to_dict() == after.to_dict()
    assert render_outputs(before) == render_outputs(after)
