"""Run other tools in separate virtual environments, because their required versions conflict with Lookback's.

benchmarks/peers/NAME.txt lists the exact versions for one environment. It is built on first use, under .peers/ or
$LOOKBACK_PEERS, and rebuilt when that file changes.
"""

import fcntl
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

PEERS_DIRECTORY = Path(__file__).parent / "peers"
ENVIRONMENTS_DIRECTORY = Path(os.environ.get("LOOKBACK_PEERS", Path(__file__).parent.parent / ".peers"))
_NO_TELEMETRY = {"DO_NOT_TRACK": "1", "EVIDENTLY_DISABLE_TELEMETRY": "1", "NML_DISABLE_USAGE_LOGGING": "1"}


def build_environment_variables() -> dict[str, str]:
    return os.environ | _NO_TELEMETRY


def ensure_environment(name: str) -> Path:
    """Build the environment `name` if it is missing or outdated, and return its interpreter."""
    requirements, environment_directory = PEERS_DIRECTORY / f"{name}.txt", ENVIRONMENTS_DIRECTORY / name
    interpreter, installed_requirements = (
        environment_directory / "bin" / "python",
        environment_directory / "installed.txt",
    )
    ENVIRONMENTS_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with (ENVIRONMENTS_DIRECTORY / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not installed_requirements.exists() or installed_requirements.read_text() != requirements.read_text():
            print(f"Installing {name} in {environment_directory}", file=sys.stderr)
            subprocess.run([sys.executable, "-m", "venv", "--clear", environment_directory], check=True)
            # Without --no-deps, pip would add the CUDA library that xgboost requires and the list omits.
            subprocess.run(
                [interpreter, "-m", "pip", "install", "--quiet", "--no-deps", "-r", requirements], check=True
            )
            installed_requirements.write_text(requirements.read_text())
    return interpreter


def run_script(name: str, script: Path, *arguments: object) -> Any:
    """Run `script` in the environment `name`, and return the JSON value on the last line of its stdout."""
    process = subprocess.run(
        [ensure_environment(name), "-I", script, *map(str, arguments)],
        env=build_environment_variables(),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return json.loads(process.stdout.splitlines()[-1])
