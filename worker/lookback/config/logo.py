"""Validation of `report.logo`. WeasyPrint silently omits or misrenders an image that it does not support."""

import io
import re
from pathlib import PurePath
from xml.etree import ElementTree

from lookback.config.report import LOGO_MEDIA_TYPES
from lookback.errors import InputError

_UNREADABLE_MESSAGE = "cannot be read as an image. Export it again as PNG, JPEG or SVG."
_SVG_LENGTH_PATTERN = re.compile(r"\s*(auto|\d*\.?\d+([eE][-+]?\d+)?\s*([a-z]{2}|%)?)\s*$")
_HREF_ATTRIBUTES = ("href", "{http://www.w3.org/1999/xlink}href")


def get_logo_media_type(name: str, data: bytes) -> str:
    """Return the media type for the file `name`. Raise `InputError` if `data` would not render correctly."""
    media_type = LOGO_MEDIA_TYPES[PurePath(name).suffix.lower()]
    if error_message := _find_svg_error(data) if media_type == "image/svg+xml" else _find_bitmap_error(data):
        raise InputError(f"report.logo: {name} {error_message}")
    return media_type


def _find_svg_error(data: bytes) -> str | None:
    try:
        svg = ElementTree.fromstring(data)
        view_box = [float(number) for number in svg.get("viewBox", "0 0 1 1").replace(",", " ").split()]
    except (SyntaxError, ValueError, LookupError):
        return _UNREADABLE_MESSAGE
    has_valid_size = all(_SVG_LENGTH_PATTERN.match(svg.get(dimension, "auto")) for dimension in ("width", "height"))
    if svg.tag.rpartition("}")[2] != "svg" or len(view_box) != 4 or not has_valid_size:
        return _UNREADABLE_MESSAGE
    linking_elements = svg.findall(".//{*}image") + svg.findall(".//{*}use")
    hrefs = (element.get(attribute, "#") for element in linking_elements for attribute in _HREF_ATTRIBUTES)
    if any(not href.startswith(("#", "data:")) for href in hrefs):
        return "references an external file, which the renderer does not load. Export it with its images embedded."
    return None


def _find_bitmap_error(data: bytes) -> str | None:
    from PIL import Image

    try:
        # `load` alone accepts a truncated file, because WeasyPrint sets Pillow's LOAD_TRUNCATED_IMAGES.
        Image.open(io.BytesIO(data), formats=["PNG", "JPEG"]).verify()
        (image := Image.open(io.BytesIO(data))).load()
    except (OSError, SyntaxError, ValueError, LookupError, Image.DecompressionBombError):
        return _UNREADABLE_MESSAGE
    if image.mode in ("CMYK", "I", "I;16"):
        return f"has colour mode {image.mode}. CMYK and 16-bit greyscale are not supported. Export it again in RGB."
    return None
