"""The layout of a HMDA loan/application register as it is filed, from the Filing Instructions Guide for 2018 on.

The file is pipe-delimited and has no header. Its first record is the transmittal sheet.
"""

from collections.abc import Sequence

_TRANSMITTAL_IDENTIFIER, _RECORD_IDENTIFIER = "1", "2"
_PERSONS = ("applicant", "co_applicant")


def _list_numbered(name: str, count: int) -> list[str]:
    return [f"{name}_{number}" for number in range(1, count + 1)]


def _list_per_person(*names: str) -> list[str]:
    return [f"{person}_{name}" for person in _PERSONS for name in names]


COLUMNS = [
    "record_identifier", "lei", "uli", "application_date", "loan_type", "loan_purpose", "preapproval",
    "construction_method", "occupancy_type", "loan_amount", "action_taken", "action_taken_date",
    "street_address", "city", "state", "zip_code", "county_code", "census_tract",
    *_list_per_person(*_list_numbered("ethnicity", 5), "ethnicity_text"), *_list_per_person("ethnicity_observed"),
    *_list_per_person(*_list_numbered("race", 5), *_list_numbered("race_text", 3)), *_list_per_person("race_observed"),
    *_list_per_person("sex"), *_list_per_person("sex_observed"), *_list_per_person("age"),
    "income", "purchaser_type", "rate_spread", "hoepa_status", "lien_status",
    *_list_per_person("credit_score"), *_list_per_person("credit_score_type", "credit_score_type_text"),
    *_list_numbered("denial_reason", 4), "denial_reason_text",
    "total_loan_costs", "total_points_and_fees", "origination_charges", "discount_points", "lender_credits",
    "interest_rate", "prepayment_penalty_term", "debt_to_income_ratio", "combined_loan_to_value_ratio", "loan_term",
    "intro_rate_period", "balloon_payment", "interest_only_payment", "negative_amortization",
    "other_nonamortizing_features", "property_value", "manufactured_home_secured_property_type",
    "manufactured_home_land_property_interest", "total_units", "multifamily_affordable_units",
    "submission_of_application", "initially_payable_to_institution", "nmlsr_id",
    *_list_numbered("aus", 5), "aus_text", *_list_numbered("aus_result", 5), "aus_result_text",
    "reverse_mortgage", "open_end_line_of_credit", "business_or_commercial_purpose",
]  # fmt: skip


def find_first_record(rows: Sequence[Sequence[str]]) -> int | None:
    """Return the index of the first loan record if `rows` start a register, with or without its transmittal sheet."""
    for index, row in enumerate(rows):
        if not any(row) or row[0] == _TRANSMITTAL_IDENTIFIER:
            continue
        has_layout = len(row) >= len(COLUMNS) and not any(row[len(COLUMNS) :])
        # A legal entity identifier has 20 characters.
        return index if has_layout and row[0] == _RECORD_IDENTIFIER and len(row[1]) == 20 else None
    return None
