"""A log gives the same decisions however its records are divided into chunks and partitions."""

from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from lookback.config.bundle import parse_system
from lookback.period import Period
from lookback.records import reconciliation, repeated_profiles, undeclared_codes
from lookback.records.chunks import Chunk, parse_chunks
from lookback.records.decision_log import DecisionLog
from lookback.records.decisions import Decisions
from lookback.records.shuffle import shuffle_frames
from lookback.records.subject_partitions import get_subject_keys

SYSTEM = """
name = "s"
[log]
time = "at"
{log}
{output}
[outcome]
field = "repaid"
favourable = ["yes"]
[features]
income = {{ type = "number" }}
debt = {{ type = "number", missing = [-1] }}
region = {{ type = "category" }}
[protected]
sex = {{}}
race = {{}}
"""
DECISION = '[decision]\nfield = "result"\nfavourable = ["approved"]\nignore = ["withdrawn"]'
MEDIAN = '[score]\nfield = "score"\nfavourable = "> median"'
ID = 'id = "id"\n'
LOG_TABLES = {
    "ids": ID,
    "subjects": ID + 'subject = "person"',
    "weights": ID + 'weight = "weight"',
    "counts": ID + 'count = "copies"',
    "no ids": "",
    "no ids, counts and subjects": 'count = "copies"\nsubject = "person"',
}
MONTH = Period.parse("2026-11")


