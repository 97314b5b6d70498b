"""Rendering of the report as a self-contained HTML file and as a PDF, from the same view and templates."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass

from lookback.config.logo import get_logo_media_type
from lookback.rendering import csv_export
from lookback.rendering.environment import render_template
from lookback.rendering.glossary import insert_glossary
from lookback.rendering.pages.report import build_report_view
from lookback.rendering.pdf import render_pdf
from lookback.results import Result


@dataclass(frozen=True)
class ReportFiles:
    pdf: bytes
    html: bytes
    results: bytes

    def get_files_by_name(self) -> dict[str, bytes]:
        return {"report.pdf": self.pdf, "report.html": self.html, "results.json": self.results}


def render_report(result: Result, system_files: Mapping[str, bytes]) -> ReportFiles:
    """Return the files of the report. `system_files` must contain the logo, if the system has one."""
    results_json = result.to_json()
    csv_files = {
        "measures.csv": csv_export.render_measures_csv(result),
        "controls.csv": csv_export.render_controls_csv(result),
    }
    logo = result.system.logo
    logo_url = logo and _build_data_url(get_logo_media_type(logo, system_files[logo]), system_files[logo])
    download_urls = {name: _build_data_url("text/csv", data) for name, data in csv_files.items()}
    view = build_report_view(result)
    print_html = render_template("report.html", view, logo_url=logo_url, is_screen=False)
    screen_html = render_template("report.html", view, logo_url=logo_url, is_screen=True, download_urls=download_urls)
    pdf = render_pdf(insert_glossary(print_html), {**csv_files, "results.json": results_json})
    return ReportFiles(pdf, insert_glossary(screen_html).encode(), results_json)


def _build_data_url(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"
