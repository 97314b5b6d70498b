"""The system packages that scripts/setup installs. Its PATH has only stubs, so it cannot change this machine."""

import shutil
import subprocess

import pytest

from tests.support.common import ROOT

STUBS = {
    "apt-get": "",
    "dpkg-query": "echo not-installed",
    "id": "echo 1000",
    "initdb": "",
    "python3": '[ "$1" = -c ]',  # fails at `-m venv`, which ends the script
    "sudo": 'exec "$@"',
    "systemctl": "",
}


def run_setup(tmp_path, stubs):
    """Return the script's standard error, and the command line of each call of a stub."""
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    (bin_directory := tmp_path / "bin").mkdir()
    for name in ("bash", "cat", "cksum", "dirname", "env", "true"):
        (bin_directory / name).symlink_to(shutil.which(name))
    for name, body in stubs.items():
        if body is not None:
            (bin_directory / name).write_text(f'#!/bin/sh\necho "{name} $*" >> {tmp_path}/calls\n{body}\n')
            (bin_directory / name).chmod(0o755)
    process = subprocess.run(
        [tmp_path / "scripts/setup"], env={"PATH": str(bin_directory)}, capture_output=True, text=True
    )
    return process.stderr, (tmp_path / "calls").read_text().splitlines()


def test_existing_server_is_neither_installed_nor_stopped(tmp_path):
    _, calls = run_setup(tmp_path, STUBS)
    [installation] = [call.split() for call in calls if call.startswith("apt-get install")]
    assert {"redis-server", "libpango-1.0-0"} <= set(installation)
    assert "postgresql" not in installation
    assert [call for call in calls if call.startswith("systemctl")] == ["systemctl disable --now redis-server"]


@pytest.mark.parametrize("sudo", [None, "exit 1"], ids=["not installed", "refused"])
def test_user_without_sudo_gets_the_command_for_an_administrator(tmp_path, sudo):
    stderr, calls = run_setup(tmp_path, STUBS | {"sudo": sudo})
    assert "Ask an administrator to run:\n  apt-get install --no-install-recommends redis-server libpango" in stderr
    assert not [call for call in calls if "apt-get" in call]
