"""Run Aequitas's crosstabs on a CSV file. Print the minimum of three times and each group's false-negative rate."""

import json
import sys
import timeit

import pandas as pd
from aequitas.group import Group

frame = pd.read_csv(sys.argv[1])
seconds = min(timeit.repeat(lambda: Group().get_crosstabs(frame), number=1, repeat=3))
table = Group().get_crosstabs(frame)[0]
rates = table[["attribute_name", "attribute_value", "fnr"]].to_numpy().tolist()
print(json.dumps({"seconds": seconds, "rates": rates}))
