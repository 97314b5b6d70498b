"""Run Evidently's drift preset, with its defaults, for each line of stdin, and print the drifted columns as JSON.

A line is a JSON list of two Parquet paths: the reference and the current data.
"""

import json
import sys
import warnings

import pandas as pd
from evidently import DataDefinition, Dataset, Report
from evidently.presets import DataDriftPreset

warnings.simplefilter("ignore", RuntimeWarning)  # Its chi-square test divides by 0 for a new category.

for line in sys.stdin:
    reference, current = map(pd.read_parquet, json.loads(line))
    definition = DataDefinition(
        numerical_columns=list(reference.select_dtypes("number")),
        categorical_columns=list(reference.select_dtypes(exclude="number")),
    )
    datasets = [Dataset.from_pandas(frame, data_definition=definition) for frame in (current, reference)]
    tests = Report([DataDriftPreset()], include_tests=True).run(*datasets).dict()["tests"]
    failed_parameters = [test["metric_config"]["params"] for test in tests if test["status"].value == "FAIL"]
    print(json.dumps([parameters["column"] for parameters in failed_parameters if "column" in parameters]), flush=True)
