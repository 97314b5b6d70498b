"""Tests that the report renders well-formed text for many combinations of system file, log and withheld measures."""

import html
import json
import re

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace

import lookback
from lookback import formatting
from lookback.local import loans
from lookback.period import Period
from lookback.rendering import document
from lookback.rendering.report_email import render_report_email
from lookback.results import Measure
from tests.support.reports import render_section

pytestmark = pytest.mark.usefixtures("single_split")

MONTHS = [Period.parse("2026-10"), Period.parse("2026-11")]
MARKUP = "<u>R&D"
TEXT_DEFECT_PATTERN = re.compile(
    r"\bNone\b|\bnan\b|\binf\b|\de[-+]\d|[a-z%]\.[A-Z][a-z]|\w [.,](?:\s|$)|&(?:amp|lt|#\d+);|[{}]"
)
AMOUNT = '[amount]\nfield = "amount"\nfavourable = "higher"\nactual = "income"\n'
STRATA = '[fairness]\nexplained_by = ["region"]\n'
CHALLENGER = '[models.v2]\nfile = "model.onnx"\nchallenger = true\n'
SCENARIO = "[scenarios.up]\namount = { factor = 1.3 }\n"
SAMPLE_SIZES = "[samples]\nexplanation = 200\nproxies = 400\njoint_drift = 400\nstress = 200\nrecourse = 40\n"
STRICT_LIMITS = {
    "accuracy": 0.99, "auc": 0.99, "borderline_gap": 0, "borderline_share": 0, "changed_rate": 0, "override_rate": 0,
    "proxy_strength": 0.5, "recourse_rate": 1, "importance": 0, "adjusted_odds_ratio": 1, "accuracy_change": 0,
}  # fmt: skip
POLICY = "[policy]\n" + "".join(f"{metric} = {limit}\n" for metric, limit in STRICT_LIMITS.items())

LOG_TRANSFORMS = {
    "unchanged": lambda log: log,
    "one group": lambda log: log.assign(sex="female", ethnicity=MARKUP, age=40),
    "withheld groups": lambda log: log.assign(ethnicity=[f"g{i % 150}" if i % 2 else MARKUP for i in range(len(log))]),
    "groups unknown": lambda log: log.assign(sex=None, ethnicity=None, age=None),
    "all approved": lambda log: log.assign(result="approved", p_repay=0.9),
    "all declined": lambda log: log.assign(result="declined", p_repay=0.1),
    "all withdrawn": lambda log: log.assign(result="withdrawn"),
    "outcomes if approved": lambda log: log.assign(repaid=log["repaid"].where(log["result"] == "approved")),
    "no outcomes yet": lambda log: log.assign(repaid=None),
    "blank inputs": lambda log: log.assign(income=None, region=log["region"].where(log.index % 3 > 0, MARKUP)),
    "blank scores": lambda log: log.assign(p_repay=None),
    "constant inputs": lambda log: log.assign(amount=5000, months=36, debt_ratio=0.3, region="north"),
}
# name -> (tables to remove from the demo's system file, tables to add)
SYSTEMS = {
    "full": ((), STRATA + CHALLENGER + SCENARIO + AMOUNT),
    "strict": ((), STRATA + CHALLENGER + SCENARIO + POLICY),
    "no groups": (("protected",), ""),
    "no model": (("models.v1",), SCENARIO),
    "no score": (("score",), CHALLENGER),
    "no decision": (("decision", "outcome"), ""),
    "decisions only": (("score", "outcome", "features", "models.v1", "notice.reasons"), ""),
    "regressor": (("decision", "score"), AMOUNT + STRATA + CHALLENGER + SCENARIO),
}
WITHHELD_SYSTEMS = ["full", "strict", "regressor"]  # their unchanged logs are audited for the test of withheld measures
_SIZES = np.random.default_rng(0).choice([1, 9, 12, 25, 60], len(LOG_TRANSFORMS) + len(SYSTEMS)).tolist()
CASES = [
    *(("full", log, 400) for log in list(LOG_TRANSFORMS)[1:]),
    *((system, "unchanged", 400) for system in SYSTEMS if system not in WITHHELD_SYSTEMS),
    *zip([*SYSTEMS] * 3, [*LOG_TRANSFORMS, *LOG_TRANSFORMS], _SIZES, strict=False),
    ("full", "unchanged", 0),
]


@pytest.fixture(scope="module")
def loan_example(tmp_path_factory):
    system, logs = loans.write_example(tmp_path_factory.mktemp("shapes"), MONTHS, 400)
    months = [pd.DataFrame(map(json.loads, log.read_text().splitlines()[:400])) for log in logs]
    return system, [month.astype({"repaid": object}).replace({"ethnicity": {"C": MARKUP}}) for month in months]


