import base64
import csv
import io
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from msgspec.structs import replace
from PIL import Image

from lookback.errors import InputError
from lookback.rendering.document import render_report
from lookback.rendering.environment import render_template
from lookback.rendering.measures import aggregate_status
from lookback.rendering.overview import build_overview
from lookback.rendering.pages.report import build_report_view
from lookback.rendering.pdf import render_pdf
from lookback.rendering.report_email import render_report_email
from lookback.results import Counts, Finding, HistoricalResult, Measure, metrics
from tests.support.reports import (
    assert_page_one_takes_two_minutes,
    extract_page_texts,
    make_bundle,
    make_impact_ratio,
    make_result,
    open_pdf,
    render_section,
)

UNSAFE_TEXT = "=1+1 </style><script>alert(1)</script> $5 & $6"


def render_summary(result):
    """Return the HTML of page one, without the cost of a layout."""
    page = render_template("report.html", build_report_view(result), logo_url=None, is_screen=False)
    return page.partition('<div id="summary">')[2].partition('<div id="reading-guide"')[0]


def make_finding(n, trend="new", sentence=None):
    sentence = sentence or f"Group {n} got a favourable decision at half the rate of the reference group, this month."
    return Finding(f"fairness:{n}", "fairness", sentence, "Find what drives the gap.", people=1200 + n, trend=trend)


@pytest.mark.parametrize(
    ("arguments", "headline"),
    [
        ({"measures": [make_impact_ratio("fail")], "findings": [make_finding(1)]}, "1 finding needs attention"),
        (
            {"measures": [make_impact_ratio("pass")], "findings": [make_finding(1, "resolved")]},
            "No findings in what was assessed",
        ),
        (
            {"measures": [make_impact_ratio("pass"), make_impact_ratio("inconclusive", a="1", b="2")]},
            "No findings in what was assessed",
        ),
        ({"measures": [make_impact_ratio("inconclusive")]}, "No findings, but some questions stay open"),
        (
            {"measures": [make_impact_ratio("pass")], "findings": [make_finding(1, "unconfirmed")]},
            "Nothing fails, but 1 earlier finding may still stand",
        ),
        (
            {"measures": [make_impact_ratio("pass")], "manifest": {"crashed": {"drift": "KeyError"}}},
            "The audit is incomplete",
        ),
        ({"measures": [make_impact_ratio("not_assessed")]}, "Nothing could be judged"),
        ({"counts": Counts()}, "No decisions to audit"),
    ],
)
def test_headline_reflects_the_most_severe_status(arguments, headline):
    result = make_result(**arguments)
    assert build_overview(result).headline == headline
    assert headline in render_report_email(result)[0]


def test_summary_counts_inconclusive_subgroups_separately():
    result = make_result(measures=[make_impact_ratio("pass"), make_impact_ratio("inconclusive", a="1", b="2")])
    assert build_overview(result).summary == (
        "Of 1 measure held to a limit, 1 passed. Not counted: 1 inconclusive measure of subgroups."
    )


def test_pass_with_an_unassessed_measure_is_assessed_in_part():
    assert aggregate_status([make_impact_ratio("pass"), make_impact_ratio("not_assessed")]) == "assessed_in_part"


def test_page_one_and_email_contain_all_notices_and_findings():
    manifest = {
        "crashed": {"drift": "KeyError"},
        "run": 41,
        "revision": 2,
        "replaces": {"run": 37, "revision": 1, "reasons": ["12 records came late."]},
        "late": [{"period": "2026-10", "records": 9}],
        "undated": 30,
        "undated_new": 4,
        "input_digest": "ab" * 32,
        "last_batch": 77,
        "recomputable": False,
    }
    findings = [make_finding(1, "resolved"), make_finding(2, "continuing"), make_finding(3)]
    result = make_result(findings=findings, manifest=manifest, counts=Counts(1000, 950, 40, 10))
    result.history = [HistoricalResult("2026-10", Counts(), [])]
    page_one, *other_pages = extract_page_texts(render_report(result, {}).pdf)
    subject, body = render_report_email(result)
    assert subject == "loans, November 2026 (revised): 2 findings need attention (1 new)"
    for text in (page_one, body):
        for fact in (
            "950", "1,000", "drift check stopped", "replaces revision 1 (run 37). 12 records came late.",
            "9 records for 2026-10", "4 records came with no readable time", "Continuing", "New", "Resolved", "1,202",
            "Find what drives the gap.",
        ):  # fmt: skip
            assert fact in text
        assert text.index("Group 2") < text.index("Group 3") < text.index("Group 1")
    for fact in ("ab" * 32, "batch 77", "cannot be recomputed", "KeyError"):
        assert fact in " ".join(other_pages)


@pytest.mark.parametrize(("paper", "width"), [("A4", 595), ("Letter", 612)])
def test_many_findings_never_push_the_summary_off_page_one(paper, width):
    system = make_bundle(f'title = "{"A long title " * 9}"', f'[report]\npaper = "{paper}"')
    pdf = render_report(make_result(system, findings=map(make_finding, range(300))), {}).pdf
    page_one, *other_pages = extract_page_texts(pdf)
    assert "300 findings" in page_one
    assert_page_one_takes_two_minutes(pdf)
    assert "Group 12 " in " ".join(other_pages)
    assert len(other_pages) < 8
    assert round(open_pdf(pdf).pages[0].mediabox.width) == width


