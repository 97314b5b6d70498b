"""The comparative file review. Expected pairs come from a cross join in pandas."""

import stat

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.optimize import linear_sum_assignment

import lookback
from lookback.checks.fairness.file_review import matched_pairs
from lookback.errors import InputError
from lookback.rendering.environment import render_template
from lookback.rendering.pages.report import build_report_view
from lookback.services.audits import run_requests
from lookback.services.file_review import listings
from lookback.settings import Settings, install_settings
from tests.support.common import copy_example, run_checks, write_system_file
from tests.support.service import ServiceTestClient, invoke_command, process_pending_work

SYSTEM = """
name = "loans"
[log]
id = "id"
reasons = ["reason_1", "reason_2"]
reason_codes = { R1 = "debt" }
[decision]
field = "result"
favourable = ["yes"]
unfavourable = ["no"]
[protected]
race = { reference = "w", labels = { w = "White", b = "Black" } }
[features]
income = { type = "number", label = "Income", missing = [-9] }
debt = { type = "number", label = "Debt" }
grade = { type = "category", labels = { A = "Prime", B = "Near prime", C = "Subprime" } }
purpose = { type = "category" }
[fairness]
explained_by = ["income", "debt", "grade", "purpose"]
directions = { grade = ["C", "B", "A"] }
"""
SCORE_TABLE = '[score]\nfield = "points"\nfavourable = "< 0"\n'


def make_log(row_count=600):
    rng = np.random.default_rng(1)
    log = pd.DataFrame(
        {
            "id": [f"{number:05}" for number in range(row_count)],
            "race": rng.choice(["w", "b"], row_count, p=[0.7, 0.3]),
            "income": rng.normal(50, 10, row_count).round(),
            "debt": rng.normal(30, 10, row_count).round(),
            "grade": rng.choice(list("ABC"), row_count),
            "purpose": rng.choice(["car", "=1+1"], row_count),
            "reason_1": rng.choice(["R1", "Thin file", None], row_count),
            "reason_2": rng.choice(["r1", None], row_count),
        }
    )
    log["points"] = (log["debt"] - log["income"] + 15) / 5
    log["result"] = np.where(log["points"] + (log["race"] == "b") + rng.logistic(size=row_count) < 0, "yes", "no")
    return log.assign(income=log["income"].mask(log.index % 10 == 0, -9))


def find_expected_pairs(log, refused_race, approved_race):
    refused, approved = (
        log[(log["race"] == race) & (log["result"] == result)]
        for race, result in ((refused_race, "no"), (approved_race, "yes"))
    )
    pairs = refused.merge(approved, on="purpose").query(
        "income_x >= income_y and debt_x <= debt_y and grade_x <= grade_y"
    )
    pairs = pairs[(pairs["income_x"] == -9) == (pairs["income_y"] == -9)]
    return set(zip(pairs["id_x"], pairs["id_y"], strict=True))


def run_review(directory, log, text=SYSTEM):
    path = directory / "review.xlsx"
    result = lookback.audit(write_system_file(directory, text), log, file_review=path)
    assert not result.manifest.crashed
    return result, pd.read_excel(path, sheet_name=None, dtype=object, engine="openpyxl")


def get_notes(sheets):
    return dict(sheets["Read me"].to_numpy())


def render_text(result):
    return " ".join(render_template("report.html", build_report_view(result), logo_url=None, is_screen=False).split())