@pytest.fixture(scope="module")
def full_result(loan_example):
    return audit_variant(loan_example, "full")


def audit_variant(loan_example, system_name, log_name="unchanged", size=400):
    path, (previous_log, current_log) = loan_example
    dropped, added = SYSTEMS[system_name]
    text = path.read_text().replace("Loan amount", MARKUP).replace('"eu-ai-act"', '"nyc-local-law-144"')
    tables = [table for table in re.split(r"(?m)^(?=\[)", text) if table[1:].partition("]")[0] not in dropped]
    system = path.with_name("shape.toml")
    system.write_text("".join(tables) + added + SAMPLE_SIZES)
    result = lookback.audit(
        system, pd.concat([previous_log, LOG_TRANSFORMS[log_name](current_log[:size])]), period="2026-11"
    )
    assert not result.manifest.crashed
    return result


def assert_well_formed(page):
    assert "<u>" not in page
    assert not re.search(r"</h3>\s*(<h3|</section|$)", page), "a heading has no content"
    text = " ".join(html.unescape(re.sub(r"<[^>]+>", "|", page)).split())
    assert not [text[max(match.start() - 60, 0) : match.end() + 20] for match in TEXT_DEFECT_PATTERN.finditer(text)]


def assert_report_well_formed(result, monkeypatch):
    print_pages = []
    # PDF layout is slow, so only its HTML input is checked.
    monkeypatch.setattr(document, "render_pdf", lambda page, attachments: print_pages.append(page) or b"")
    screen_page = document.render_report(result, {}).html.decode()
    for page in (screen_page, *print_pages):
        assert_well_formed(re.sub(r'(?s)<section id="(gaps|manifest)".*?</section>', "", page.partition("<body>")[2]))
    assert not TEXT_DEFECT_PATTERN.search(" ".join(" ".join(render_report_email(result)).split()))


@pytest.mark.parametrize(("system_name", "log_name", "size"), CASES)
def test_report_text_is_well_formed(loan_example, monkeypatch, system_name, log_name, size):
    assert_report_well_formed(audit_variant(loan_example, system_name, log_name, size), monkeypatch)


def withhold_measure(m):
    evaluation = {"limit": m.limit, "status": "inconclusive", "reason": "Too few people to judge."} if m.status else {}
    return Measure(m.check, m.metric, m.group, m.feature, m.model, m.scenario, n=m.n, withheld=True, **evaluation)


def render_with_withheld(result, check, is_withheld):
    measures = [withhold_measure(m) if is_withheld(m) and not m.missing else m for m in result.measures]
    return render_section(replace(result, measures=measures), check)


@pytest.mark.parametrize("system_name", WITHHELD_SYSTEMS)
def test_sections_render_with_any_measure_withheld(loan_example, full_result, monkeypatch, system_name):
    result = full_result if system_name == "full" else audit_variant(loan_example, system_name)
    assert_report_well_formed(result, monkeypatch)
    for check in {m.check for m in result.measures}:
        measures = result.select(check=check)
        for name in ("metric", "group", "check"):
            for value in {str(getattr(m, name)) for m in measures if len(m.group or ()) < 2}:
                page = render_with_withheld(
                    result, check, lambda m, name=name, value=value: str(getattr(m, name)) == value
                )
                assert_well_formed(page)
                assert f" {formatting.UNDEFINED_TEXT} " not in page, "a sentence contains an undefined value"


def test_withheld_group_keeps_its_rows_and_gets_a_footnote(full_result):
    page = render_with_withheld(full_result, "fairness", lambda m: m.group == {"ethnicity": MARKUP})
    rows = re.findall(f"<tr><td>ethnicity {html.escape(MARKUP)}</td>(.*?)</tr>", page)
    assert [row.count("withheld") for row in rows] == [3, 2]  # the rate and two ratios; the two error rates
    assert "Withheld values could disclose" in page


def test_sections_render_placeholders_for_a_group_with_no_rows(full_result):
    result = full_result
    placeholders = [
        replace(withhold_measure(m), group={"ethnicity": "absent"}, n=None)
        for m in result.select(group={"ethnicity": MARKUP})
    ]
    assert {"adverse_ratio", "odds_ratio"} <= {m.metric for m in placeholders}
    result = replace(result, measures=placeholders + result.measures)
    for check in {m.check for m in placeholders}:
        assert_well_formed(render_section(result, check))
    assert "<td>ethnicity absent</td>" in render_section(result, "fairness")
