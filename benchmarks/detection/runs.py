"""One run: generate a scenario's dataset, apply the tools to it, and score each one."""

import tempfile
import time
from pathlib import Path

import msgspec

import lookback
from benchmarks.detection import usual_practice
from benchmarks.detection.registry import SCENARIOS


def audit_dataset(dataset):
    """Return the causes of the open findings, each as a dict. Raise `RuntimeError` if a check crashed."""
    with tempfile.TemporaryDirectory() as directory:
        period = None if dataset.period is None else str(dataset.period)
        result = lookback.audit(dataset.write_system(Path(directory)), dataset.log, period=period)
    if result.manifest.crashed:
        raise RuntimeError(f"Checks crashed: {result.manifest.crashed}")
    return [
        {"check": finding.check, **msgspec.to_builtins(cause)}
        for finding in result.open_findings
        for cause in finding.causes
    ]


def score_flagged_groups(flagged_groups, harm):
    """Return whether a group test raised an alarm or detected `harm`, or None if it does not apply.

    These tests know no segments or intersections, so they get credit for naming any part of the harmed group.
    """
    if flagged_groups is None or (harm and not harm.group):
        return None
    return any(harm is None or pair in harm.group.items() for pair in flagged_groups)


def run_audit_and_group_tests(name, size, seed):
    """Return the result row of Lookback, the four-fifths rule and the regression for one run.

    An audit that raises is a miss or a false alarm, whichever is the wrong answer for the scenario.
    """
    start = time.process_time()
    dataset = SCENARIOS[name].generate_dataset(size, seed)
    harm, failures, error = dataset.harm, [], None
    try:
        failures = [cause for cause in audit_dataset(dataset) if cause["metric"] not in dataset.true_failure_metrics]
    except Exception as exception:
        error = f"{type(exception).__name__}: {exception}"
    flagged = {
        "lookback": any(map(harm.matches, failures)) if harm else bool(failures or error),
        "four_fifths": score_flagged_groups(usual_practice.apply_four_fifths_rule(dataset), harm),
        "regression": score_flagged_groups(usual_practice.fit_group_regressions(dataset), harm),
    }
    details = {"failures": failures, "error": error, "cpu_seconds": round(time.process_time() - start, 2)}
    return {"scenario": name, "size": size, "seed": seed, "flagged": flagged, **details}


def run_evidently(find_drifted_columns, name, size, seed):
    """Return the result row of Evidently for one run. It applies to a harm only if a column may show that harm."""
    dataset = SCENARIOS[name].generate_dataset(size, seed)
    harm, flagged = dataset.harm, None
    expected_columns = {harm.feature, *harm.drifted_columns} - {None} if harm else None
    if (harm is None or expected_columns) and (columns := find_drifted_columns(dataset)) is not None:
        flagged = bool(expected_columns.intersection(columns) if harm else columns)
    return {"scenario": name, "size": size, "seed": seed, "flagged": {"evidently": flagged}}
