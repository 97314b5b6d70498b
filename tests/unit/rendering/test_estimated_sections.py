"""An estimated attribute adds only a note to the sections that cannot compare its groups."""

import re

import numpy as np
import pytest

from tests.support.audit_scenarios import (
    add_estimated_attributes,
    add_estimation_fields,
    make_two_month_log,
    write_scenario_system,
)
from tests.support.common import run_checks
from tests.support.reports import render_section

pytestmark = pytest.mark.usefixtures("single_split")

CHECK_NAMES = ["drift", "stress", "versions", "explanation", "recourse"]
SAMPLES = "[samples]\nexplanation = 150\njoint_drift = 240\nstress = 120\nrecourse = 30\n"


def list_table_rows(directory, log, edit):
    system = write_scenario_system(directory, edit=lambda text: edit(text) + SAMPLES)
    result = run_checks(CHECK_NAMES, system, log, period="2026-11")
    return {name: re.findall("<tr.*?</tr>", render_section(result, name), re.DOTALL) for name in CHECK_NAMES}


def test_unassessed_attribute_adds_no_row_to_a_table(tmp_path):
    log = add_estimation_fields(make_two_month_log(500, october_size=300), np.random.default_rng(0))

    expected = list_table_rows(tmp_path, log, str)

    assert expected["stress"]
    assert list_table_rows(tmp_path, log, add_estimated_attributes) == expected
