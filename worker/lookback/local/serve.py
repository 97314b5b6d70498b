"""The service as a foreground process that supervises its workers and, optionally, its servers."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from lookback import smtp
from lookback.errors import InputError
from lookback.local.processes import install_exit_signal_handlers
from lookback.local.servers import run_local_servers
from lookback.local.workers import run_workers, supervise_processes
from lookback.services.audits.run_requests import list_runs
from lookback.services.systems.registration import migrate_database
from lookback.settings import Settings, copy_environment, get_settings, install_settings


def run_service(
    data_directory: Path | None, report_progress: Callable[[str], None], *, servers_only: bool = False
) -> None:
    if servers_only and data_directory is None:
        raise InputError("--servers-only requires --local DIR.")
    install_exit_signal_handlers()
    with ExitStack() as stack:
        processes = []
        environment = None  # the workers inherit this process's environment
        if data_directory is not None:
            servers = stack.enter_context(run_local_servers(data_directory))
            processes += [servers.postgres, servers.redis]
            environment = copy_environment(servers.settings)
            stack.enter_context(install_settings(Settings.from_environment(environment)))
            migrate_database()
            servers.write_env_file(data_directory / "env")
            report_progress(f"Postgres and Redis are up. In another shell, run: . {data_directory / 'env'}")
        if not servers_only:
            _validate_settings(report_progress)
            processes += stack.enter_context(run_workers(env=environment))
            report_progress("Workers and beat are running. Ctrl-C stops them.")
        supervise_processes(processes)


def _validate_settings(report_progress: Callable[[str], None]) -> None:
    """Report an invalid setting or outdated schema at startup, instead of in the workers' logs."""
    get_settings().require_redis_url()
    list_runs(limit=1)
    try:
        smtp.validate_settings()
    except InputError as error:  # reports are still generated, and their emails stay in the outbox
        report_progress(f"No email will be sent. {error}")