def test_every_refusal_with_a_match_is_listed_and_counted(tmp_path):
    log = make_log()
    result, sheets = run_review(tmp_path, log)
    counts = []
    for name, races in (("Pairs", "bw"), ("Reverse pairs", "wb")):
        expected, sheet = find_expected_pairs(log, *races), sheets[name]
        assert set(zip(sheet["Id: refused"], sheet["Id: approved"], strict=True)) <= expected
        assert sorted(sheet["Id: refused"]) == sorted({refused_id for refused_id, _ in expected})
        counts.append(len(sheet))
    share = result.find_measure(metric="matched_refusal_share")
    assert [share.detail.matched_count, share.detail.reverse_matched_count] == counts == list(sheets["Counts"]["Found"])
    assert min(counts) > 0
    assert (share.status, share.n) == (None, len(log.query("race == 'b' and result == 'no'")))
    assert f"{share.detail.pair_count} of {share.n}" in render_text(result)
    pair_counts = [share.detail.pair_count, share.detail.reverse_pair_count]
    assert pair_counts == list(sheets["Counts"]["With each file once"])
    for pair_count, races in zip(pair_counts, ("bw", "wb"), strict=True):
        graph = pd.crosstab(*map(list, zip(*find_expected_pairs(log, *races), strict=True))).to_numpy()
        maximum_count = graph[linear_sum_assignment(graph, maximize=True)].sum()
        assert 0.95 * maximum_count <= pair_count <= maximum_count
    assert "a reading list, not a test" in render_text(result)
    assert stat.S_IMODE((tmp_path / "review.xlsx").stat().st_mode) == 0o600

    pairs = sheets["Pairs"]
    assert set(pairs["Group: refused"]) == {"Black"}
    assert set(pairs["Grade: refused"]) <= {"Prime", "Near prime", "Subprime"}
    assert set(pairs["Purpose: refused"]) == {"car", "=1+1"}
    assert pairs["Notes"].isna().all()
    pair = pairs[pairs["Debt: refused"] != pairs["Debt: approved"]].iloc[0]
    assert f"Debt: {pair['Debt: refused']} against {pair['Debt: approved']}" in pair["The refused file is better in"]
    assert list(sheets["Criteria"].iloc[:2, 1]) == ["The same or lower", "The same or higher"]


def test_limits_apply_equally_to_any_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(matched_pairs, "MAX_CANDIDATES", 30)
    log = make_log(3_000)
    result, sheets = run_review(tmp_path, log)
    with install_settings(Settings.from_environment({"LOOKBACK_SHARD_ROWS": "430"})):
        sharded_result, sharded_sheets = run_review(tmp_path, log[::-1])
    assert sharded_result.manifest.shards == 7
    assert all(sheet.equals(sharded_sheets[name]) for name, sheet in sheets.items())
    matched_count = result.find_measure(metric="matched_refusal_share").detail.matched_count
    assert list(sheets["Counts"].iloc[0])[2:5] == [matched_count, 100, matched_count - 100]
    assert (len(sheets["Pairs"]), sheets["Counts"]["Approvals searched"][0]) == (100, 30)


def test_a_few_exceptions_give_as_few_pairs(tmp_path):
    log = make_log().assign(result=lambda log: np.where(log["points"] < 0, "yes", "no"))
    log.loc[log.query("race == 'w'")["points"].nlargest(3).index, "result"] = "yes"
    result, _ = run_review(tmp_path, log, SYSTEM[: SYSTEM.index("[fairness]")] + SCORE_TABLE)
    share = result.find_measure(metric="matched_refusal_share")
    assert share.value > 0.9
    assert (share.detail.pair_count, share.detail.reverse_pair_count) == (3, 0)
    assert f">3 of {share.n}<" in render_text(result)


def test_a_monotone_rule_has_no_pairs(tmp_path):
    log = make_log().query("income > 0")
    result, sheets = run_review(tmp_path, log.assign(result=np.where(log["points"] < 0, "yes", "no")))
    assert len(sheets["Pairs"]) == len(sheets["Reverse pairs"]) == 0
    assert get_notes(sheets)["No pairs"].startswith("No refusal has a match")
    assert "no refusal was matched" in render_text(result)


def test_overrides_are_listed_and_pairs_respect_the_score_and_segments(tmp_path):
    log = make_log().assign(branch=["North", "South"] * 300)
    _, sheets = run_review(tmp_path, log, SYSTEM + 'segments = ["branch"]\n' + SCORE_TABLE)
    overrides, pairs = sheets["Overrides"], sheets["Pairs"]
    assert sorted(overrides["Id"]) == list(log["id"][(log["points"] < 0) != (log["result"] == "yes")])
    refusals = overrides[overrides["Override"] == "Favourable score, but refused"]
    assert set(refusals["Decision"]) == {"no"}
    assert list(refusals["Score"]) == sorted(refusals["Score"])
    assert "-9" in set(overrides["Income"])
    assert len(pairs)
    assert (pairs["Score: refused"] <= pairs["Score: approved"]).all()
    assert pairs["Branch: refused"].equals(pairs["Branch: approved"])


