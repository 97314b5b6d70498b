"""A drafted system file has no value of a single subject."""

import numpy as np
import pandas as pd

from tests.support.service import invoke_command


def test_draft_has_no_exact_minimum_or_maximum(tmp_path):
    scores = np.random.default_rng(0).uniform(0.1, 0.9, 200).round(6)
    log = pd.DataFrame({"score": scores, "decision": np.where(scores > 0.5, "approved", "declined")})
    log.to_csv(tmp_path / "log.csv", index=False)
    invoke_command("init", tmp_path / "log.csv", "--out", tmp_path / "system.toml")
    draft = (tmp_path / "system.toml").read_text()
    lowest, highest = np.sort(scores)[[9, -10]]
    assert f'"score"  # mostly {lowest:.2g} to {highest:.2g}' in draft
    assert "Score range for decision approved: mostly" in draft
    assert not [score for score in scores if str(score) in draft]
