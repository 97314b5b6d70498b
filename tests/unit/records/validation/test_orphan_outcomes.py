import pandas as pd
import pyarrow as pa
import pytest

from lookback.config.bundle import parse_system
from lookback.errors import InputError
from lookback.records.decision_log import DecisionLog
from lookback.records.validation.orphan_outcomes import check_orphan_outcomes

SYSTEM = """
name = "s"
[log]
id = "id"
[decision]
field = "result"
favourable = ["yes"]
[outcome]
field = "repaid"
favourable = ["yes"]
"""


def split_batches(frame, batch_rows):
    table = pa.Table.from_pandas(frame[::-1], preserve_index=False)
    return [table.slice(start, batch_rows) for start in range(0, len(table), batch_rows)]


@pytest.mark.parametrize("shard_rows", [10, 100])
@pytest.mark.parametrize(
    ("outcome_ids", "message"),
    [
        ([f"x{number}" for number in range(10, 60)], "like 'x10', and the log's like '010'"),
        ([*map(str, range(10, 59)), "059"], "has '10' where the log has '010'"),
    ],
)
def test_error_quotes_the_lowest_ids_for_any_shard_size(shard_rows, outcome_ids, message):
    records = pd.DataFrame({"id": [f"0{number}" for number in range(10, 60)], "result": "yes"})
    outcomes = pd.DataFrame({"id": outcome_ids, "repaid": "yes"})
    batches = (split_batches(frame, shard_rows) for frame in (records, outcomes))
    log = DecisionLog.from_batches(parse_system(SYSTEM), *batches, shard_rows=shard_rows)
    with pytest.raises(InputError, match=message):
        check_orphan_outcomes(log, "outcomes.csv")