def test_furthest_overrides_are_listed_and_all_are_counted_across_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(listings, "MAX_OVERRIDES", 5)
    monkeypatch.setenv("LOOKBACK_SHARD_ROWS", "86")
    result, sheets = run_review(tmp_path, log := make_log(), SYSTEM + SCORE_TABLE)
    refused, approved = (log.query(f"(points < 0) == {flag} and (result == 'no') == {flag}") for flag in (True, False))
    assert result.manifest.shards == 7
    expected_scores = [*refused["points"].nsmallest(5), *approved["points"].nlargest(5)]
    assert list(sheets["Overrides"]["Score"]) == pytest.approx(expected_scores)
    assert list(sheets["Counts"]["Found"][-2:]) == [len(refused), len(approved)]


def test_estimated_groups_have_no_pairs_and_their_sources_are_not_shown(tmp_path):
    log = make_log().assign(surname=["Garcia", "Miller"] * 300, zip="60629")
    estimated = 'origin = { estimate = "bisg", surname = "surname", zip = "zip" }\n[features]\nzip.type = "category"\n'
    result, sheets = run_review(tmp_path, log, SYSTEM.replace("[features]\n", estimated) + SCORE_TABLE)
    assert [m.group for m in result.select(metric="matched_refusal_share")] == [{"race": "b"}]
    for text in (get_notes(sheets)["Estimated groups"], render_text(result)):
        assert "There are no pairs by origin. Those groups are estimated" in text
    for name in ("Pairs", "Reverse pairs", "Overrides"):
        assert not any(text in sheets[name].to_csv() for text in ("origin", "Garcia", "60629"))


def test_categories_alone_give_no_pairs_and_the_file_says_why(tmp_path):
    text = SYSTEM[: SYSTEM.index("explained_by")] + 'explained_by = ["purpose"]'
    result, sheets = run_review(tmp_path, make_log(), text)
    assert list(sheets) == ["Read me"]
    assert "fairness.directions" in get_notes(sheets)["No pairs"]
    assert "Comparative file review" not in render_text(result)


def test_logged_reasons_by_group(tmp_path):
    log = make_log()
    refusals = log[log["result"] == "no"]
    log.loc[refusals.index[:3], "reason_2"] = "Mr Secret is bankrupt"
    result = run_checks(["fairness"], write_system_file(tmp_path, SYSTEM), log)
    refusals = log.query("result == 'no' and race == 'b'")
    shares = {m.scenario: m.value for m in result.select(metric="logged_reason_share", group={"race": "b"})}
    assert shares == approx(
        {
            "R1": ((refusals["reason_1"] == "R1") | (refusals["reason_2"] == "r1")).mean(),
            "Thin file": (refusals["reason_1"] == "Thin file").mean(),
            "(any other reason)": refusals["reason_2"].str.contains("Secret").sum() / len(refusals),
            "(no reason logged)": refusals[["reason_1", "reason_2"]].isna().all(axis=1).mean(),
        }
    )
    assert b"Secret" not in result.to_json()
    assert "Debt (R1)" in render_text(result)


def test_logged_reasons_by_estimated_group(tmp_path):
    log, rng = make_log(4_000), np.random.default_rng(0)
    log["p_a"] = rng.beta(0.3, 0.3, len(log))
    log = log.assign(p_b=1 - log["p_a"], reason_1=np.where(rng.random(len(log)) < log["p_a"], "Thin file", "R1"))
    text = SYSTEM.replace("[features]", 'origin = { probabilities = { a = "p_a", b = "p_b" } }\n[features]')
    result = run_checks(["fairness"], write_system_file(tmp_path, text), log)
    shares = [result.find_measure(scenario="Thin file", group={"origin": name}).value for name in "ab"]
    assert shares == approx([1, 0], abs=0.04)  # every member of a, and no member of b, was given this reason
    assert "Reason, by origin" in render_text(result)


def test_pairs_stay_within_a_requisition(tmp_path):
    log = make_log().assign(job=["x", "y", "z"] * 200)
    _, sheets = run_review(tmp_path, log, SYSTEM.replace("[log]", '[log]\nrequisition = "job"'))
    job_by_id, pairs = log.set_index("id")["job"], sheets["Pairs"]
    assert list(job_by_id[pairs["Id: refused"]]) == list(job_by_id[pairs["Id: approved"]]) != []