def generate_log(rng, row_count=600, *, has_repeat_customers=False):
    people = rng.integers(0, row_count // 3, row_count)
    profiles = people if has_repeat_customers else np.arange(row_count)

    def draw_by_profile(values, **options):
        return rng.choice(np.array(values), row_count, **options)[profiles]

    log = pd.DataFrame(
        {
            "id": [f"d{index}" for index in rng.integers(0, row_count * 2, row_count)],
            "at": rng.choice(["2026-10-30", "2026-11-02", "2026-11-20", "never"], row_count, p=[0.1, 0.5, 0.39, 0.01]),
            "person": people,
            "result": rng.choice(["approved", "APPROVED", "declined", "withdrawn", ""], row_count),
            "score": rng.random(row_count),
            "repaid": rng.choice(["yes", "no", "No", ""], row_count),
            "income": draw_by_profile([*rng.normal(50, 9, 300).round(1), *[99999] * 30]),
            "debt": draw_by_profile([*range(90), *[-1] * 9]),
            "region": draw_by_profile(["North", "north", "South", "rare"], p=[0.3, 0.3, 0.39, 0.01]),
            "sex": draw_by_profile(["F", "f", "M", ""]),
            "race": draw_by_profile(["White", "Black", "White/Black", "Black/White"]),
            "weight": rng.choice([0, -1, *rng.dirichlet(np.ones(30))], row_count),
            "copies": rng.choice([0, 1, 1, 3, 0.5], row_count),
            "branch": rng.choice(["a", "b"], row_count),
        }
    )
    return pd.concat([log, log[:60], log[:40].assign(branch="a", repaid="yes")], ignore_index=True)


def load_shards(system, log, outcomes, rng, shard_rows, where):
    chunks = []
    for kind, frame in (("decisions", log), ("outcomes", outcomes)):
        table = pa.Table.from_pandas(frame.sample(frac=1, random_state=rng), preserve_index=False)
        batches = [table.slice(start, shard_rows) for start in range(0, len(table), shard_rows)]
        chunks += parse_chunks(system, batches, kind, where, shard_rows)
    transferred = (Chunk.from_bytes(chunks[index].to_bytes()) for index in rng.permutation(len(chunks)))
    return DecisionLog.from_chunks(system, transferred, where, shard_rows).load_partitions(MONTH)


def assert_same_period(shards, expected):
    subjects = Counter(key for shard in shards for key in set(get_subject_keys(shard.log)))
    assert set(subjects.values()) == {1}
    actual = Decisions.concat(shards)
    # A stable sort keeps the order of each subject's rows, which some statistics depend on.
    actual, expected = (d.select_rows(np.argsort(get_subject_keys(d.log), kind="stable")) for d in (actual, expected))
    assert actual.log["key"].is_unique
    for name in ("log", "features", "missing_codes", "groups"):
        pd.testing.assert_frame_equal(getattr(actual, name), getattr(expected, name), check_exact=True)
    for name in ("counts", "cutoff", "repeated", "undeclared_codes", "weight_unit", "inferred_unfavourable"):
        assert getattr(actual, name) == getattr(expected, name)
    assert actual.attrition.keys() == expected.attrition.keys()
    for attribute, table in expected.attrition.items():
        pd.testing.assert_frame_equal(actual.attrition[attribute], table, check_exact=True)


@pytest.mark.parametrize("is_sampled", [False, True])
@pytest.mark.parametrize(("seed", "log_table"), list(enumerate(LOG_TABLES.values())), ids=LOG_TABLES)
def test_decisions_are_independent_of_chunks_and_partitions(monkeypatch, seed, log_table, is_sampled):
    if is_sampled:  # as in a period that is larger than the samples from which its parameters are estimated
        monkeypatch.setattr(undeclared_codes, "MAX_FEATURE_VALUES", 200)
        monkeypatch.setattr(reconciliation, "MAX_FITTED_VERSIONS", 100)
        monkeypatch.setattr(repeated_profiles, "SAMPLE_SIZE", 200)
    rng = np.random.default_rng([seed, is_sampled])
    system = parse_system(SYSTEM.format(log=log_table, output=MEDIAN if (seed + is_sampled) % 2 else DECISION))
    log = generate_log(rng, has_repeat_customers=seed % 2 == 0)
    outcomes = log[["id"]][: 200 if system.log.id else 0].assign(repaid="no")
    where = {"branch": "a"} if is_sampled else {}
    (expected,) = load_shards(system, log, outcomes, rng, 10_000, where)
    shards = load_shards(system, log, outcomes, rng, 50, where)
    assert len(shards) > 1
    assert_same_period(shards, expected)


@pytest.mark.parametrize("log_table", [ID, ""])
def test_wide_records_are_independent_of_partitions(log_table):
    rng = np.random.default_rng(4)
    extra = pd.DataFrame(rng.random((200, 60))).add_prefix("x")
    features = "".join(f'{name} = {{ type = "number" }}\n' for name in extra)
    system = parse_system(
        SYSTEM.format(log=log_table, output=DECISION).replace("[features]\n", f"[features]\n{features}")
    )
    log = generate_log(rng, 300, has_repeat_customers=True).join(extra, on="person")
    (expected,) = load_shards(system, log, log[:0], rng, 10_000, {})
    assert_same_period(load_shards(system, log, log[:0], rng, 150, {}), expected)


def test_inferred_subjects_do_not_span_shards():
    rng = np.random.default_rng(0)
    system, log = parse_system(SYSTEM.format(log=ID, output=MEDIAN)), generate_log(rng, has_repeat_customers=True)
    log = log.assign(id=range(len(log)), at="2026-11-02")
    shards = load_shards(system, log, log[:0], rng, 100, {})
    people = [set(log["person"][shard.log["id"].astype(int)]) for shard in shards]
    assert len(people) == 7
    assert sum(map(len, people)) == log["person"].nunique()


@pytest.mark.parametrize("weight_table", ["", 'weight = "weight"'])
def test_median_cutoff_of_shards_equals_numpy(weight_table):
    rng = np.random.default_rng(1)
    log = generate_log(rng).assign(at="2026-11-02", weight=lambda frame: rng.integers(1, 9, len(frame)))
    shards = load_shards(parse_system(SYSTEM.format(log=weight_table, output=MEDIAN)), log, log[:0], rng, 50, {})
    assert shards[-1].cutoff.value == np.median(np.repeat(log["score"], log["weight"] if weight_table else 1))


def test_equal_rows_without_ids_are_spread_over_shards():
    log = pd.DataFrame({"at": "2026-11-02", "result": ["approved", "declined"] * 500, "sex": "F"})
    system = parse_system(SYSTEM.format(log="", output=DECISION))
    shards = load_shards(system, log, log[:0], np.random.default_rng(2), 100, {})
    assert sum(map(len, shards)) == 1000
    assert max(map(len, shards)) < 120


@pytest.mark.parametrize("partition_count", [1, 3, 300])
def test_shuffle_keeps_every_row_and_divides_keys_into_ranges(partition_count):
    rng = np.random.default_rng(3)
    frame = pd.DataFrame(
        {
            "key": np.sort(rng.integers(0, 1 << 64, 90, np.uint64)),
            "text": pd.array(rng.choice(np.array(["é", "", None]), 90), "str"),
            "category": pd.Categorical(rng.choice(np.array(["a", "b", None]), 90)),
            "time": rng.choice(np.array(["2026-01-01", "NaT"], "datetime64[us]"), 90),
            "flag": rng.random(90) < 0.5,
        }
    )
    sources = [frame[1::2], frame[:0], frame[::2]]
    partitions = list(shuffle_frames(sources, lambda rows: rows["key"].to_numpy(), partition_count))
    assert len(partitions) == partition_count
    pd.testing.assert_frame_equal(pd.concat([rows.sort_values("key") for rows in partitions], ignore_index=True), frame)
