"""Time Evidently's drift preset with its defaults. Arguments: reference path, current path and repeat count."""

import json
import sys
import time

import pandas as pd
from evidently import DataDefinition, Dataset, Report
from evidently.presets import DataDriftPreset


def find_drifted_columns(reference, current):
    definition = DataDefinition(
        numerical_columns=list(reference.select_dtypes("number")),
        categorical_columns=list(reference.select_dtypes("category")),
    )
    datasets = [Dataset.from_pandas(frame, data_definition=definition) for frame in (current, reference)]
    metrics = Report([DataDriftPreset()]).run(*datasets).dict()["metrics"]
    column_metrics = [metric for metric in metrics if "column" in metric["config"]]
    # At this size the preset uses distances, so a column is flagged when its value reaches the threshold.
    return sorted(
        metric["config"]["column"] for metric in column_metrics if metric["value"] >= metric["config"]["threshold"]
    )


frames = [pd.read_parquet(path) for path in sys.argv[1:3]]
find_drifted_columns(*(frame.head(2000) for frame in frames))
durations = []
for _ in range(int(sys.argv[3])):
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    answer = find_drifted_columns(*frames)
    durations.append((time.perf_counter() - wall_start, time.process_time() - cpu_start))
print(json.dumps({"time": min(durations), "answer": answer}))
