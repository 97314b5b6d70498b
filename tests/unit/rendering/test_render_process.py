"""Rendering in a child process."""

import io

import pytest
from PIL import Image

from lookback.errors import InputError
from lookback.rendering.render_process import render_files, start_render_process
from tests.support.reports import make_bundle, make_result


def make_result_with_logo():
    return make_result(make_bundle(tables='[report]\nlogo = "logo.png"'))


def test_child_process_returns_same_files_as_calling_process(monkeypatch):
    Image.new("RGB", (8, 8)).save(image := io.BytesIO(), "PNG")
    result, system_files = make_result_with_logo(), {"logo.png": image.getvalue()}
    with start_render_process() as render_in_child:
        expected = render_files(result, system_files)
        monkeypatch.delattr("lookback.rendering.document.render_report")
        assert render_in_child(result, system_files) == expected


def test_error_in_child_process_is_raised_in_calling_process():
    with start_render_process() as render_in_child, pytest.raises(InputError, match="cannot be read as an image"):
        render_in_child(make_result_with_logo(), {"logo.png": b"text"})
