"""Write decisions.csv: synthetic car-loan applications with names and ZIP codes, and a planted gap in the mark-up."""

import numpy as np
import pandas as pd

from lookback.records.estimation.tables import SHARE_SCALE, read_table

SIZE = 30_000
ZIP_RANGE = (60_000, 60_899)  # Chicago and its suburbs
GROUPS = ["white", "black", "api", "aian", "multiple", "hispanic"]
EXTRA_MARKUP = {"black": 0.35, "hispanic": 0.25}  # percentage points

rng = np.random.default_rng(0)


def draw_rows(table, weights, size):
    return table.iloc[rng.choice(len(table), size, p=weights / weights.sum())]


def read_names(table_name):
    return read_table(table_name).to_pandas()[:-1]  # the last row stands for all other names


areas = read_table("zcta_2020").to_pandas()
areas = areas[areas["area"].between(*ZIP_RANGE) & areas[GROUPS].any(axis=1)]
areas["white_share"] = areas["white"] / areas[GROUPS].sum(axis=1)
surnames = read_names("surnames_2010")
first_names = read_names("first_names_2018").merge(read_names("first_names_sex_2020"), on="name")

# Within a group, the area and the two names are independent, as BISG assumes.
groups = rng.choice(GROUPS, SIZE, p=areas[GROUPS].sum() / areas[GROUPS].sum().sum())
people = pd.DataFrame(index=range(SIZE))
for group in GROUPS:
    mask = groups == group
    homes = draw_rows(areas, areas[group], mask.sum())
    people.loc[mask, ["zip", "white_share"]] = homes[["area", "white_share"]].to_numpy()
    for field, table in (("first_name", first_names), ("last_name", surnames)):
        weights = table["count"] * (table[group] / SHARE_SCALE)
        people.loc[mask, field] = draw_rows(table, weights, mask.sum())["name"].str.title().to_numpy()

# Credit scores follow the area. The decision depends only on the credit score and the loan-to-value ratio.
credit_score = rng.normal(670 + 40 * people["white_share"], 55).clip(300, 850).round().astype(int)
loan_to_value = rng.normal(0.95, 0.15, SIZE).clip(0.3, 1.5).round(2)
is_approved = credit_score - 150 * (loan_to_value - 0.95) + rng.normal(0, 20, SIZE) > 620
markup = rng.gamma(6, 0.17, SIZE) + pd.Series(groups).map(EXTRA_MARKUP).fillna(0)

pd.DataFrame(
    {
        "application_id": [f"A{number:05}" for number in range(SIZE)],
        "decided_on": np.datetime64("2026-01-01") + np.sort(rng.integers(0, 365, SIZE)),
        "first_name": people["first_name"],
        "last_name": people["last_name"],
        "zip": people["zip"].astype(int),
        "credit_score": credit_score,
        "loan_to_value": loan_to_value,
        "term_months": rng.choice([48, 60, 72], SIZE),
        "decision": np.where(is_approved, "approved", "declined"),
        "percentage_point_markup": markup.round(2).where(is_approved),
    }
).to_csv("decisions.csv", index=False)
