"""Tests of control catalogues and of the assessment of controls."""

import json
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

import lookback
from lookback.compliance.catalogue import list_builtin_catalogues, load_catalogues, load_named_topics
from lookback.compliance.controls import assess_controls
from lookback.errors import InputError
from lookback.results import Measure
from lookback.results.metrics import load_metric_registry
from tests.support.common import copy_example
from tests.support.reports import make_bundle, make_impact_ratio

ALL_FRAMEWORKS = f"frameworks = {json.dumps(list_builtin_catalogues())}\n"
ATTESTATION = """
[[report.attestations]]
framework = "nist-ai-rmf"
controls = ["MAP 1.5", "MAP 5.1", "MEASURE 2.8", "MEASURE 2.11"]
by = "Head of risk"
on = 2026-01-15
until = 2026-12-31
document = "Risk policy 4"
"""
CUSTOM_CATALOGUE = 'title = "House rules"\n[[controls]]\nid = "H1"\ntitle = "Parity"\nasks = "Rates are alike."\n'


def assess_control(control_id, measures, system=None, as_of=None):
    return next(c for c in assess_controls(system or make_bundle(), measures, as_of) if c.id == control_id)


def assess_custom_control(settings, measures):
    files = {"custom.toml": (CUSTOM_CATALOGUE + settings).encode()}
    return assess_control("H1", measures, make_bundle('frameworks = ["custom.toml"]', files=files))


def assess_parity(measures):
    """Assess a control that asks for fair outcomes, and not only for their monitoring."""
    return assess_custom_control('evidence = ["fairness"]', measures)


def select_controls_by_topic(result, *topics):
    catalogues = load_catalogues(make_bundle(ALL_FRAMEWORKS)).values()
    topics_by_control = {
        (catalogue.title, definition.id): set(definition.evidence)
        for catalogue in catalogues
        for definition in catalogue.controls
    }
    controls = [c for c in result.controls if topics_by_control[c.framework, c.id] & set(topics)]
    assert len(controls) > 8
    return controls


def test_builtin_catalogues_have_source_standing_and_date():
    catalogues = load_catalogues(make_bundle(ALL_FRAMEWORKS))
    assert len(catalogues) == 20
    assert all(c.source and c.standing and c.checked and c.controls for c in catalogues.values())


def test_topics_name_known_metrics_and_cover_every_default_limit():
    topic_metrics = {metric for topic in load_named_topics().values() for metric in topic.metrics}
    assert topic_metrics <= {metric for _, metric in load_metric_registry()}
    covered_checks = {topic.default_for_check for topic in load_named_topics().values()}
    limited_keys = [key for key, definition in load_metric_registry().items() if definition.limit is not None]
    assert [
        (check, metric) for check, metric in limited_keys if metric not in topic_metrics and check not in covered_checks
    ] == []


@given(st.lists(st.sampled_from(["pass", "fail", "inconclusive"]), max_size=5))
def test_control_is_supported_by_all_passes_and_contradicted_by_any_failure(statuses):
    control = assess_parity([make_impact_ratio(status, race=str(i)) for i, status in enumerate(statuses)])
    assert (control.status == "supported") == (set(statuses) == {"pass"})
    assert (control.status == "contradicted") == ("fail" in statuses)
    assert control.next_step


def test_control_cites_the_worst_measure_and_its_check():
    control = assess_parity(
        [make_impact_ratio("fail", 0.7, race="A"), make_impact_ratio("fail", 0.5, race="B"), make_impact_ratio("pass")],
    )
    assert control.evidence == ["Adverse impact ratio, race B: 0.50, past the limit of 0.80."]
    assert control.checks == ["fairness"]


def test_intersection_counts_when_failed_but_not_when_inconclusive():
    assert (
        assess_parity([make_impact_ratio("pass"), make_impact_ratio("inconclusive", a="1", b="2")]).status
        == "supported"
    )
    assert assess_parity([make_impact_ratio("pass"), make_impact_ratio("fail", a="1", b="2")]).status == "contradicted"


def test_failure_supports_a_monitoring_control_and_leaves_the_finding_open():
    control = assess_control("MEASURE 2.11", [make_impact_ratio("fail", 0.5, race="B")])
    assert control.status == "supported"
    assert control.evidence == ["Adverse impact ratio, race B: 0.50, past the limit of 0.80. The finding is open."]
    assert "Act on it" in control.next_step


