"""A full audit of a log that contains sentinel personal data, for the privacy and browser tests."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import lookback
from tests.support.common import copy_example

RARE_VALUES = {"region": "Tristan da Cunha", "creed": "Zoroastrian"}
OUTLIER = 71.234567


@pytest.fixture(scope="package")
def sentinel_audit(tmp_path_factory):
    directory = tmp_path_factory.mktemp("audit")
    system, path = copy_example(
        "insurance", directory, lambda text: text.replace("[protected]\n", "[protected]\ncreed = {}\n")
    )
    log = pd.read_csv(path)
    log["row"] = [f"SENTINEL-ID-{n:05}" for n in range(len(log))]
    log["surname"] = "Undeclared-Surname"
    log["creed"] = np.where(log.index % 2, "Ελληνορθόδοξος", "$5 <i>club")
    log["bmi"] += np.random.default_rng(0).uniform(1e-4, 9e-4, len(log)).round(7)  # makes each value unique
    log.loc[:3, "region"] = RARE_VALUES["region"]
    log.loc[4:12, "creed"] = RARE_VALUES["creed"]
    log.loc[20, "bmi"] = OUTLIER
    log.loc[21, "tier"] = "Garbled-Decision"
    log["children"] = log["children"].astype(object)
    log.loc[22, "children"] = "Garbled-Number"
    result = lookback.audit(system, log, out=directory / "out")
    assert not result.manifest.crashed
    return SimpleNamespace(
        log=log, result=result, output_directory=directory / "out", rare_values=RARE_VALUES, outlier=OUTLIER
    )
