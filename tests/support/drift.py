"""Runs the drift check on one generated log, against a reference file or against its earlier periods."""

import numpy as np
import pandas as pd

from tests.support.common import run_checks, write_system_file

DECISION_SYSTEM = 'name = "drift"\ndecision = { field = "result", favourable = ["yes"] }\n'


def make_results(size, approval_rate):
    return np.where(np.arange(size) < round(size * approval_rate), "yes", "no")


def run_against_reference(directory, tables, current, reference):
    """`current` and `reference` are dicts of columns. Unless they say otherwise, half of the decisions are "yes"."""
    log, reference_log = (_build_frame(columns) for columns in (current, reference))
    reference_log.to_csv(directory / "reference.csv", index=False)
    system = write_system_file(directory, f'reference = "reference.csv"\n{DECISION_SYSTEM}{tables}')
    return run_checks(["drift"], system, log)


def build_dated_log(columns_by_period):
    """Return a log from the columns of each period, which is keyed by its label, such as "2026-11"."""
    frames = [_build_frame(columns).assign(at=f"{label}-05"[:10]) for label, columns in columns_by_period.items()]
    return pd.concat(frames, ignore_index=True)


def write_dated_system(directory, tables, reference=None):
    if reference:
        _build_frame(reference).to_csv(directory / "reference.csv", index=False)
    reference_key = 'reference = "reference.csv"\n' if reference else ""
    return write_system_file(directory, f'{reference_key}{DECISION_SYSTEM}log.time = "at"\n{tables}')


def run_on_last_period(directory, tables, columns_by_period, reference=None):
    system = write_dated_system(directory, tables, reference)
    return run_checks(["drift"], system, build_dated_log(columns_by_period), period=max(columns_by_period))


def get_failures(result):
    return {(m.metric, m.feature) for m in result.select(status="fail")}


def _build_frame(columns):
    frame = pd.DataFrame(columns)
    return frame if "result" in frame else frame.assign(result=make_results(len(frame), 0.5))
