"""Each example's script turns the publisher's file into a log and a model that give the published figures."""

import shutil
import subprocess
import sys

import pytest

import lookback
from tests.support.common import ROOT, copy_example, get_public_data, run_checks
from tests.support.reports import assert_page_one_takes_two_minutes, open_pdf


@pytest.mark.parametrize(
    ("name", "published", "favourable", "correct"),
    [("insurance", "insurance.csv", (129, 268), 241), ("german", "german.data", (245, 300), 227)],
)
def test_prepare_reproduces_the_study(tmp_path, name, published, favourable, correct):
    directory = shutil.copytree(ROOT / "examples" / name, tmp_path / name)
    subprocess.run([sys.executable, "prepare.py", get_public_data(name) / published], cwd=directory, check=True)
    result = run_checks(
        ["fairness", "performance", "coverage"], directory / f"{name}.toml", directory / "decisions.csv"
    )
    rate = result.find_measure(metric="favourable_rate", group=None)
    assert (rate.count, rate.n) == favourable
    assert result.find_measure(metric="accuracy", model=None, group=None, feature=None).count == correct
    assert result.find_measure(metric="replay_agreement").status == "pass"


def test_auto_lender_has_only_its_planted_gaps(tmp_path):
    example = ROOT / "examples" / "auto-lender"
    subprocess.run([sys.executable, example / "generate.py"], cwd=tmp_path, check=True)
    result = lookback.audit(example / "auto-lender.toml", tmp_path / "decisions.csv", out=tmp_path)
    assert_page_one_takes_two_minutes((tmp_path / "report.pdf").read_bytes())
    for race, planted_gap in (("black", 0.35), ("hispanic", 0.25), ("api", 0)):
        measure = result.find_measure(metric="mean_difference", group={"race": race}, method=None)
        assert measure.detail.difference == pytest.approx(planted_gap, abs=0.04)
    failures = {(m.feature, *m.group.values()) for m in result.measures if m.status == "fail"}
    assert failures == {("percentage_point_markup", race) for race in ("black", "hispanic")}


# The tests that audit the other examples assert the same.
@pytest.mark.parametrize("name", ["berkeley", "boston", "compas", "german", "hmda", "insurance"])
def test_page_one_takes_two_minutes(tmp_path, name):
    system, log = copy_example(name, tmp_path)
    lookback.audit(system, log.with_name("register_2024.csv") if name == "hmda" else log, out=tmp_path / "out")
    assert_page_one_takes_two_minutes((tmp_path / "out/report.pdf").read_bytes())


def test_demo_emails_each_month_and_its_report_has_at_most_20_pages(tmp_path):
    script = "from lookback import cli; from lookback.local import demo; demo.MONTH_COUNT = 2; cli.main()"
    subprocess.run([sys.executable, "-c", script, "demo", "--out", tmp_path], check=True)
    pdf = (tmp_path / "report.pdf").read_bytes()
    assert [path.read_bytes() == pdf for path in sorted((tmp_path / "mail").iterdir())] == [False, True]
    assert len(open_pdf(pdf).pages) <= 20
    assert_page_one_takes_two_minutes(pdf)
