"""Builders of small results, and helpers that render and read reports."""

import io

import msgspec
from pypdf import PdfReader

from lookback.analysis import provenance
from lookback.compliance.controls import assess_controls
from lookback.config import Bundle
from lookback.config.bundle import parse_system
from lookback.rendering.environment import render_template
from lookback.rendering.sections import build_section
from lookback.results import Counts, Manifest, Measure, PeriodDescription, Result, SystemDescription

DECISION = '[decision]\nfield = "result"\nfavourable = ["approved"]\n'


def make_bundle(top="", tables="", files=None):
    text = f'name = "loans"\n{top}\n{DECISION}{tables}'
    return Bundle(parse_system(text), text, files or {})


def make_impact_ratio(status, value=0.9, limit=0.8, **group):
    return Measure(
        "fairness", "impact_ratio", group or {"sex": "female"}, value=value, low=value - 0.05, high=value + 0.05,
        n=500, limit=limit, status=status, reason=f"The ratio is {value}.",
    )  # fmt: skip


def make_result(system=None, measures=(), findings=(), manifest=None, counts=None):
    """Return a result for the bundle `system`. It has no sections unless `manifest` overrides "checks"."""
    system = system or make_bundle()
    settings, report = system.system, system.system.report
    result = Result(
        system=SystemDescription(
            name=settings.name,
            title=settings.title or settings.name,
            timezone=settings.timezone.key,
            features={},
            protected=list(settings.protected),
            frameworks=settings.frameworks,
            policy=settings.policy,
            organisation=report.organisation,
            logo=report.logo,
            paper=report.paper,
            role=report.role,
            attestations=[],
        ),
        period=PeriodDescription(label="2026-11", title="November 2026"),
        counts=counts or Counts(1000, 1000),
        findings=list(findings),
        measures=list(measures),
        controls=assess_controls(system, list(measures)),
        manifest=msgspec.convert(
            {
                "recomputable": True,
                "checks": [],
                "crashed": {},
                "labels": {"impact_ratio": "Adverse impact ratio"},
                "system_hash": system.digest,
                "files": system.file_hashes,
                "samples": {"seed": 0},
                "libraries": provenance.get_library_versions(),
                **(manifest or {}),
            },
            Manifest,
        ),
    )
    return Result.from_json(result.to_json())


def render_section(result, check):
    """Return the title and the HTML body of the section of `check`."""
    section = build_section(result, check)
    return f"<h2>{section.heading.title}</h2>{render_template(section.template_name, section.view)}"


def open_pdf(pdf):
    return PdfReader(io.BytesIO(pdf))


def extract_page_texts(pdf):
    return [" ".join(page.extract_text().split()) for page in open_pdf(pdf).pages]


def assert_page_one_takes_two_minutes(pdf):
    """Assert that the whole summary is on page one, in at most 400 words."""
    text = open_pdf(pdf).pages[0].extract_text()
    assert "no legal opinion" in " ".join(text.split())
    assert sum(any(map(str.isalnum, word)) for word in text.split()) <= 400