def test_monitoring_control_still_needs_each_of_its_topics():
    failed_drift = Measure("drift", "ks", feature="income", value=0.3, limit=0.07, status="fail")
    assert assess_control("MEASURE 2.4", [failed_drift]).status == "not_enough_evidence"


@pytest.mark.parametrize(("metric", "status"), [("favourable_rate_change", "supported"), ("psi", "contradicted")])
def test_only_drift_of_inputs_bears_on_an_input_data_control(metric, status):
    measures = [
        Measure("drift", "ks", feature="income", value=0.01, limit=0.07, status="pass"),
        Measure("drift", metric, value=0.3, limit=0.05, status="fail"),
    ]
    assert assess_control("Art. 26(4)", measures, make_bundle('frameworks = ["eu-ai-act"]')).status == status


def test_unassessed_attribute_prevents_support():
    unassessed = Measure("fairness", "impact_ratio", missing="race", status="not_assessed", reason="Supply race.")
    control = assess_control("MEASURE 2.11", [make_impact_ratio("pass"), unassessed])
    assert (control.status, control.next_step) == ("not_enough_evidence", "Supply race.")


def test_support_requires_every_topic():
    drift = Measure("drift", "ks", value=0.01, limit=0.07, status="pass")
    accuracy = Measure("performance", "accuracy", value=0.9)
    assert assess_control("MEASURE 2.4", [drift]).status == "not_enough_evidence"
    assert assess_control("MEASURE 2.4", [drift, accuracy]).next_step == "Set a limit for accuracy under [policy]."
    accuracy.limit, accuracy.status = 0.8, "pass"
    assert assess_control("MEASURE 2.4", [drift, accuracy]).status == "supported"


@pytest.mark.parametrize(("replay", "status"), [("pass", "supported"), ("inconclusive", "not_enough_evidence")])
def test_explanation_evidence_requires_replay_pass(replay, status):
    system = make_bundle(
        'frameworks = "custom.toml"', files={"custom.toml": f'{CUSTOM_CATALOGUE}evidence = ["explanation"]'.encode()}
    )
    measures = [
        Measure("explanation", "importance", feature="income", model="v1", value=0.2),
        Measure("coverage", "replay_agreement", model="v1", value=0.99, limit=0.98, status=replay),
    ]
    assert assess_control("H1", measures, system).status == status


@pytest.mark.parametrize(
    ("measure", "status"),
    [
        (make_impact_ratio("pass", 0.7, limit=0.5), "not_enough_evidence"),
        (make_impact_ratio("fail", 0.85, limit=0.95), "not_enough_evidence"),
        (make_impact_ratio("pass", 0.9, limit=0.5), "supported"),
        (make_impact_ratio("fail", 0.7, limit=0.95), "contradicted"),
    ],
)
def test_policy_limit_does_not_override_four_fifths_minimum(measure, status):
    assert assess_control("1607.4(D)", [measure], make_bundle('frameworks = "four-fifths"')).status == status


@pytest.mark.parametrize(("highest_ratio", "status"), [(1.05, "supported"), (1.25, "not_enough_evidence")])
def test_four_fifths_minimum_uses_the_highest_rate_group(highest_ratio, status):
    ratios = [
        make_impact_ratio("pass", 0.95, race="B"),
        make_impact_ratio("pass", highest_ratio, race="C"),
    ]  # 0.95 / 1.25 is 0.76
    for measure in ratios:
        measure.reference = {"race": "A"}
    assert assess_control("1607.4(D)", ratios, make_bundle('frameworks = "four-fifths"')).status == status


def test_impact_ratio_does_not_contradict_frameworks_without_a_ratio_test():
    system = make_bundle('frameworks = ["regulation-b", "nyc-local-law-144"]')
    assert "contradicted" not in {c.status for c in assess_controls(system, [make_impact_ratio("fail", 0.4)])}


@pytest.mark.parametrize(
    ("as_of", "status", "next_step"),
    [
        (date(2026, 1, 14), "needs_attestation", "dated after"),
        (date(2026, 1, 15), "attested", "by 2026-12-31"),
        (date(2026, 12, 31), "attested", "by 2026-12-31"),
        (date(2027, 1, 1), "needs_attestation", "expired on 2026-12-31"),
        (None, "needs_attestation", "as-of date"),
    ],
)
def test_attestation_is_valid_between_its_dates(as_of, status, next_step):
    control = assess_control("MAP 1.5", [], make_bundle(tables=ATTESTATION), as_of)
    assert control.status == status
    assert next_step in control.next_step


