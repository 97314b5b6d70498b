"""The CSI of a scorecard's characteristic is computed on the card's own bins."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

from lookback.settings import Settings, install_settings
from tests.support import lender
from tests.support.common import run_checks

SCORECARD = """\
Characteristic,Bin,Points
Base points,,500
Months on file,<24,0
,24-<60,12
,60+,12
,No file (-9),4
Income,"under 30,000",0
,"30,000 or more",20
"""


def count_bins(log):
    months = log["file_age"]
    return {
        "file_age": [
            months.between(0, 23).sum(),
            months.between(24, 59).sum(),
            (months >= 60).sum(),
            (months < 0).sum(),
        ],
        "income": [(log["income"] < 30_000).sum(), (log["income"] >= 30_000).sum(), log["income"].isna().sum()],
    }


@pytest.mark.parametrize("shard_rows", ["100000", "500"])
def test_index_is_that_of_the_bins_of_the_scorecard(tmp_path, shard_rows):
    reference, log = lender.make_development_sample(1500), lender.make_applications(2000)
    log["file_age"] = log["file_age"].mask(log["file_age"] > 0, log["file_age"] // 2)
    (tmp_path / "card.csv").write_text(SCORECARD)
    system = lender.write_lender(tmp_path, reference, lambda text: text + '[models.v1]\nfile = "card.csv"\n')
    with install_settings(Settings.from_environment({"LOOKBACK_SHARD_ROWS": shard_rows})):
        result = run_checks(["validation"], system, log, as_of=date(2027, 1, 1))
    measures = {m.feature: m for m in result.select(metric="characteristic_psi", scenario=None)}
    assert measures["file_age"].detail.bands == ["<24", "24-<60", "60+", "No file (-9)"]
    assert measures["income"].detail.bands == ["under 30,000", "30,000 or more", "in no bin"]
    assert measures["channel"].detail.bands == ["B", "K", "W"]
    for feature in ("file_age", "income"):
        now, then = (pd.Series(count_bins(side)[feature]) for side in (log, reference))
        assert (measures[feature].detail.now, measures[feature].detail.then) == (now.tolist(), then.tolist())
        now, then = now / now.sum(), then / then.sum()
        assert measures[feature].value == pytest.approx(((now - then) * np.log(now / then)).sum(), rel=0.02, abs=1e-4)
