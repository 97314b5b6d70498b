"""System files and two-month logs that combine the options at random."""

import numpy as np

from tests.support.audit_scenarios import (
    LOG_VARIANTS,
    MODEL_TABLES,
    OUTPUT_TABLES,
    add_estimated_attributes,
    add_estimation_fields,
    make_two_month_log,
    write_scenario_system,
)

# Smaller than the logs, so that every sample is a real selection.
SAMPLES = "[samples]\nexplanation = 150\nproxies = 300\njoint_drift = 240\nstress = 120\nrecourse = 30\n"
WEIGHTED_SEEDS = (3, 7, 10, 11)
ESTIMATED_SEEDS = (0, 4, 7)  # the last two have subjects, and the last one weights


def generate_audit(directory, seed):
    """Return a system file and a log. Seed 0 switches on every measure; the others cover the log variants."""
    rng = np.random.default_rng(seed)
    variant = list(LOG_VARIANTS)[seed % len(LOG_VARIANTS)]
    output, models = (str(rng.choice(list(tables))) for tables in (OUTPUT_TABLES, MODEL_TABLES))
    output, models = (output, models) if seed else ("all", "challenger")
    has_ids, has_subjects, is_weighted = seed % 4 != 3, seed % 3 == 1, seed in WEIGHTED_SEEDS

    def add_options(text):
        text = text.replace("[protected]\n", "[protected]\nrace = {}\n") + "[validation]\n" + SAMPLES
        text = text.replace("[log]\n", '[log]\nsubject = "who"\n') if has_subjects else text
        text = text.replace("[log]\n", '[log]\nweight = "w"\n') if is_weighted else text
        text = add_estimated_attributes(text) if seed in ESTIMATED_SEEDS else text
        text = text if has_ids else text.replace('id = "id"\n', "")
        return 'frameworks = ["nyc-local-law-144", "regulation-b"]\n' + text

    log = make_two_month_log(int(rng.integers(400, 700)), output, october_size=400, seed=seed)
    log["race"] = rng.choice(["White", "Black", "Asian", "Other"], len(log), p=[0.6, 0.3, 0.092, 0.008])
    log["who"] = rng.integers(0, len(log) // 2, len(log))
    log.loc[rng.random(len(log)) < 0.3 * (log["race"] == "Black"), "result"] = "no"
    system = write_scenario_system(directory, output, models, str(rng.choice(["0d", "20d"])), edit=add_options)
    log = log.assign(w=rng.lognormal(3, 0.5, len(log))) if is_weighted else log
    log = add_estimation_fields(log, rng) if seed in ESTIMATED_SEEDS else log
    return system, LOG_VARIANTS[variant](log)
