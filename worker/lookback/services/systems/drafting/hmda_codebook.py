"""The meanings of the codes in a HMDA register, public or as filed, from the FFIEC's Filing Instructions Guide."""

from collections.abc import Collection

from lookback.config.values import normalize_field_name

_IDENTIFYING_FIELDS = {"lei", "action_taken", "loan_purpose", "lien_status"}
_POST_DECISION_FIELDS = {"purchaser_type", "discount_points", "lender_credits", "total_points_and_fees"}
_NOT_PROVIDED, _NOT_APPLICABLE = "Not provided", "Not applicable"
_YES_NO = {1: "Yes", 2: "No", 1111: "Exempt"}
_LABELS_BY_FIELD = {
    "action_taken": {
        1: "originated",
        2: "approved but not accepted",
        3: "denied",
        4: "withdrawn",
        5: "closed as incomplete",
        6: "purchased",
        7: "preapproval denied",
        8: "preapproval approved but not accepted",
    },
    "applicant_sex": {1: "Male", 2: "Female", 3: _NOT_PROVIDED, 4: _NOT_APPLICABLE, 6: "Both male and female"},
    "applicant_ethnicity_1": {
        **dict.fromkeys([1, *range(11, 15)], "Hispanic or Latino"),
        2: "Not Hispanic or Latino",
        3: _NOT_PROVIDED,
        4: _NOT_APPLICABLE,
    },
    "applicant_race_1": {
        1: "American Indian or Alaska Native",
        **dict.fromkeys([2, *range(21, 28)], "Asian"),
        3: "Black or African American",
        **dict.fromkeys([4, *range(41, 45)], "Native Hawaiian or Other Pacific Islander"),
        5: "White",
        6: _NOT_PROVIDED,
        7: _NOT_APPLICABLE,
    },
    "loan_type": {1: "Conventional", 2: "FHA", 3: "VA", 4: "RHS or FSA"},
    "loan_purpose": {
        1: "Home purchase",
        2: "Home improvement",
        31: "Refinancing",
        32: "Cash-out refinancing",
        4: "Other purpose",
        5: _NOT_APPLICABLE,
    },
    "lien_status": {1: "First lien", 2: "Subordinate lien"},
    "occupancy_type": {1: "Principal residence", 2: "Second residence", 3: "Investment property"},
    "construction_method": {1: "Site-built", 2: "Manufactured home"},
    "preapproval": {1: "Requested", 2: "Not requested"},
    "submission_of_application": {1: "Direct", 2: "Not direct", 3: _NOT_APPLICABLE, 1111: "Exempt"},
    "initially_payable_to_institution": {**_YES_NO, 3: _NOT_APPLICABLE},
    **dict.fromkeys(
        [
            "balloon_payment",
            "business_or_commercial_purpose",
            "interest_only_payment",
            "negative_amortization",
            "open_end_line_of_credit",
            "other_nonamortizing_features",
            "reverse_mortgage",
        ],
        _YES_NO,
    ),
}


def is_hmda_register(field_names: Collection[str]) -> bool:
    return set(map(normalize_field_name, field_names)) >= _IDENTIFYING_FIELDS


def is_post_decision_field(field_name: str) -> bool:
    return normalize_field_name(field_name) in _POST_DECISION_FIELDS


def get_value_labels(field_name: str) -> dict[str, str]:
    return {str(code): label for code, label in _LABELS_BY_FIELD.get(normalize_field_name(field_name), {}).items()}
