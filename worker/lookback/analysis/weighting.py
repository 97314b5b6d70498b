"""Keeps unweighted estimates out of an audit under `log.weight`. See docs/methods/weights.md."""

from collections.abc import Iterable

from lookback.analysis.context import AuditContext
from lookback.analysis.output import CheckOutput, RawItem, RawMeasure

MISSING_UNWEIGHTED_LOG = "a log that needs no log.weight: this measure cannot be computed with sampling weights"

# The metrics of each check that are weighted, or that count records and estimate nothing. A metric is listed only
# once it is known to be one or the other.
_SUPPORTED_METRICS = {
    "coverage": """
        replay_agreement unregistered_version_rate unscorable_rate unreadable_rate unknown_rate labelled_rate
        override_rate adverse_override_rate repeated_profile_rate undeclared_code_rate link_agreement reused_id_rate
    """,
    "drift": """
        ks psi joint_auc missing_rate_change new_category_rate missing_code_change rare_value_ratio score_ks
        score_tail_ratio amount_ks amount_tail_ratio favourable_rate_change favourable_rate_ratio group_mix_psi
        accuracy_change simulated_rate_change
    """,
    "explanation": """
        importance importance_change disparity_driver first_reason_share reason_agreement protected_reason_rate
    """,
    "fairness": """
        standardised_odds_ratio adjusted_rate_difference adjusted_odds_ratio adjusted_mean_difference favourable_rate
        impact_ratio adverse_ratio rate_difference odds_ratio demographic_parity_difference demographic_parity_ratio
        equalised_odds_difference decision_share false_negative_rate true_positive_rate
        false_positive_rate precision group_calibration_error outcome_coverage above_median_rate mean_difference
        proxy_strength overridden_approval_rate overridden_refusal_rate adverse_override_ratio
        favourable_override_ratio withdrawal_ratio unusable_record_ratio completion_ratio amount_rank_gap
        harmful_tail_ratio matched_refusal_share logged_reason_share
        alternatives alternative_impact_ratio exposure_ratio
    """,
    "local_law_144": """
        selection_rate selection_impact_ratio scoring_rate scoring_impact_ratio median_score unknown_category
    """,
    "performance": """
        accuracy baseline_accuracy side_accuracy auc side_auc range_corrected_auc auc_change calibration_error
        observed_expected_ratio calibration_slope slice_accuracy bad_outcomes_only_rate estimated_accuracy
        mean_absolute_error mean_error class_recall class_precision class_recall_difference
    """,
    "recourse": """
        recourse_rate recourse_cost change_share
    """,
    "stress": """
        borderline_share borderline_accuracy borderline_gap expected_borderline_accuracy flip_rate
        worst_case_flip_rate feature_flip_rate stressed_favourable_rate stressed_accuracy swap_rate swap_gain_rate
    """,
    "validation": """
        bad_rate gini score_separation gini_change band_bad_rate rank_order_breaks score_psi characteristic_psi
        vintage_bad_rate vintage_rate_change side_override_rate override_bad_rate segment_bad_rate_ratio
    """,
    "versions": """
        changed_rate newly_unfavourable_rate mean_output_change raised_rate model_favourable_rate approval_spread
        model_accuracy model_impact_ratio logged_favourable_rate
    """,
}


def guard_unweighted_output(context: AuditContext, output: Iterable[RawItem]) -> CheckOutput:
    """Yield `output`. For weighted decisions, each unsupported metric becomes one measure that is not assessed."""
    unsupported_metrics = set()
    for item in output:
        if not (context.is_weighted or (item.source and item.source.is_weighted)):
            yield item
        elif not isinstance(item, RawMeasure):
            if item.check in _SUPPORTED_METRICS:
                yield item
        elif item.missing or item.metric in _SUPPORTED_METRICS.get(item.check, "").split():
            yield item
        elif item.metric not in unsupported_metrics:
            unsupported_metrics.add(item.metric)
            yield RawMeasure(item.check, item.metric, missing=MISSING_UNWEIGHTED_LOG)
