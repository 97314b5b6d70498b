"""What an audit worker loads before it forks."""

import subprocess
import sys

from benchmarks.workload import Workload

AUDIT_AFTER_FORK = """
import os, sys
from lookback.services.audits.file_audit import audit
from lookback.services.audits.warm_up import load_audit_dependencies

def list_packages():
    return {name.partition(".")[0] for name in sys.modules if not name.startswith("_")} - sys.stdlib_module_names

load_audit_dependencies()
loaded_packages = list_packages()
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
print(audit("system.toml", "log.csv", out="out").manifest.crashed, sorted(list_packages() - loaded_packages))
"""


def test_forked_child_audits_without_importing_another_package(tmp_path):
    workload = Workload()
    workload.write_system(tmp_path, reference_rows=300)
    workload.generate_decisions(300).to_csv(tmp_path / "log.csv", index=False)
    output = subprocess.check_output([sys.executable, "-c", AUDIT_AFTER_FORK], cwd=tmp_path, text=True, timeout=300)
    assert output == "{} []\n"
