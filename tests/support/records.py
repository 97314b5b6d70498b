"""A small system file, its sample records, and helpers that write and read them."""

import csv
import io
import json
import sys
from dataclasses import replace

import pandas as pd

from lookback.config.bundle import parse_system
from lookback.records import readers
from lookback.records.batch import encode_messages
from lookback.records.decision_log import DecisionLog
from lookback.records.validation import schema_drift
from lookback.records.validation.field_statistics import FieldStatistics
from lookback.services.audits.file_input import read_decision_log

SYSTEM = """
name = "loans"
timezone = "Europe/Berlin"

[log]
id = "application_no"
time = "decided_at"
{log}

[decision]
field = "result"
favourable = ["approved"]
unfavourable = ["declined"]
ignore = ["withdrawn"]

[outcome]
field = "repaid"
favourable = [true]
unfavourable = [false]
pending = ["current"]
time = "closed_at"

[features]
loan_amount = {{ type = "number" }}
debt = {{ type = "number" }}
region = {{ type = "category" }}

[protected]
age = {{ bins = [25] }}
"""
NAMES = ["application_no", "decided_at", "result", "loan_amount", "debt", "region", "age", "repaid"]
ROWS = [
    ["007", "2026-11-01 09:00:00", "approved", 4765, -1139.47, "Zürich", 24, True],
    ["08", "2026-11-13 20:01:00", "declined", 210608, 0.5, "NA", 25, False],
    ["12345678901234567891", "2026-11-30 23:59:59", "approved", 950, None, "St. Gallen, Ost", 70, None],
    ["9", "2026-11-30 10:00:00", "withdrawn", 1200, 25847.78, "None", 31, None],
]
RECORDS = [dict(zip(NAMES, row, strict=True)) for row in ROWS]


def make_system(log="", edit=lambda text: text):
    return parse_system(edit(SYSTEM.format(log=log)))


def format_csv(rows=None, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows([NAMES, *ROWS] if rows is None else rows)
    return text.getvalue()


def dump_json_messages(records):
    return [json.dumps(record).encode() for record in records]


def make_record(**overrides):
    return RECORDS[0] | overrides


def select_period(log, period=None):
    """Return the decisions of `period` as one shard."""
    (decisions,) = replace(log, shard_rows=sys.maxsize).load_partitions(period)
    return decisions


def read_from_queue(records, outcomes=(), system=None, where=None):
    return select_period(
        DecisionLog.from_batches(
            system or make_system(), [dump_json_messages(records)], [dump_json_messages(outcomes)], where
        )
    )


def read_from_file(path, system=None):
    """Return the file's decisions, asserting that a file audit and a push to the queue produce the same ones."""
    system = system or make_system()
    audited = select_period(read_decision_log(system, path, None, {}))
    statistics = FieldStatistics(system)
    pushed = statistics.observe_batches(map(encode_messages, readers.read_path(path, system)), "decisions")
    assert_same_decisions(audited, select_period(DecisionLog.from_batches(system, pushed)))
    schema_drift.check_schema_drift(statistics, [], lambda: FieldStatistics(system))
    return audited


def write_file(directory, content, name="log.csv"):
    path = directory / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def assert_same_decisions(actual, expected):
    assert actual.counts == expected.counts
    for frame_name in ("log", "features", "unreadable", "groups"):
        pd.testing.assert_frame_equal(getattr(actual, frame_name), getattr(expected, frame_name), check_exact=True)


def assert_matches_sample(decisions):
    counts, log = decisions.counts, decisions.log
    assert (counts.received, counts.audited, counts.ignored, counts.conflicting) == (4, 3, 1, 0)
    assert log["id"].tolist() == ["007", "08", "12345678901234567891"]
    assert log["time"].astype(str).tolist() == ["2026-11-01 08:00:00", "2026-11-13 19:01:00", "2026-11-30 22:59:59"]
    assert log["favourable"].tolist() == [1, 0, 1]
    assert log["outcome"].fillna(-1).tolist() == [1, 0, -1]
    assert decisions.features["loan_amount"].tolist() == [4765, 210608, 950]
    assert decisions.features["debt"].fillna(99).tolist() == [-1139.47, 0.5, 99]
    assert decisions.features["region"].tolist() == ["Zürich", "NA", "St. Gallen, Ost"]
    assert decisions.groups["age"].tolist() == ["<25", ">=25", ">=25"]
    assert not decisions.unreadable.any(axis=None)
