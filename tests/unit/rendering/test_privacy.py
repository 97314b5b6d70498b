"""Tests that no report output identifies a person, since an email cannot be recalled."""

import base64
import html
import re

import pytest

from lookback.rendering.report_email import render_report_email
from tests.support.reports import extract_page_texts, open_pdf


@pytest.fixture(scope="module")
def outputs(sentinel_audit):
    """The text of every output, by name."""
    pdf, page = (
        (sentinel_audit.output_directory / "report.pdf").read_bytes(),
        (sentinel_audit.output_directory / "report.html").read_text(),
    )
    downloads = re.findall(r'base64,([^"]*)', page)
    return {
        "pdf": " ".join(extract_page_texts(pdf)),
        **{f"attached {name}": data.decode() for name, (data,) in open_pdf(pdf).attachments.items()},
        "html": html.unescape(re.sub(r'base64,[^"]*', "", page)),
        "downloads": " ".join(base64.b64decode(data).decode() for data in downloads),
        "results": (sentinel_audit.output_directory / "results.json").read_text(),
        "mail": " ".join(render_report_email(sentinel_audit.result)),
    }


def test_outputs_contain_the_names_of_large_groups(outputs):
    for output_name in ("pdf", "attached measures.csv", "attached results.json", "html", "downloads", "results"):
        assert "$5 <i>club" in outputs[output_name], output_name
        assert "Ελληνορθόδοξος" in outputs[output_name], output_name


def test_outputs_contain_no_id_undeclared_field_or_rare_value(sentinel_audit, outputs):
    rare_values = [*sentinel_audit.rare_values.values(), f"{sentinel_audit.outlier:.2f}"]
    for secret in ("SENTINEL-ID", "Undeclared-Surname", "Garbled-", *rare_values):
        assert [output_name for output_name, text in outputs.items() if secret.casefold() in text.casefold()] == [], (
            secret
        )


def test_outputs_contain_no_individual_numeric_value(sentinel_audit, outputs):
    individual_values = {f"{value:.5f}" for value in sentinel_audit.log["bmi"]}
    for output_name, text in outputs.items():
        assert not individual_values & {f"{float(number):.5f}" for number in re.findall(r"\d+\.\d{5,}", text)}, (
            output_name
        )


def test_no_case_study_is_a_real_profile(sentinel_audit):
    features = list(sentinel_audit.result.system.features)
    logged_profiles = {round_profile(row) for row in sentinel_audit.log[features].to_numpy()}
    cases = [{part.feature: part.value for part in case.data.contributions} for case in sentinel_audit.result.cases]
    case_profiles = [round_profile(case[name] for name in features) for case in cases]
    assert case_profiles
    assert not logged_profiles & set(case_profiles)


def round_profile(values):
    return tuple(round(value, 2) if isinstance(value, float) else value for value in values)
