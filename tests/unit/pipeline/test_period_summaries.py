"""An audit gives the same result from the summaries of earlier periods as from their decisions."""

import msgspec
import pandas as pd
import pytest

from lookback import pipeline
from lookback.analysis.summaries.period_summaries import PeriodSummaries, PeriodSummary
from lookback.checks.registry import CHECKS
from lookback.config import Bundle
from lookback.period import Period
from lookback.services.audits.file_input import read_decision_log
from tests.support.audit_scenarios import make_two_month_log, write_scenario_system
from tests.support.onnx_models import make_applicants
from tests.support.random_audits import generate_audit

pytestmark = pytest.mark.usefixtures("single_split")

COMPARING_CHECKS = ("fairness", "performance", "validation", "drift", "explanation")


class Auditor:
    """Audits periods of one log, and keeps their summaries in encoded form."""

    def __init__(self, system_path, log):
        self.bundle, self.stored, self.loaded_labels = Bundle.load(system_path), {}, set()
        self.log = read_decision_log(self.bundle.system, log, None, {})

    def load_partitions(self, period):
        partitions = self.log.load_partitions(period)
        if partitions[0].counts.received:
            self.loaded_labels.add(period.label)
        return partitions

    def find_summary(self, period):
        return msgspec.msgpack.decode(self.stored[period], type=PeriodSummary) if period in self.stored else None

    def run_audit(self, label, check_names=(), summaries=None):
        self.loaded_labels = set()
        context = pipeline.build_audit_context(self.bundle, self.load_partitions, Period.parse(label))
        return pipeline.run_audit(context, [c for c in CHECKS if c.name in check_names], summaries=summaries)

    def run_with_summaries(self, label, check_names=()):
        summaries = PeriodSummaries(self.find_summary)
        result = self.run_audit(label, check_names, summaries)
        self.stored |= {period: msgspec.msgpack.encode(summary) for period, summary in summaries.iter_changed()}
        return result

    def compare_audits(self, label, check_names):
        """Assert that summaries do not change the result, and return it."""
        expected = self.run_audit(label, check_names)
        assert len(self.loaded_labels) > 1
        assert not expected.manifest.crashed
        assert self.run_with_summaries(label, check_names) == expected
        return expected


@pytest.mark.parametrize("seed", [6, 7])  # an excluded group; and subjects, weights and estimated groups
def test_previous_period_is_not_loaded(tmp_path, caplog, seed):
    system_path, log = generate_audit(tmp_path, seed)
    text = system_path.read_text().replace('"20d"', '"0d"')
    system_path.write_text(text.replace("[validation]\n", "[validation]\nearlier_periods = 0\n"))
    auditor = Auditor(system_path, log)
    auditor.run_with_summaries("2026-10")
    auditor.compare_audits("2026-11", COMPARING_CHECKS)
    assert auditor.loaded_labels == {"2026-11"}
    assert not caplog.records


def make_monthly_log(labels):
    months = [make_applicants(400, seed).assign(at=f"{label}-10") for seed, label in enumerate(labels)]
    return pd.concat(months, ignore_index=True).assign(id=lambda log: log.index, why="debt")


def test_season_is_explained_from_summaries(tmp_path):
    labels = ["2025-11", "2026-10", "2026-11"]
    log = make_monthly_log(labels)
    log.loc[log["at"].str.endswith("11-10"), "debt"] *= 2
    auditor = Auditor(write_scenario_system(tmp_path, "both", "none"), log)
    for label in labels[:2]:
        auditor.run_with_summaries(label)
    result = auditor.compare_audits("2026-11", ["drift"])
    assert result.find_measure(metric="ks", feature="debt").detail.explained_by == "season"
    assert auditor.loaded_labels == {"2026-11"}


def test_cohort_is_loaded_but_not_the_cohort_before_it(tmp_path):
    log = make_monthly_log(["2026-08", "2026-09", "2026-10", "2026-11"])
    auditor = Auditor(write_scenario_system(tmp_path, "both", "none", delay="45d"), log)
    auditor.run_with_summaries("2026-10")
    result = auditor.compare_audits("2026-11", ["performance", "drift"])
    assert result.find_measure(metric="auc_change").detail.against == "August 2026"
    assert auditor.loaded_labels == {"2026-09", "2026-11"}


def test_period_without_a_summary_is_loaded_once(tmp_path):
    auditor = Auditor(write_scenario_system(tmp_path, "both", "none"), make_two_month_log(300, october_size=300))
    for expected_labels in ({"2026-10", "2026-11"}, {"2026-11"}):
        auditor.compare_audits("2026-11", ["drift"])
        assert auditor.loaded_labels == expected_labels


def test_period_with_another_spelling_is_loaded(tmp_path):
    log = make_two_month_log(300, october_size=300)
    log["region"] = log["region"].astype(str).where(log["at"] < "2026-11", log["region"].str.upper())
    auditor = Auditor(write_scenario_system(tmp_path, "both", "none"), log)
    auditor.run_with_summaries("2026-10")
    result = auditor.compare_audits("2026-11", ["drift"])
    assert result.find_measure(metric="psi", feature="region").status != "fail"
    assert auditor.loaded_labels == {"2026-10", "2026-11"}


def test_date_range_has_no_summary(tmp_path):
    auditor = Auditor(write_scenario_system(tmp_path, "both", "none"), make_two_month_log(100))
    auditor.run_with_summaries("2026-11-01..2026-11-25", ["drift"])
    assert auditor.stored == {}


def test_audit_in_which_a_model_rejects_a_value_stores_no_summary(tmp_path):
    def add_region(text):
        return text.replace("'age']", "'region']\nencode.region = { codes = ['East', 'North'] }")

    auditor = Auditor(write_scenario_system(tmp_path, "both", "one", edit=add_region), make_two_month_log(100))
    result = auditor.run_with_summaries("2026-11", ["coverage"])
    assert result.find_measure(metric="unscorable_rate", group=None).value > 0
    assert auditor.stored == {}
