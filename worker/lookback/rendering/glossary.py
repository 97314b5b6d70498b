"""The report's glossary: the entries of reports/glossary.toml whose terms occur in the rendered report."""

import html
import re
from functools import cache
from importlib.resources import files

import msgspec

_PLACEHOLDER = "<!-- glossary -->"
_TAG_PATTERN = re.compile(r"<[^>]*>")


class GlossaryEntry(msgspec.Struct, forbid_unknown_fields=True):
    pattern: str
    definition: str


@cache
def load_glossary() -> dict[str, GlossaryEntry]:
    """Return the entries by term, in alphabetical order."""
    data = files("lookback").joinpath("reports", "glossary.toml").read_bytes()
    entries = msgspec.toml.decode(data, type=dict[str, GlossaryEntry])
    return dict(sorted(entries.items(), key=lambda item: item[0].casefold()))


def insert_glossary(page: str) -> str:
    """Replace the comment `<!-- glossary -->` in the HTML `page` with a paragraph for each term in its body's text."""
    text = " ".join(_TAG_PATTERN.sub(" ", page.rpartition("<body>")[2]).split())
    paragraphs = (
        f"<p><b>{html.escape(term)}.</b> {html.escape(entry.definition, quote=False)}</p>\n"
        for term, entry in load_glossary().items()
        if re.search(rf"\b(?:{entry.pattern})", text)
    )
    return page.replace(_PLACEHOLDER, "".join(paragraphs))