def test_page_one_stops_at_400_words_even_if_more_would_fit():
    findings = [make_finding(n, sentence=f"Group {n} " + "a b " * 35) for n in range(5)]
    assert_page_one_takes_two_minutes(render_report(make_result(findings=findings), {}).pdf)


def test_finding_with_a_new_and_a_continuing_entry_counts_once():
    split = [make_finding(1, "continuing"), replace(make_finding(1), id="fairness:1 (new)")]
    result = make_result(findings=[*split, make_finding(2), make_finding(3, "unconfirmed")])
    subject, body = render_report_email(result)
    assert subject.endswith("2 findings need attention, and 1 more may still stand")  # the service has 3 open keys
    assert re.findall(r"(?m)^(\w+)\. Group", body) == ["1a", "1b", "2"]
    rows = build_report_view(result).summary.findings
    assert [(row.rank, row.next_step) for row in rows[:2]] == [
        ("1a", "Find what drives the gap."),
        ("1b", "As for finding 1a."),
    ]


def test_pdf_is_tagged_pdfa_with_results_attached():
    result = make_result(measures=[make_impact_ratio("pass")])
    documents = render_report(result, {})
    pdf = open_pdf(documents.pdf)
    assert pdf.attachments["results.json"] == [documents.results]
    assert json.loads(documents.results) == result.to_dict()
    assert (pdf.xmp_metadata.pdfaid_part, pdf.xmp_metadata.pdfaid_conformance) == ("3", "A")
    assert "/StructTreeRoot" in pdf.root_object
    assert {"Summary", "Controls"} <= {item.title for item in pdf.outline if not isinstance(item, list)}
    assert "compliant" not in " ".join(extract_page_texts(documents.pdf)).lower()


def test_log_text_is_escaped_in_html_csv_and_email():
    measure = Measure("fairness", "impact_ratio", feature=UNSAFE_TEXT, value=-0.5, reason="\t@SUM(A1)")
    finding = make_finding(1, sentence=f"{UNSAFE_TEXT} Zoë Ελλάδα Україна")
    result = make_result(make_bundle(f"title = {json.dumps(UNSAFE_TEXT)}"), [measure], [finding])
    result.period.where = {"branch": "x\r\nBcc: someone@example.com"}
    documents = render_report(result, {})
    assert b"<script" not in documents.html
    assert finding.sentence in extract_page_texts(documents.pdf)[0]
    (row,) = csv.DictReader(io.StringIO(open_pdf(documents.pdf).attachments["measures.csv"][0].decode("utf-8-sig")))
    assert (row["feature"], row["reason"], row["value"]) == (f"'{UNSAFE_TEXT}", "'\t@SUM(A1)", "-0.5")
    assert "\nBcc" not in "\n".join(render_report_email(result))


def test_the_logo_is_printed():
    image = io.BytesIO()
    Image.new("RGB", (60, 20), "teal").save(image, "PNG")
    system = make_bundle(tables='[report]\nlogo = "logo.png"\norganisation = "Example Bank"')
    documents = render_report(make_result(system), {"logo.png": image.getvalue()})
    (logo,) = open_pdf(documents.pdf).pages[0].images
    assert logo.image.convert("RGB").getpixel((0, 0)) == (0, 128, 128)
    assert "/Interpolate" not in logo.indirect_reference.get_object()  # PDF/A-3 forbids it in clause 6.2.8
    assert all("Example Bank" in page for page in extract_page_texts(documents.pdf))


@pytest.mark.parametrize("name", ["logo.png", "logo.jpg", "logo.svg"])
def test_unreadable_logo_is_rejected(name):
    image = io.BytesIO()
    Image.effect_noise((60, 20), 50).save(image, "PNG")
    for data in (b"", b"<html></html>", image.getvalue()[:200]):
        with pytest.raises(InputError, match="cannot be read as an image"):
            render_report(make_result(make_bundle(tables=f'[report]\nlogo = "{name}"')), {name: data})


def test_font_of_svg_image_does_not_reach_later_documents():
    page = '<p style="font-family: Custom, Noto Sans">Text</p>'
    svg = b"""<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9">
        <style>@font-face { font-family: Custom; src: local("Noto Serif Regular") }</style></svg>"""
    expected = render_pdf(page, {})
    render_pdf(f'<img alt="Logo" src="data:image/svg+xml;base64,{base64.b64encode(svg).decode()}">', {})
    assert render_pdf(page, {}) == expected


