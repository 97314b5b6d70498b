"""The service behind `lookback demo --web`: private servers and workers, with a portfolio of generated systems."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from lookback.local import demo_portfolio
from lookback.local.demo import AUDIT_TIMEOUT_SECONDS, check_run_errors, run_demo_servers
from lookback.local.example_systems import LIMITS
from lookback.local.processes import Process, install_exit_signal_handlers
from lookback.local.workers import run_workers
from lookback.services.audits import run_requests


class DemoService(NamedTuple):
    directory: Path
    workers: list[Process]

    def fill_portfolio(self, report_progress: Callable[[str], None]) -> None:
        """Register the systems, and return once all their reports and reviews exist."""
        run_count = demo_portfolio.SCHEDULED_RUN_COUNT + 1
        report_progress(f"Generating four systems and {run_count} monthly reports, in about a minute")
        demo_portfolio.register_systems(self.directory)
        self._wait_for_runs(LIMITS.month_count, LIMITS.name)
        demo_portfolio.request_revision(self.directory)
        self._wait_for_runs(run_count)
        demo_portfolio.record_reviews()

    def _wait_for_runs(self, run_count: int, system_name: str | None = None) -> None:
        *_, audit_worker, _ = self.workers
        audit_worker.wait_until(lambda: _count_done_runs(system_name) >= run_count, AUDIT_TIMEOUT_SECONDS, interval=0.4)


@contextmanager
def run_demo_service(report_progress: Callable[[str], None]) -> Iterator[DemoService]:
    """Run an empty service, and install its settings."""
    install_exit_signal_handlers()
    with (
        run_demo_servers(report_progress) as (temp_directory, environment, _),
        # No graceful shutdown is needed, because the workers' state is deleted with `temp_directory`.
        run_workers(temp_directory / "workers.log", stop_timeout=0, env=environment) as workers,
    ):
        yield DemoService(temp_directory, workers)


def _count_done_runs(system_name: str | None = None) -> int:
    check_run_errors()
    return sum(run["state"] == "done" for run in run_requests.list_runs(system_name))
