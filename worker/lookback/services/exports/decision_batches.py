"""Regroups the shards of a period into consecutive batches of its decisions, in the order of time, id and key."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lookback.analysis import AuditContext, Shard
from lookback.analysis.sampling import draw_uniform_sample
from lookback.records.decisions import Decisions
from lookback.records.partitions import iter_partitions
from lookback.stats.arrays import IntArray

_SAMPLE_ROWS_PER_BATCH = 64  # a batch's size then has a standard deviation of an eighth


def iter_sorted_batches(
    context: AuditContext, get_decisions: Callable[[Shard], Decisions], batch_rows: int
) -> Iterator[Shard]:
    """Yield the rows of `get_decisions` of every shard, in at least one batch of about `batch_rows` or fewer.

    The batches do not depend on the shards: their bounds are quantiles of a sample that is drawn by key.
    """
    lower_bounds = _select_lower_bounds(context, math.ceil(context.decision_count / batch_rows))
    sort_shard = partial(_sort_shard, get_decisions=get_decisions, lower_bounds=lower_bounds)
    sorted_shards = list(context.map_shards(sort_shard))
    for index in range(len(lower_bounds) + 1):
        # Indices copy the rows, unlike a slice, so each shard's pages can be released.
        batch = Decisions.concat(
            [
                decisions.select_rows(np.arange(offsets[index], offsets[index + 1]))
                for decisions, offsets in iter_partitions(sorted_shards)
            ]
        )
        batch = batch.select_rows(_compute_order(context, batch.log))
        yield Shard(context, batch)


def _select_lower_bounds(context: AuditContext, batch_count: int) -> pd.DataFrame:
    """Return the first row of the log in each batch but the first."""
    if batch_count <= 1:
        return context.create_empty_shard().decisions.log
    log = draw_uniform_sample(context, "decision file", batch_count * _SAMPLE_ROWS_PER_BATCH).decisions.log
    return log.take(_compute_order(context, log)[np.arange(1, batch_count) * len(log) // batch_count])


def _sort_shard(
    shard: Shard, get_decisions: Callable[[Shard], Decisions], lower_bounds: pd.DataFrame
) -> tuple[Decisions, IntArray]:
    """Return the sorted decisions, and the offset in them of each batch's start and of the last one's end."""
    order = _compute_order(shard.context, lower_bounds, shard.decisions.log)
    is_bound = order < len(lower_bounds)
    offsets = np.concatenate([[0], np.flatnonzero(is_bound) - np.arange(len(lower_bounds)), [len(shard)]])
    return shard.store_value(get_decisions(shard).select_rows(order[~is_bound] - len(lower_bounds))), offsets


def _compute_order(context: AuditContext, *logs: pd.DataFrame) -> IntArray:
    """Return the indices that sort the concatenation of `logs`. The sort is stable."""
    names = [*(name for name in ("time", "id") if getattr(context.system.log, name)), "key"]
    table = pa.Table.from_pandas(pd.concat([log[names] for log in logs]), preserve_index=False)
    return np.asarray(pc.sort_indices(table, [(name, "ascending") for name in names]), np.intp)
