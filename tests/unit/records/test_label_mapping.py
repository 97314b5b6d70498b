"""Inference of the unfavourable value, if the system file does not list it."""

import pytest

from lookback.errors import InputError
from tests.support.records import dump_json_messages, make_record, make_system, read_from_file, write_file

SYSTEM = make_system(
    edit=lambda text: text.replace("unfavourable", "# ").replace("ignore", "# ").replace("pending", "# ")
)


def read_with_value(directory, field, value):
    records = [make_record(application_no=number) | ({field: value} if number % 2 else {}) for number in range(40)]
    return read_from_file(write_file(directory, b"\n".join(dump_json_messages(records)), "log.jsonl"), SYSTEM)


@pytest.mark.parametrize(
    "value", ["withdrawn", "Application withdrawn by applicant", "CANCELLED", "in_progress", "Referred", "not-taken-up"]
)
def test_value_that_means_no_decision_is_an_error(tmp_path, value):
    with pytest.raises(InputError, match=f"means no decision.*{value}.*decision.ignore"):
        read_with_value(tmp_path, "result", value)


@pytest.mark.parametrize("value", ["current", "Pending", "unknown"])
def test_value_that_means_no_outcome_is_an_error(tmp_path, value):
    with pytest.raises(InputError, match=r"means no outcome.*outcome\.pending"):
        read_with_value(tmp_path, "repaid", value)


@pytest.mark.parametrize("value", ["Declined", "refused", "not approved", "0"])
def test_inferred_value_is_recorded(tmp_path, value):
    decisions = read_with_value(tmp_path, "result", value)
    assert (decisions.inferred_unfavourable, decisions.get_column("favourable").sum()) == ({"decision": value}, 20)
