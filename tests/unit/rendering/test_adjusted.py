"""The subsection on similarly situated people."""

import numpy as np
import pytest

from tests.support.adjusted import FACTOR_NAMES, compute_linear_price, decide_by_knockouts, generate_applicants
from tests.support.fairness import run_fairness_checks
from tests.support.reports import render_section

TABLES = '[amount]\nfield = "price"\nfavourable = "lower"\n[protected]\nsex = {}\n[fairness]\n'


@pytest.fixture(scope="module")
def log():
    factors, member_mask = generate_applicants(np.random.default_rng(1), 10_000)
    return factors.assign(
        sex=np.where(member_mask, "female", "male"),
        title=np.where(member_mask, "Ms", "Mr"),
        ok=decide_by_knockouts(None, factors, member_mask).astype(int),
        price=compute_linear_price(factors),
    )


def test_report_prints_both_regressions_and_marks_only_the_misfit(tmp_path, log):
    html = render_section(run_fairness_checks(tmp_path, log, TABLES + f"explained_by = {FACTOR_NAMES}"), "fairness")
    assert "A favourable decision, by logit (10,000 records" in html
    assert "Price, by least-squares regression (10,000 records" in html
    assert "the marginal effect averaged over that group" in html
    assert html.count("linear form does not fit") == 1


def test_report_says_why_groups_were_not_compared(tmp_path, log):
    html = render_section(run_fairness_checks(tmp_path, log[:1000], TABLES + 'explained_by = ["title"]'), "fairness")
    assert "Inconclusive for women:</b> The declared factors all but determine" in html
