"""An unused field that looks like a count or a weight is named."""

import numpy as np
import pandas as pd
import pytest

from lookback.errors import InputError
from lookback.records.multiplicity_detection import classify_multiplicity_field
from tests.support.common import run_checks, write_system_file

SYSTEM = 'name = "t"\n[decision]\nfield = "result"\nfavourable = ["yes"]\n[protected]\nsex = {}\n'
TABLE = pd.DataFrame({"sex": list("mmff") * 10, "result": ["yes", "no"] * 20})


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("Freq", [512, 313, 89, 0], "count"),
        ("Number of applicants", [100, 100], "count"),
        ("n", [1, 2, 2], "count"),
        ("n", range(1, 50), None),
        ("count", [1, 1, 1], None),
        ("count", [0.5, 1.25], None),
        ("count", [np.nan, np.nan, 3], None),
        ("late_payment_count", [0, 3, 1], None),
        ("sample_weight", [80, 70, 95], "weight"),
        ("weight", [0.4, 1.7, 12], "weight"),
        ("Weight", [80, 70, 95], None),
        ("weight", [2, 2], None),
        ("weight", [-0.3, 0.7], None),
    ],
)
def test_field_is_classified_by_name_and_values(name, values, expected):
    assert classify_multiplicity_field(name, np.array(values, float)) == expected


@pytest.mark.parametrize(("name", "key"), [("count", "count"), ("sampling_weight", "weight")])
def test_file_audit_stops_until_the_field_is_declared_or_ruled_out(tmp_path, name, key):
    table = TABLE.assign(**{name: [70, 30, 35, 65] * 10})

    def audit_table(tables):
        result = run_checks(["fairness"], write_system_file(tmp_path, SYSTEM + tables), table)
        return result.find_measure(metric="favourable_rate", group={"sex": "f"}).value

    with pytest.raises(InputError, match=f'set log.{key} = "{name}". If it is not, set log.{key} = false'):
        audit_table("")
    assert audit_table(f'[log]\n{key} = "{name}"') == pytest.approx(0.35)
    assert audit_table(f"[log]\n{key} = false") == 0.5
    assert audit_table(f'[features]\n{name} = {{ type = "number" }}') == 0.5
