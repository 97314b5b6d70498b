"""A stage's failure whose figures are withheld is tracked like any other finding."""

import json

from lookback.services.reviews.findings import get_finding, list_findings
from tests.support.common import write_system_file
from tests.support.funnels import TABLES_BY_LAYOUT, convert_layout, format_system, make_candidates
from tests.support.service import ServiceTestClient, invoke_command


def test_withheld_failure_is_stored_continues_and_verifies(service, blank_pdf_renderer, tmp_path):
    text = format_system(TABLES_BY_LAYOUT["row_per_stage"], 'id = ["candidate", "stage"]\ntime = "at"')
    invoke_command("register", write_system_file(tmp_path, text))
    client = ServiceTestClient(tmp_path, "test")
    candidates = make_candidates({"a": (400, 200, 100, 50), "c": (70, 9, 9, 9)})
    for month in (1, 2):
        log = candidates.assign(candidate=candidates["candidate"] + 1000 * month, at=f"2025-0{month}-15")
        client.store(json.loads(convert_layout(log, "row_per_stage").to_json(orient="records")))
        result = client.run(f"2025-0{month}")
    assert [finding.trend for finding in result.findings] == ["continuing"]
    (finding,) = list_findings()
    assert "The rates are withheld" in finding.sentence
    assert [measure.value for measure in get_finding(finding.id).evidence] == [None]
    assert "verified\n" in invoke_command("verify", client.write_pdf(result))