def test_a_group_with_few_refusals_is_withheld_and_cannot_be_derived(tmp_path):
    log = make_log()
    log.loc[[*log.query("result == 'no'").index[:4], *log.query("result == 'yes'").index[:40]], "race"] = "a"
    result = run_checks(["fairness"], write_system_file(tmp_path, SYSTEM), log)
    assert {m.group["race"]: m.withheld for m in result.select(metric="matched_refusal_share")} == {
        "a": True,
        "b": False,
    }
    reasons = [m for m in result.select(metric="logged_reason_share") if m.group]
    assert {(m.group["race"], m.withheld) for m in reasons} == {("a", True), ("b", True), ("w", False)}
    assert "withheld" in render_text(result).partition("Logged reasons, by group")[2]


@pytest.mark.usefixtures("blank_pdf_renderer")
def test_boston_as_csv(tmp_path):
    system, log_path = copy_example("boston", tmp_path)
    invoke_command("audit", system, log_path, "--out", tmp_path / "report", "--file-review", tmp_path / "review.csv")
    log = pd.read_csv(log_path).replace({"yes": 1, "no": 0})
    equal_names = ["selfemp", "condomin", "single", "hschool"]
    pairs = (
        log.query("afam == 1 and deny == 1").reset_index().merge(log.query("afam == 0 and deny == 0"), on=equal_names)
    )
    for name in ("pirat", "hirat", "lvrat", "unemp", "chist", "mhist", "phist", "insurance"):
        pairs = pairs[pairs[f"{name}_x"] <= pairs[f"{name}_y"]]
    assert (pd.read_csv(tmp_path / "review.csv")["Sheet"] == "Pairs").sum() == pairs["index"].nunique() > 0


@pytest.mark.usefixtures("blank_pdf_renderer")
def test_a_stored_run_has_the_pairs_of_a_file_audit(service, tmp_path, monkeypatch):
    log = make_log().assign(at="2025-01-15")
    _, expected = run_review(tmp_path, log, SYSTEM.replace("[log]", '[log]\ntime = "at"'))
    invoke_command("register", tmp_path / "system.toml")
    ServiceTestClient(tmp_path, "loans").push(log.to_json(orient="records", lines=True).encode().splitlines())
    monkeypatch.setattr(run_requests, "wait_for_run", lambda *_: process_pending_work())
    invoke_command("run", "loans", "--period", "2025-01", "--file-review", tmp_path / "stored.xlsx")
    assert pd.read_excel(tmp_path / "stored.xlsx", "Pairs", dtype=object, engine="openpyxl").equals(expected["Pairs"])


def test_csv_text_is_no_formula(tmp_path):
    lookback.audit(write_system_file(tmp_path, SYSTEM), make_log(), file_review=tmp_path / "review.csv")
    assert set(pd.read_csv(tmp_path / "review.csv")["Purpose: refused"].dropna()) == {"car", "'=1+1"}


@pytest.mark.parametrize(
    ("directions", "message"),
    [
        ('{ incom = "higher" }', "'incom', which is not in explained_by"),
        ('{ income = "up" }', 'expected "higher", "lower" or'),
        ('{ grade = ["A", "a"] }', "distinct categories"),
        ("{ income = [1, 2] }", 'directions.income must be "higher" or "lower"'),
    ],
)
def test_invalid_directions(tmp_path, directions, message):
    with pytest.raises(InputError, match=message):
        run_review(tmp_path, make_log(), SYSTEM.replace('{ grade = ["C", "B", "A"] }', directions))


@pytest.mark.parametrize(("name", "message"), [("a.pdf", r"must end in \.xlsx or \.csv"), ("a.csv", "different paths")])
def test_invalid_path_fails_before_the_records_are_read(tmp_path, name, message):
    paths = {"decisions": tmp_path / "a.csv", "file_review": tmp_path / name}
    with pytest.raises(InputError, match=message):
        lookback.audit(write_system_file(tmp_path, SYSTEM), tmp_path / "absent.csv", **paths)
