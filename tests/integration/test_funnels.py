"""A funnel whose stage records arrive through Redis at different times."""

import json

import numpy as np
import pandas as pd
import pytest

from tests.support.common import run_checks
from tests.support.funnels import STAGES, TABLES_BY_LAYOUT, convert_layout, draw_candidates, format_system
from tests.support.service import ServiceTestClient

LOG_KEYS = 'id = ["candidate", "stage"]\ntime = "at"\nrequisition = "requisition"'


@pytest.mark.usefixtures("blank_pdf_renderer")
def test_each_stage_counts_in_its_own_month_and_equals_the_file_audit(service, tmp_path):
    candidates = draw_candidates(np.random.default_rng(0), 1500)
    log = convert_layout(candidates, "row_per_stage")
    log["at"] = log["stage"].map(dict(zip(STAGES, ["2025-01-10", "2025-01-25", "2025-02-05"], strict=True)))
    system = format_system(TABLES_BY_LAYOUT["row_per_stage"], LOG_KEYS)
    client = ServiceTestClient(tmp_path, "test").register(edit=lambda text: system)
    for stage in ("interview", "offer", "screen", "interview"):  # out of order, and one stage twice
        client.store(json.loads(log[log["stage"] == stage].to_json(orient="records")))

    results = {period: client.run(period) for period in ("2025-01", "2025-02", "2025-Q1")}

    decided_counts = {stage: candidates[stage].isin(["pass", "fail"]).sum() for stage in STAGES}
    sizes = {
        period: pd.Series({m.target: m.n for m in result.select(metric="favourable_rate", group=None, scenario=None)})
        for period, result in results.items()
    }
    assert sizes["2025-01"].add(sizes["2025-02"], fill_value=0).to_dict() == sizes["2025-Q1"].to_dict()
    assert sizes["2025-Q1"][STAGES].to_dict() == decided_counts
    assert sizes["2025-02"]["offer"] == decided_counts["offer"]
    for period, result in results.items():
        assert not result.manifest.crashed
        from_file = run_checks(["fairness"], client.system_path, log, period=period)
        assert (result.counts, result.select(check="fairness")) == (from_file.counts, from_file.measures)
