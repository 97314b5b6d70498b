"""Supplied probabilities, misdeclared fields, and the roles that a name may not have."""

import numpy as np
import pytest
from pytest import approx

from lookback.errors import InputError
from lookback.records.batch import encode_messages
from lookback.records.readers.dataframe import read_dataframe
from lookback.records.validation.field_statistics import FieldStatistics
from lookback.records.validation.schema_drift import check_schema_drift
from lookback.services.audits.file_input import read_decision_log
from tests.support.estimation import (
    BISG,
    BISG_WITH_FIRST_NAME,
    SUPPLIED,
    build_estimation_log,
    estimate_groups,
    find_markers,
    make_estimation_system,
    make_marker_columns,
)
from tests.support.records import read_from_file, write_file

LOG = build_estimation_log(**make_marker_columns(60))


def test_supplied_probabilities_are_proportions_or_percentages():
    p_a, p_b = [0.25, 25, "25%", "0.25", 0.2475], [0.75, 75, "75 %", "0.75", 0.7425]
    estimates = estimate_groups(SUPPLIED, p_a=p_a, p_b=p_b)
    assert estimates.probabilities == approx(np.tile([0.25, 0.75], (5, 1)))
    assert (estimates.group_names, estimates.area_shares) == (("a", "b"), None)


def test_blank_or_invalid_probabilities_give_no_estimate():
    rows = [(1, None), (None, None), (0.5, None), (0.5, 0.6), (1.2, -0.2), (1, "high"), (0, 0), (-9, -9), (1, "inf")]
    p_a, p_b = zip(*rows, strict=True)
    estimates = estimate_groups(SUPPLIED, p_a=p_a, p_b=p_b)
    assert estimates.probabilities.tolist() == [[1, 0], *[[0, 0]] * 8]
    assert estimates.matches["probabilities"].tolist() == [True, *[False] * 8]


def test_probabilities_with_decimal_commas(tmp_path):
    path = write_file(tmp_path, "id;result;p_a;p_b\n1;yes;0,125;0,875\n2;no;12,500;87,500\n")
    estimates = read_from_file(path, make_estimation_system(SUPPLIED)).estimates["x"]
    assert estimates.probabilities == approx(np.tile([0.125, 0.875], (2, 1)))


@pytest.mark.parametrize(
    ("attribute", "columns", "message"),
    [
        (SUPPLIED, {"p_b": 0.1}, "sum to 1 or to 100 in 60 of 60 records"),
        (BISG, {"last_name": "Zqxmarker"}, "protected.x.surname names, matches the census tables in 0 of 60"),
        (BISG, {"zip": "606"}, "five-digit US ZIP codes"),
        (BISG.replace("zip =", "tract ="), {"zip": "0201.00"}, "11-digit census tracts"),
        (BISG, {"last_name": LOG["first_name"] + " " + LOG["last_name"]}, "appears to hold full names"),
        (BISG_WITH_FIRST_NAME, {"last_name": LOG["first_name"], "first_name": LOG["last_name"]}, "Swap the fields"),
    ],
)
def test_misdeclared_field_stops_a_file_audit_and_a_run(attribute, columns, message):
    system, log = make_estimation_system(attribute), LOG.assign(**columns)
    with pytest.raises(InputError, match=message) as file_error:
        read_decision_log(system, log, None, {})
    statistics = FieldStatistics(system)
    list(statistics.observe_batches(map(encode_messages, read_dataframe(log, system)), "decisions"))
    with pytest.raises(InputError, match=message) as run_error:
        check_schema_drift(statistics, [], lambda: FieldStatistics(system))
    assert not find_markers(f"{file_error.value} {run_error.value}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LOG.to_csv(index=False, header=False), "name its columns in log.columns"),
        (LOG.to_json(orient="records", lines=True).replace("}", ""), "A JSON record must be one object"),
    ],
)
def test_error_about_a_malformed_file_quotes_no_record(tmp_path, text, message):
    with pytest.raises(InputError, match=message) as error:
        read_decision_log(make_estimation_system(BISG), write_file(tmp_path, text), None, {})
    assert not find_markers(str(error.value))


@pytest.mark.parametrize(
    ("attribute", "options", "where", "key"),
    [
        (BISG, {"tables": '[features]\n"Last Name" = { type = "category" }'}, {}, "features.Last Name"),
        (BISG, {"tables": '[fairness]\nexplained_by = "last_name"'}, {}, "fairness.explained_by"),
        (BISG, {"tables": '[fairness]\nsegments = "n"', "log": 'aliases.n = "last_name"'}, {}, "fairness.segments"),
        (BISG, {"tables": 'y = { field = "last_name" }'}, {}, "protected.y"),
        (BISG, {"log": 'reasons = "last_name"'}, {}, "log.reasons"),
        (BISG, {}, {"last_name": "Nguyen"}, "--where"),
        (SUPPLIED, {"tables": '[features]\np_a = { type = "number" }'}, {}, "features.p_a"),
    ],
)
def test_private_field_has_no_other_role(attribute, options, where, key):
    with pytest.raises(InputError, match=f"^{key}.* cannot use the field"):
        read_decision_log(make_estimation_system(attribute, **options), LOG, None, where)


@pytest.mark.parametrize(
    ("attribute", "message"),
    [
        ('{ estimate = "bisg", surname = "s" }', "requires surname, and zip or tract"),
        ('{ estimate = "bisg", surname = "s", zip = "z", tract = "t" }', "zip and tract are mutually exclusive"),
        ('{ estimate = "bisg", surname = "s", tract = "t", zip_year = 2020 }', "zip_year requires zip"),
        ('{ estimate = "bisg", surname = "s", first_name = "S", zip = "z" }', "must name different fields"),
        ('{ estimate = "bisg", surname = "s", zip = "z", reference = "asian" }', "not one of the groups white, black"),
        ('{ estimate = "bisg", surname = "s", zip = "z", bins = [1] }', "unknown key 'bins'"),
        ('{ estimate = "first_name", first_name = "f", zip = "z" }', "takes no surname, zip or tract"),
        ('{ surname = "s", zip = "z" }', 'surname requires estimate = "bisg"'),
        ('{ probabilities = { a = "p" } }', "must map 2 to 20 groups"),
        ('{ estimate = "bisg", probabilities = { a = "p", b = "q" } }', "mutually exclusive"),
    ],
)
def test_invalid_keys(attribute, message):
    with pytest.raises(InputError, match=f"protected.x: .*{message}"):
        make_estimation_system(attribute)
