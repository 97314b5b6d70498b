"""Real decisions through Redis, Celery, Postgres and SMTP. The figures are ProPublica's."""

import lookback
from lookback.local.workers import start_worker
from lookback.results import Result
from lookback.services.audits import run_requests
from tests.support.common import copy_example, wait_until
from tests.support.service import invoke_command
from tests.support.workers import start_single_worker

BOTH_YEARS = "2013-01-01..2014-12-31"


def have_all_runs_finished():
    return all(run["finished_at"] for run in run_requests.list_runs())


def test_schedule_mails_each_year_and_a_run_on_repeated_records_equals_the_file_audit(service, tmp_path):
    system_path, log_path = copy_example("compas", tmp_path, lambda text: text.replace('"1m"', '"0s"'))
    invoke_command("register", system_path)
    invoke_command("push", "compas", log_path)
    with start_single_worker(tmp_path / "worker.log"), start_worker("beat", stop_timeout=0):
        expected = lookback.audit(system_path, log_path, period=BOTH_YEARS)
        wait_until(lambda: len(service.messages) >= 2 and have_all_runs_finished())
        invoke_command("push", "compas", log_path)
        invoke_command("run", "compas", "--period", BOTH_YEARS, "--out", tmp_path / "report")

    pdfs = [next(message.iter_attachments()) for message in service.messages]
    assert [pdf.get_filename() for pdf in pdfs] == ["compas-2013.pdf", "compas-2014.pdf"]
    assert all(pdf.get_content().startswith(b"%PDF") for pdf in pdfs)

    result = Result.from_json((tmp_path / "report" / "results.json").read_bytes())
    assert result.counts.received == result.counts.audited == 7214
    for race, published_counts in {"African-American": (1522, 3696), "Caucasian": (1600, 2454)}.items():
        rate = result.find_measure(metric="favourable_rate", group={"race": race})
        assert (rate.count, rate.n) == published_counts
    expected = Result.from_json(expected.to_json())
    assert (result.counts, result.measures) == (expected.counts, expected.measures)
