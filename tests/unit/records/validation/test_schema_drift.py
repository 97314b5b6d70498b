"""A run on queued records fails if its report would misread them."""

from contextlib import nullcontext

import pytest

from lookback.errors import InputError
from lookback.records.validation import schema_drift
from lookback.records.validation.field_statistics import FieldStatistics
from tests.support.records import dump_json_messages, make_record, make_system


def check_records(records, system, batch_size=1):
    statistics, messages = FieldStatistics(system), dump_json_messages(records)
    list(
        statistics.observe_batches(
            [messages[start : start + batch_size] for start in range(0, len(messages), batch_size)], "decisions"
        )
    )
    schema_drift.check_schema_drift(statistics, [], lambda: FieldStatistics(system))


@pytest.mark.parametrize(
    ("amount", "debt", "should_raise"),
    [("12,5", "0.5", True), ("950", "12,5", True), ("950", 1.5, True), ("950", "0.5", False), ("0.25", "12,5", False)],
)
@pytest.mark.parametrize("order", [1, -1])
def test_ambiguous_point_requires_evidence_from_other_values(amount, debt, should_raise, order):
    records = [make_record(loan_amount="4.765", debt=1), make_record(loan_amount=amount, debt=debt)][::order]
    with pytest.raises(InputError, match=r"^'loan_amount'\D*log\.decimal") if should_raise else nullcontext():
        check_records(records, make_system())
    check_records(records, make_system('decimal = ","'))


def test_ambiguous_commas_raise_from_ten_records():
    records = [make_record(loan_amount="4,765", debt="0.5")] * 10
    with pytest.raises(InputError, match=r"log\.decimal"):
        check_records(records, make_system())
    check_records(records, make_system('decimal = "."'))
    check_records(records[:9], make_system())  # below the threshold, they only count as unreadable


@pytest.mark.parametrize(
    ("declined_count", "withdrawn_count", "should_raise"), [(30, 3, False), (30, 9, True), (500, 10, True)]
)
def test_several_undeclared_values_raise_above_noise_threshold(declined_count, withdrawn_count, should_raise):
    system = make_system(edit=lambda text: text.replace("unfavourable", "# "))
    results = ["approved"] * 30 + ["declined"] * declined_count + ["lapsed"] * withdrawn_count
    with pytest.raises(InputError, match="'result' has several values") if should_raise else nullcontext():
        check_records([make_record(result=result) for result in results], system, batch_size=100)