def test_attestation_does_not_override_evidence():
    system, as_of = make_bundle(tables=ATTESTATION), date(2026, 6, 1)
    failed_replay = Measure("coverage", "replay_agreement", value=0.5, limit=0.99, status="fail")
    assert assess_control("MEASURE 2.8", [failed_replay], system, as_of).status == "contradicted"
    assert assess_control("MEASURE 2.11", [], system, as_of).status == "not_enough_evidence"


def test_controls_apply_by_date_and_role():
    system = make_bundle('frameworks = ["eu-ai-act", "sr-11-7"]', '[report]\nrole = "deployer"')
    assert assess_control("Art. 26(5)", [], system, date(2027, 12, 1)).detail.timing == "not_yet"
    assert assess_control("Art. 26(5)", [], system, date(2027, 12, 2)).detail.timing is None
    assert assess_control("V.1", [], system, date(2026, 4, 17)).detail.timing == "replaced"
    assert "Art. 72" not in {c.id for c in assess_controls(system, [])}


@pytest.mark.parametrize(
    ("top_level_keys", "tables", "catalogue_text", "message"),
    [
        ('frameworks = "nist-rmf"', "", "", "nist-ai-rmf"),
        ('frameworks = "cobit"', ATTESTATION, "", "not in frameworks"),
        ("", ATTESTATION.replace("MAP 1.5", "MAP 15"), "", "no control 'MAP 15'"),
        ("", ATTESTATION.replace("2026-12-31", "2025-12-31"), "", "is before"),
        ("", '[report]\nlogo = "logo.tiff"', "", "PNG, JPEG or SVG"),
        ('frameworks = "custom.toml"', "", "title = ", "not a valid control catalogue"),
        ('frameworks = "custom.toml"', "", CUSTOM_CATALOGUE + "evidense = []", "evidense"),
        ('frameworks = "custom.toml"', "", CUSTOM_CATALOGUE + 'evidence = ["impact_rate"]', "impact_ratio"),
        (
            'frameworks = "custom.toml"',
            "",
            CUSTOM_CATALOGUE + CUSTOM_CATALOGUE.split("\n", 1)[1],
            "must be unique, got 'H1'",
        ),
    ],
)
def test_invalid_configuration_error_names_the_problem(top_level_keys, tables, catalogue_text, message):
    with pytest.raises(InputError, match=message):
        load_catalogues(make_bundle(top_level_keys, tables, {"custom.toml": catalogue_text.encode()}))


def test_insurance_example_leaves_no_fairness_control_without_its_finding(tmp_path):
    result = lookback.audit(*copy_example("insurance", tmp_path, lambda text: ALL_FRAMEWORKS + remove_frameworks(text)))
    controls = select_controls_by_topic(result, "fairness", "impact_ratio")
    assert all(c.status == "contradicted" or "The finding is open." in " ".join(c.evidence) for c in controls)
    assert {c.status for c in controls if c.id.startswith("1607.4(D)")} == {"contradicted"}


def test_controls_are_unsupported_without_required_model_or_outcomes(tmp_path):
    def remove_model_and_outcome(text):
        tables = [
            table for table in remove_frameworks(text).split("\n[") if not table.startswith(("models", "outcome"))
        ]
        return ALL_FRAMEWORKS + "\n[".join(tables)

    result = lookback.audit(*copy_example("insurance", tmp_path, remove_model_and_outcome))
    assert not result.manifest.crashed
    dependent_controls = select_controls_by_topic(
        result, "performance", "borderline", "stability", "explanation", "reasons", "replay"
    )
    assert "supported" not in {c.status for c in dependent_controls}


def remove_frameworks(text):
    return "".join(line for line in text.splitlines(keepends=True) if not line.startswith("frameworks"))


@pytest.mark.parametrize(
    ("status", "expected"), [("pass", "supported"), ("inconclusive", "needs_attestation"), ("fail", "contradicted")]
)
def test_attestation_stands_in_only_for_evidence_that_is_lacking(status, expected):
    settings = 'evidence = ["fairness"]\nattest_if_lacking = true'
    assert assess_custom_control(settings, [make_impact_ratio(status)]).status == expected
