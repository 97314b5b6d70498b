"""Ages, birth dates and lists of choices as protected attributes, and cut-offs at a tied median."""

import pyarrow as pa
import pytest

from lookback.config.bundle import parse_system
from lookback.errors import InputError
from lookback.records.decision_log import DecisionLog
from lookback.records.validation import schema_drift
from lookback.records.validation.field_statistics import FieldStatistics
from lookback.records.validation.median_cutoff import check_median_cutoff
from lookback.rendering.overview import build_overview
from lookback.results import Counts
from tests.support.records import dump_json_messages, format_csv, read_from_file, read_from_queue, write_file
from tests.support.reports import make_result

TIME_KEY = 'time = "at"'


def build_system(protected, log=TIME_KEY):
    return parse_system(
        f'name = "s"\ntimezone = "America/New_York"\n[log]\nid = "id"\n{log}\n'
        f'[decision]\nfield = "result"\nfavourable = ["ok"]\n[protected]\n{protected}'
    )


def build_records(name, values, time="2026-03-15T03:00:00Z"):
    return [{"id": f"{index:03}", "at": time, "result": "ok", name: value} for index, value in enumerate(values)]


def write_records(directory, records):
    return write_file(directory, format_csv([records[0], *(record.values() for record in records)]))


@pytest.mark.parametrize(
    ("options", "values"),
    [
        ("", ["1964-03-14", "1964-03-15"]),  # the decision is on 14 March in New York
        ("", [19640314, 19640315]),
        ("", ["1964-03-14T23:00:00-05:00", "1964-03-15T00:00:00+01:00"]),
        (', date_format = "%m/%d/%y"', ["03/14/64", "03/15/64"]),
        (', unit = "days"', [-22646, -22640]),
        (', unit = "months"', [744, 743]),
    ],
)
def test_age_is_in_completed_years_on_local_day_of_decision(tmp_path, options, values):
    system = build_system(f"age = {{ bins = [62]{options} }}")
    decisions = read_from_file(write_records(tmp_path, build_records("age", values)), system)
    assert decisions.groups["age"].tolist() == [">=62", "<62"]


def test_minority_of_impossible_ages_is_unknown_and_counted(tmp_path):
    records = build_records("age", [30] * 20 + [70] * 20 + [8888, -1, "old", "", 9999])
    decisions = read_from_file(write_records(tmp_path, records), build_system("age = { bins = [62], unknown = 9999 }"))
    assert decisions.groups["age"].value_counts().to_dict() == {"<62": 20, ">=62": 20, "unknown": 5}
    assert decisions.counts.unusable_values == {"age": 3}


@pytest.mark.parametrize("protected", ["age = { bins = [-22645] }", 'days = { field = "age", bins = [-22645] }'])
def test_bins_that_are_not_years_apply_to_logged_numbers(protected):
    decisions = read_from_queue(build_records("age", [-25000, -9000]), system=build_system(protected))
    assert decisions.groups.iloc[:, 0].tolist() == ["<-22645", ">=-22645"]


@pytest.mark.parametrize(
    ("values", "log", "expected", "quoted"),
    [
        ([-7001, -29002], TIME_KEY, r"cannot be ages in years.*protected\.age\.unit", "-29,002 to -7,001"),
        ([1955, 1987], TIME_KEY, "cannot be ages in years", "1,955"),
        (["25-34", ">74", 8888], TIME_KEY, r"bands.*Remove protected\.age\.bins.*protected\.age\.groups", "25-34"),
        ([30, 41, 52, "90+"], TIME_KEY, "bands", "90+"),
        (["1955-03-15"], "", r"birth date.*Set log\.time", "1955"),
        (["15/03/1955"], TIME_KEY, r'protected\.age\.date_format to "%d/%m/%Y"', "1955"),
        (["2055-03-15"], TIME_KEY, "after the decision", "2055"),
        (["young", "old"], TIME_KEY, r"text in place of numbers.*Remove protected\.age\.bins", ""),
        ([1, 2, 7], TIME_KEY, "codes of bands", ""),
    ],
)
def test_unusable_ages_stop_file_audit_and_run(tmp_path, values, log, expected, quoted):
    system, records = build_system("age = { bins = [25, 62] }", log), build_records("age", values * 30)
    with pytest.raises(InputError, match=expected) as file_error:
        read_from_file(write_records(tmp_path, records), system)
    assert quoted in str(file_error.value)
    statistics = FieldStatistics(system)
    list(statistics.observe_batches([dump_json_messages(records)], "decisions"))
    with pytest.raises(InputError, match=expected) as run_error:
        schema_drift.check_schema_drift(statistics, [], lambda: FieldStatistics(system))
    assert not quoted or quoted not in str(run_error.value)


@pytest.mark.parametrize(
    ("options", "values", "expected"),
    [
        ("", ["White;Black", "Black; White", "white|Black|White"], ["Black;White"] * 3),
        ("", [["White", "Black"], ["Black", "White"], ["White"], []], ["Black;White"] * 2 + ["White", "unknown"]),
        ("", ["White, Black", "Black, White"], ["Black;White"] * 2),
        ("", ["White/Black", "White", "Black"], ["Black;White", "White", "Black"]),
        ("", ["Asian/Pacific Islander", "Asian", "Hispanic, Latino"], None),
        ('reference = "White;Black"', ["Black;White"], ["White;Black"]),
        ('groups = { Multiple = ["White;Black"] }', ["Black;White", "White"], ["Multiple", "White"]),
        (
            "groups = { Asian = [21, 22], White = 5 }, unknown = 6",
            ["21;22", "5;21", "6;5"],
            ["Asian", "Asian;White", "White"],
        ),
    ],
)
def test_choices_in_any_order_are_one_group(options, values, expected):
    decisions = read_from_queue(build_records("race", values), system=build_system(f"race = {{ {options} }}"))
    assert decisions.groups["race"].tolist() == (expected or values)


def build_score_system(cutoff):
    return parse_system(f'name = "s"\n[score]\nfield = "score"\nfavourable = "{cutoff}"')


@pytest.mark.parametrize(
    ("operator", "other_score", "expected_position", "expected_operator"),
    [(">", 1, "top", ">="), (">=", 9, "bottom", ">"), ("<", 9, "bottom", "<="), ("<=", 1, "top", "<")],
)
def test_tied_median_names_operator_that_splits_scores(operator, other_score, expected_position, expected_operator):
    table = pa.table({"score": [5.0] * 30 + [other_score] * 20})

    def check_cutoff(operator):
        system = build_score_system(f"{operator} median")
        check_median_cutoff(system, DecisionLog.from_batches(system, [table], shard_rows=20).load_partitions(None))

    with pytest.raises(InputError, match=f'its {expected_position} score, which 60%.*"{expected_operator} median"'):
        check_cutoff(operator)
    check_cutoff(expected_operator)


def test_page_one_counts_unusable_ages():
    result = make_result(counts=Counts(received=45, audited=45, unusable_values={"age": 3}))
    assert "3 decisions had an impossible or unreadable age" in " ".join(build_overview(result).notices)
