"""Estimates of what fits on page one, by height and by reading time."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from lookback.rendering.drawing import estimate_text_width

MAX_WORD_COUNT = 400  # two minutes of reading
_WORDS_PER_METADATA_LINE = 3  # at most, as in "378 people affected"
_FIXED_WORD_COUNT = 84  # the masthead, the run, the tiles, the headings and the footer

# Estimated heights in pixels, from the sizes in pages.css.
_AVAILABLE_HEIGHTS = {"A4": 595, "Letter": 528}  # the page without its fixed content
_HEADING_HEIGHT = _TITLE_LINE_HEIGHT = 36
_LINE_HEIGHT = 17
_SMALL_LINE_HEIGHT = _ROW_PADDING = 15
_NOTE_PADDING = 10
_CONTENTS_ROW_HEIGHT = 21
_METADATA_LINE_HEIGHT = 14


class Size(NamedTuple):
    height: int
    word_count: int


GUIDE_SIZE = Size(125, 65)
HEADING_SIZE = Size(_HEADING_HEIGHT, 4)


class PageBudget:
    """The height and the number of words that remain on page one."""

    def __init__(self, paper: str, title: str, header: str, notes: list[str], contents: list[str]) -> None:
        """`header` is the text of the period and of the overall result, whose height is fixed."""
        self._height = _AVAILABLE_HEIGHTS[paper] - (_estimate_line_count(title, 250) - 1) * _TITLE_LINE_HEIGHT
        self._height -= sum(_NOTE_PADDING + _estimate_line_count(note, 610) * _LINE_HEIGHT for note in notes)
        self._height -= math.ceil(len(contents) / 2) * _CONTENTS_ROW_HEIGHT
        self._word_count = MAX_WORD_COUNT - _FIXED_WORD_COUNT - _count_words(title, header, *notes, *contents)

    def allocate_blocks(self, sizes: Iterable[Size], *, first_ignores_word_limit: bool = False) -> int:
        """Subtract the leading `sizes` that fit, and return their number."""
        count = 0
        for size in sizes:
            is_exempt = first_ignores_word_limit and not count
            if size.height > self._height or (size.word_count > self._word_count and not is_exempt):
                break
            self._height -= size.height
            self._word_count -= size.word_count
            count += 1
        return count


def estimate_finding_size(sentence: str, details: list[str], metadata_line_count: int) -> Size:
    """`details` are the paragraphs in small print under `sentence`. The metadata is beside both."""
    text_height = _estimate_line_count(sentence, 430) * _LINE_HEIGHT
    text_height += sum(_estimate_line_count(detail, 480) for detail in details) * _SMALL_LINE_HEIGHT
    height = _ROW_PADDING + max(text_height, metadata_line_count * _METADATA_LINE_HEIGHT)
    return Size(height, _count_words(sentence, *details) + metadata_line_count * _WORDS_PER_METADATA_LINE)


def estimate_row_size(text: str) -> Size:
    return Size(
        _ROW_PADDING + _estimate_line_count(text, 450) * _LINE_HEIGHT, _count_words(text) + _WORDS_PER_METADATA_LINE
    )


def _count_words(*texts: str) -> int:
    return sum(len(text.split()) for text in texts)


def _estimate_line_count(text: str, width: float) -> int:
    return math.ceil(estimate_text_width(text) / width)
