"""Audit contexts on a small system, for tests of the analysis and disclosure layers."""

from lookback import pipeline
from lookback.config import Bundle
from lookback.services.audits.file_input import read_decision_log
from tests.support.common import write_system_file

_SYSTEM = """
name = "test"
[log]
{log_keys}
[decision]
field = "approved"
favourable = [1]
[score]
field = "score"
[protected]
{attributes}
"""


def build_context(directory, log, attributes=("sex",), shard_rows=10**6):
    """Return the context of `log`, which has the columns approved and score, and may have id and subject."""
    log_keys = "\n".join(f'{key} = "{key}"' for key in ("id", "subject") if key in log)
    text = _SYSTEM.format(log_keys=log_keys, attributes="\n".join(f"{name} = {{}}" for name in attributes))
    bundle = Bundle.load(write_system_file(directory, text))
    load_decisions = read_decision_log(bundle.system, log, None, {}, shard_rows=shard_rows).load_partitions
    return pipeline.build_audit_context(bundle, load_decisions, None)
