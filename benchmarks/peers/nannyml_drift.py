"""Time NannyML's univariate KS and chi-square drift. Arguments: reference path, current path and repeat count."""

import json
import sys
import time
import warnings

import nannyml
import pandas as pd

warnings.simplefilter("ignore")  # NannyML warns about chunk_number=1.


def compute_statistics(reference, current):
    calculator = nannyml.UnivariateDriftCalculator(
        column_names=list(reference),
        continuous_methods=["kolmogorov_smirnov"],
        categorical_methods=["chi2"],
        chunk_number=1,
    )
    row = calculator.fit(reference).calculate(current).data.iloc[-1]
    return {column: value for (column, _, field), value in row.items() if field == "value"}


frames = [pd.read_parquet(path) for path in sys.argv[1:3]]
compute_statistics(*(frame.head(2000) for frame in frames))
durations = []
for _ in range(int(sys.argv[3])):
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    answer = compute_statistics(*frames)
    durations.append((time.perf_counter() - wall_start, time.process_time() - cpu_start))
print(json.dumps({"time": min(durations), "answer": answer}))
