"""Small systems and logs for the tests of the fairness and Local Law 144 checks."""

import pandas as pd

from tests.support.common import run_checks, write_system_file

DECISION_SYSTEM = """
name = "test"
[decision]
field = "ok"
favourable = [1]
"""
DATED_SYSTEM = DECISION_SYSTEM + '[log]\ntime = "at"\n'
OUTCOME_TABLE = '[outcome]\nfield = "y"\nfavourable = [1]\n'
PROTECTED_TABLE = "[protected]\ng = {}\n"
GROUP_A = {"g": "a"}


def make_group_log(counts, attributes=("g",)):
    """Return a log from {group: (favourable count, size)}. With several `attributes`, each group is a tuple."""
    rows = [
        (*((group,) if len(attributes) == 1 else group), int(index < favourable_count))
        for group, (favourable_count, size) in counts.items()
        for index in range(size)
    ]
    return pd.DataFrame(rows, columns=[*attributes, "ok"])


def make_monthly_log(counts, months):
    """Return the log of `make_group_log(counts)`, repeated in each of the `months` of 2026."""
    return pd.concat([make_group_log(counts).assign(at=f"2026-{month:02}-15") for month in months], ignore_index=True)


def run_fairness_checks(directory, log, tables=PROTECTED_TABLE, system=DECISION_SYSTEM, **options):
    """Audit `log` with the system file `system` + `tables`."""
    return run_checks(["fairness", "local_law_144"], write_system_file(directory, system + tables), log, **options)
