"""Write decisions.csv from ProPublica's compas-scores-two-years.csv, without names, birth dates or case numbers."""

import sys

import pandas as pd

COLUMNS = [
    "id", "compas_screening_date", "sex", "age", "race", "juv_fel_count", "juv_misd_count", "juv_other_count",
    "priors_count", "c_charge_degree", "decile_score", "score_text", "two_year_recid",
]  # fmt: skip

pd.read_csv(sys.argv[1])[COLUMNS].to_csv("decisions.csv", index=False)
