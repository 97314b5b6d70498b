import msgspec

from lookback.results import Result
from tests.support.alternatives import (
    MODEL_TABLE,
    OUTCOME_TABLE,
    PROXY_WEIGHTS,
    SYSTEM,
    get_search,
    make_log,
    run_search,
    run_search_without_better_model,
)
from tests.support.reports import make_result, render_section


def render_fairness(result):
    return " ".join(render_section(result, "fairness").split())


def test_confirmed_alternative_says_what_to_change(tmp_path):
    text = SYSTEM.replace("proxy = { ", 'proxy = { label = "Shop <visits>", ') + MODEL_TABLE
    html = render_fairness(run_search(tmp_path, make_log(PROXY_WEIGHTS), text=text))
    assert "narrow the gap for women is to stop using “Shop &lt;visits&gt;”, by scoring everyone as if it were" in html
    assert "<visits>" not in html
    assert "Accuracy rose by" in html
    assert "Adverse impact ratio, by accuracy lost" in html
    assert "Swapped in" in html


def test_unknown_risk_is_stated_without_outcomes(tmp_path):
    text = SYSTEM.replace(OUTCOME_TABLE, "") + MODEL_TABLE
    html = render_fairness(run_search(tmp_path, make_log(PROXY_WEIGHTS), text=text))
    assert "the risk of the people swapped in, are unknown" in html
    assert "Adverse impact ratio, by decisions changed" in html
    assert "dropping “proxy” gave a ratio of" in html


def test_unsuccessful_search_gives_the_number_of_candidates(tmp_path):
    result = run_search_without_better_model(tmp_path, seed=0)
    html = render_fairness(result)
    assert f"none found among {get_search(result).candidate_count} tried" in html
    assert "Swapped in" not in html


def test_cutoffs_of_the_first_release_are_decoded_and_shown():
    options = [
        {
            "kind": kind,
            "name": name,
            "favourable_rate": 0.5,
            "accuracy": 0.7,
            "impact_ratio": [ratio],
            "adverse_ratio": [2],
        }
        for kind, name, ratio in (("logged", "As logged", 0.5), ("cutoff", ">= 0.4", 0.61), ("challenger", "v2", 0.72))
    ]
    series = [
        {"check": "fairness", "name": "alternatives", "data": {"groups": [{"sex": "female"}], "options": options}}
    ]
    result = Result.from_json(msgspec.json.encode(make_result().to_dict() | {"series": series}))
    assert result.to_dict()["series"] == series
    html = render_fairness(result)
    assert "Favouring a score of 0.4 or more" in html
    assert "0.61" in html
    assert "Using the model “v2”" in html
