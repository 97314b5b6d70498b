"""Each technical term is defined once, in the glossary, and only in a report that uses it."""

import re

import pytest

from lookback.rendering.glossary import insert_glossary, load_glossary

DEFINED_TERM_PATTERN = re.compile(r"<p><b>(.*?)\.</b>")
# Every report has these, in its appendix on method.
UNIVERSAL_TERMS = {"Confidence interval", "p-value", "Statistically significant"}


def list_defined_terms(text):
    return DEFINED_TERM_PATTERN.findall(insert_glossary(f"{text}<!-- glossary -->"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<td>Adverse impact\n ratio</td><td>Adverse impact ratio</td>", ["Adverse impact ratio"]),
        ("a Gini of 0.4, up by 3 pp", ["Gini", "Percentage points (pp)"]),
        ('<a href="#Gini">applicants at BANKS, approximately</a>', []),
    ],
)
def test_glossary_has_only_the_terms_of_the_text(text, expected):
    assert list_defined_terms(text) == expected


def test_definitions_use_no_undefined_term():
    for term, entry in load_glossary().items():
        defined = set(list_defined_terms(term))
        assert term in defined
        assert set(list_defined_terms(entry.definition)) <= defined | UNIVERSAL_TERMS, term


def test_report_defines_each_term_once_and_has_no_informal_synonym(sentinel_audit):
    page = " ".join((sentinel_audit.output_directory / "report.html").read_text().partition("<body>")[2].split())
    before, glossary, after = re.split(r'(<section id="glossary".*?</section>)', page)
    terms = DEFINED_TERM_PATTERN.findall(glossary)
    assert len(terms) == len(set(terms))
    assert UNIVERSAL_TERMS | {"Adverse impact ratio", "Borderline case", "Standard deviation"} <= set(terms)
    assert not {"BISG", "Exposure", "NDKL", "Vintage"} & set(terms)
    assert not [term for term in terms if load_glossary()[term].definition[:40] in before + after]
    assert not re.findall(r"(?i)likely range|close call|ways? out|usual spread|less unequal|beyond chance", page)
