"""Deterministic conversion of HTML to PDF/A-3. Only data: URLs are loaded."""

import gc
import os
import threading
import warnings
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from lookback import formatting

_FIXED_TIMESTAMP = datetime(2000, 1, 1, tzinfo=UTC)  # the current time would make the output nondeterministic
_COMPRESSION_LEVEL = 5


def render_pdf(html: str, attachments: Mapping[str, bytes]) -> bytes:
    with _disable_garbage_collection():
        pdf, missing_code_points = _convert_html(html, attachments)
        # Missing glyphs are drawn as identical boxes, which make names ambiguous and which PDF/A forbids.
        if missing_code_points:
            replacements = {code: formatting.format_code_point(chr(code)) for code in missing_code_points}
            pdf, _ = _convert_html(html.translate(replacements), attachments)
    return pdf


def _convert_html(html: str, attachments: Mapping[str, bytes]) -> tuple[bytes, set[int]]:
    """Return the PDF and the code points for which no installed font has a glyph."""
    import weasyprint

    pdf_attachments = [
        weasyprint.Attachment(
            string=data, name=name, created=_FIXED_TIMESTAMP, modified=_FIXED_TIMESTAMP, relationship="Data"
        )
        for name, data in attachments.items()
    ]
    options = {"pdf_variant": "pdf/a-3a", "attachments": pdf_attachments, "dpi": 300}
    # An SVG image can add fonts to the configuration, which must not reach other documents.
    font_config = None if "data:image/svg" in html else _get_font_configuration(os.getpid(), threading.get_ident())
    before_style, _, remainder = html.partition("<style>")
    stylesheet, _, after_style = remainder.partition("</style>")
    parsed_html = weasyprint.HTML(string=before_style + after_style, url_fetcher=_create_url_fetcher())
    document = parsed_html.render(font_config, stylesheets=[_parse_stylesheet(stylesheet)], **options)
    with warnings.catch_warnings():
        # WeasyPrint does not close the file of its ICC profile.
        warnings.filterwarnings("ignore", r"unclosed file .*\.icc", ResourceWarning)
        pdf = document.write_pdf(finisher=_finish_streams, **options)
    return pdf, {code for font in document.fonts.values() for code in font.missing}


def _create_url_fetcher() -> Any:
    from weasyprint.urls import URLFetcher

    return URLFetcher(allowed_protocols={"data"})


@lru_cache(maxsize=8)
def _parse_stylesheet(text: str) -> Any:
    import weasyprint

    return weasyprint.CSS(string=text, url_fetcher=_create_url_fetcher())


@lru_cache(maxsize=8)
def _get_font_configuration(process_id: int, thread_id: int) -> Any:
    """Return a configuration that keeps its matched fonts. Pango's font map is neither thread-safe nor fork-safe."""
    from weasyprint.text.fonts import FontConfiguration

    return FontConfiguration()


def _finish_streams(_: object, pdf: Any) -> None:
    import pydyf

    for stream in pdf.objects:
        if isinstance(stream, pydyf.Stream):
            stream.extra.pop("Interpolate", None)  # WeasyPrint sets it on every image, and PDF/A forbids it
            if stream.compress:
                # pydyf would compress at level 9, and twice: for the output and for the file identifier.
                content = pydyf.Stream(stream.stream).data.partition(b"stream\n")[2].removesuffix(b"\nendstream")
                stream.stream, stream.compress = [zlib.compress(content, _COMPRESSION_LEVEL)], False
                stream.extra["Filter"] = "/FlateDecode"


@contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    """Disable the cyclic collector: layout allocates many objects that all stay alive, so collections free nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
