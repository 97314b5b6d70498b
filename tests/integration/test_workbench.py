"""The workbench of a registered system."""

import pytest

from lookback.errors import InputError
from tests.support.onnx_models import MODEL, build_linear_model
from tests.support.service import ServiceTestClient, count_rows, execute_sql, invoke_command, make_decisions
from tests.support.workbench import read_spec


@pytest.mark.usefixtures("service", "blank_pdf_renderer")
def test_registered_system_uses_its_latest_unfiltered_report(tmp_path):
    (tmp_path / "v1.onnx").write_bytes(build_linear_model([0.01]).SerializeToString())
    client, path = ServiceTestClient(tmp_path).register(MODEL), tmp_path / "sample.html"
    with pytest.raises(InputError, match="has no report and no reference"):
        invoke_command("workbench", "sample", "--out", path)

    for index, month in enumerate(["2025-02", "2025-01", "2025-03"]):
        client.store(make_decisions(400, f"{month}-15T12:00:00", first_number=400 * index))
        client.run(month, **({"where": {"sex": "f"}} if month == "2025-03" else {}))
    email_count = count_rows("outbox")
    invoke_command("workbench", "sample", "--out", path)

    html = path.read_text()
    assert "From the audit: February 2025" in html
    assert "Adverse impact ratio" in html
    assert "cust-" not in html
    assert all(100 <= amount <= 136 for (amount,) in read_spec(path)["shap"]["background"])
    assert count_rows("outbox") == email_count
    assert execute_sql("SELECT count(*) FROM events WHERE action = 'workbench'") == [(1,)]