def encode_bitmap(mode, image_format):
    image = io.BytesIO()
    Image.new(mode, (60, 20)).save(image, image_format)
    return image.getvalue()


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("logo.jpg", encode_bitmap("CMYK", "JPEG"), "in RGB"),
        ("logo.png", encode_bitmap("I;16", "PNG"), "in RGB"),
        ("logo.svg", b'<svg xmlns="http://www.w3.org/2000/svg"><image href="mark.png"/></svg>', "embedded"),
        ("logo.svg", b'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0"/>', "cannot be read"),
        ("logo.svg", b'<svg xmlns="http://www.w3.org/2000/svg" width="px"/>', "cannot be read"),
    ],
    ids=["CMYK", "16 bits", "linked", "no size", "no width"],
)
def test_unsupported_logo_is_rejected(name, data, message):
    with pytest.raises(InputError, match=message):
        render_report(make_result(make_bundle(tables=f'[report]\nlogo = "{name}"')), {name: data})


def test_unrenderable_character_is_replaced_with_its_code_point():
    invisible, without_glyph = "\x1b\N{RIGHT-TO-LEFT OVERRIDE}\ue000", "\N{CYPRO-MINOAN SIGN CM001}"
    documents = render_report(
        make_result(findings=[make_finding(1, sentence=f"Groups {invisible} and {without_glyph} differ.")]), {}
    )
    assert "Groups [U+001B][U+202E][U+E000] and [U+12F90] differ." in extract_page_texts(documents.pdf)[0]
    assert f"Groups [U+001B][U+202E][U+E000] and {without_glyph} differ." in documents.html.decode()


@pytest.mark.parametrize("name", ["עברית", "غير محدّد"])
def test_number_stays_right_of_a_right_to_left_name(name):
    pdf = render_report(make_result(findings=[make_finding(1, sentence=f"Language {name}: 0.74 of the rate.")]), {}).pdf
    text_runs = []  # from left to right
    open_pdf(pdf).pages[0].extract_text(visitor_text=lambda text, *_: text_runs.append(text))
    between = "".join(text_runs).partition("Language")[2].partition("0.74")[0]
    assert name[1] in between


def test_rendering_fetches_no_file_or_url(tmp_path):
    requested_paths = []

    class Recorder(BaseHTTPRequestHandler):
        def do_GET(self):
            requested_paths.append(self.path)
            self.send_error(404)

    Image.new("RGB", (8, 8)).save(tmp_path / "private.png")
    with HTTPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        links = [f"http://127.0.0.1:{server.server_port}/a.png", (tmp_path / "private.png").as_uri()]
        images = "".join(f'<image href="{link}" width="8" height="8"/>' for link in links)
        pdf = render_pdf(f'<svg width="8" height="8">{images}</svg>', {})
        server.shutdown()
    assert requested_paths == []
    assert not open_pdf(pdf).pages[0].images


def test_rendering_is_deterministic_across_processes(tmp_path):
    result = make_result(measures=[make_impact_ratio("fail", 0.5)], findings=[make_finding(1)])
    script = (
        "import sys; from lookback.rendering.document import render_report; from lookback.results import Result;"
        "d = render_report(Result.from_json(sys.stdin.buffer.read()), {}); sys.stdout.buffer.write(d.pdf + d.html)"
    )
    environment = os.environ | {"PYTHONHASHSEED": "7", "TZ": "Asia/Tokyo"}
    process = subprocess.run(
        [sys.executable, "-c", script], input=result.to_json(), capture_output=True, env=environment
    )
    files = render_report(result, {})
    assert process.stdout == files.pdf + files.html


def test_section_heading_and_lead_move_to_the_page_of_their_content():
    page = render_template("report_style.html", None) + (
        '<div style="height: 830px">Before</div><section><header class="heading"><h2>Heading</h2></header>'
        '<p class="lead">Lead</p><div class="columns"><figure style="height: 200px">Chart</figure></div></section>'
    )
    assert ["Heading" in text for text in extract_page_texts(render_pdf(page, {}))] == [False, True]


@pytest.mark.parametrize(("suppressed", "phrase"), [(1, "1 is left out"), (7, "7 are left out")])
def test_suppressed_count_is_on_page_one_and_in_the_coverage_section(suppressed, phrase):
    result = make_result(counts=Counts(1000, 1000, suppressed=suppressed))
    sentence = f"Of the audited decisions, {phrase} of every measure"
    assert sentence in render_summary(result)
    assert sentence in render_section(result, "coverage")
    assert "of every measure" not in render_section(make_result(), "coverage")


def test_check_without_a_view_module_gets_the_default_section(monkeypatch):
    registry = {
        **metrics.load_metric_registry(),
        ("log_volume", "ignored_rate"): metrics.MetricDefinition(label="Withdrawn", style="percent"),
    }
    monkeypatch.setattr(metrics, "load_metric_registry", lambda: registry)
    measure = Measure("log_volume", "ignored_rate", value=0.125, n=800, limit=0.2, status="pass")
    result = make_result(
        measures=[measure], manifest={"checks": ["log_volume"], "labels": {"ignored_rate": "Withdrawn"}}
    )
    page_one, *other_pages = extract_page_texts(render_report(result, {}).pdf)
    assert "Log volume" in page_one
    assert "Withdrawn 12.5% 800 ≤ 20.0%" in " ".join(other_pages)
