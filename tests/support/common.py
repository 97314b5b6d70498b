"""Helpers that tests share."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from lookback import pipeline
from lookback.checks.registry import CHECKS
from lookback.config import Bundle
from lookback.services.audits.file_audit import load_audit_context

ROOT = Path(__file__).parents[2]
PUBLIC_DATA = Path(os.environ.get("LOOKBACK_TEST_DATA", ROOT.parent / "shared" / "data"))


def get_public_data(name):
    """Return the path of a public data set. If it is absent, skip the test, or fail it in CI."""
    path = PUBLIC_DATA / name
    if not path.exists():
        abort_test = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        abort_test(f"needs the public data set {name}: see CONTRIBUTING.md")
    return path


def copy_example(name, directory, edit=lambda text: text):
    """Copy an example's system file to `directory`, beside its data. Return its path and that of the log."""
    data = get_public_data(name)
    directory.mkdir(parents=True, exist_ok=True)
    for path in data.iterdir():
        (directory / path.name).symlink_to(path)
    system = directory / f"{name}.toml"
    system.write_text(edit((ROOT / "examples" / name / system.name).read_text()))
    return system, directory / "decisions.csv"


def write_system_file(directory, text):
    path = directory / "system.toml"
    path.write_text(text)
    return path


def run_cli(*arguments, status=0, env=None):
    """Run `lookback` in a subprocess, and assert its exit `status` unless that is None."""
    process = subprocess.run(
        [sys.executable, "-m", "lookback", *map(str, arguments)], capture_output=True, text=True, timeout=600, env=env
    )
    assert status in (process.returncode, None), process.stdout + process.stderr
    assert "Traceback" not in process.stderr
    return process


def wait_until(condition, timeout_seconds=180):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was not met within {timeout_seconds} s"
        time.sleep(0.1)
    return result


def run_checks(names, system, records, *, outcomes=None, period=None, where=None, as_of=None):
    """Run an audit with only the named checks, and assert that none crashed and that no two measures share a key."""
    context, _ = load_audit_context(Bundle.load(system), records, outcomes, period, where or {}, as_of)
    checks = {check.name: check for check in CHECKS}
    result = pipeline.run_audit(context, [checks[name] for name in names])
    assert not result.manifest.crashed
    keys = [measure.key for measure in result.measures]
    assert len(keys) == len(set(keys))
    return result
