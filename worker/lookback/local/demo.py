"""The demo: ingestion, scheduling, audits and email delivery on private servers."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from lookback.errors import ServiceError
from lookback.local import loans
from lookback.local.mail_sink import MailSink
from lookback.local.processes import install_exit_signal_handlers
from lookback.local.servers import run_local_servers
from lookback.local.workers import run_workers
from lookback.period import Period
from lookback.results import Result
from lookback.services.audits import run_requests
from lookback.services.file_output import write_files
from lookback.services.ingestion.push import push_files
from lookback.services.systems.registration import migrate_database, register_system
from lookback.settings import Settings, WebSettings, copy_environment, install_settings

MONTH_COUNT = 4
DECISIONS_PER_MONTH = 6_000
AUDIT_TIMEOUT_SECONDS = 900  # allows for a slow or busy machine


class DemoServers(NamedTuple):
    temp_directory: Path  # contains `env`, which points a shell at the servers
    environment: dict[str, str]  # for child processes
    sink: MailSink


@contextmanager
def run_demo_servers(report_progress: Callable[[str], None]) -> Iterator[DemoServers]:
    """Run private servers with an empty database, and install their settings. Delete their data on exit."""
    with ExitStack() as stack:
        temp_directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lookback-demo-")))
        report_progress("Starting a private Postgres, Redis and SMTP server")
        servers = stack.enter_context(run_local_servers(temp_directory))
        sink = stack.enter_context(MailSink())
        environment = copy_environment(
            servers.settings | sink.settings | {"LOOKBACK_BROKER_URL": "", "TMPDIR": str(temp_directory)}
        )
        servers.write_env_file(temp_directory / "env")
        # The user's identity provider, public URL and signing key belong to their real service.
        settings = replace(Settings.from_environment(environment), web=WebSettings(), signing_credentials=None)
        stack.enter_context(install_settings(settings))
        migrate_database()
        yield DemoServers(temp_directory, environment, sink)


def list_past_months(month_count: int) -> list[Period]:
    """Return the last `month_count` complete months, oldest first."""
    months = [Period.from_date(datetime.now(UTC).date(), "month").get_previous()]
    while len(months) < month_count:
        months.insert(0, months[0].get_previous())
    return months


def check_run_errors() -> None:
    for run in run_requests.list_runs():
        if run["error"]:
            raise ServiceError(f"The run for {run['period']} failed: {run['error']}")


def run_demo(output_directory: Path, report_progress: Callable[[str], None]) -> Result:
    """Write the inputs, each emailed PDF and the last month's report to `output_directory`. Return the last result."""
    install_exit_signal_handlers()
    months = list_past_months(MONTH_COUNT)
    with ExitStack() as stack:
        temp_directory, environment, sink = stack.enter_context(run_demo_servers(report_progress))

        report_progress(f"Pushing {MONTH_COUNT} months of generated loan decisions to Redis")
        write_files(output_directory, {})
        system_path, log_paths = loans.write_example(output_directory / "inputs", months, DECISIONS_PER_MONTH)
        name, _ = register_system(system_path)
        push_files(name, log_paths, "decisions")

        report_progress("Starting Celery's workers and beat, which audit each month on schedule")
        # No graceful shutdown is needed, because the workers' state is deleted with `temp_directory`.
        workers = run_workers(temp_directory / "workers.log", stop_timeout=0, env=environment)
        *_, audit_worker, _ = stack.enter_context(workers)
        for index in range(MONTH_COUNT):
            audit_worker.wait_until(lambda: _is_email_received(sink, index), AUDIT_TIMEOUT_SECONDS)  # noqa: B023
            message = sink.messages[index]
            write_files(
                output_directory / "mail",
                {str(pdf.get_filename()): pdf.get_content() for pdf in message.iter_attachments()},
            )
            report_progress(f"Emailed: {message['Subject'].strip()}")
        documents = run_requests.get_documents(run_requests.list_runs(name)[0]["run"])
    write_files(output_directory, documents)
    return Result.from_json(documents["results.json"])


def _is_email_received(sink: MailSink, index: int) -> bool:
    """Return whether `sink` has the email at `index`. Raise `ServiceError` if any run has an error."""
    check_run_errors()
    return len(sink.messages) > index
