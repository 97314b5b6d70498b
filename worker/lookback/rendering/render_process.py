"""Rendering of one report in a child process, which loads the renderer on another core while the audit runs.

The request and the response are MessagePack, on the child's standard input and output.
"""

import gc
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    from lookback.results import Result

# Takes a result and its system's files. Returns the contents of the report's files, by name.
ReportRenderer = Callable[["Result", Mapping[str, bytes]], dict[str, bytes]]


def render_files(result: "Result", system_files: Mapping[str, bytes]) -> dict[str, bytes]:
    """The `ReportRenderer` that runs in the calling process."""
    from lookback.rendering.document import render_report

    return render_report(result, system_files).get_files_by_name()


@contextmanager
def start_render_process() -> Iterator[ReportRenderer]:
    """Yield a `ReportRenderer` that may be called once. The child process is killed when the block exits."""
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # a traceback can contain record values
    ) as child:

        def render_in_child(result: "Result", system_files: Mapping[str, bytes]) -> dict[str, bytes]:
            logo_files = {name: data for name, data in system_files.items() if name == result.system.logo}
            response, _ = child.communicate(msgspec.msgpack.encode((result.to_json(), logo_files)))
            if child.returncode:  # if the error recurs, the caller reports it
                return render_files(result, system_files)
            return msgspec.msgpack.decode(response, type=dict[str, bytes])

        try:
            yield render_in_child
        finally:
            child.kill()


def _serve_request() -> None:
    gc.disable()  # the process renders one report
    response_file, sys.stdout = sys.stdout.buffer, sys.stderr

    from lookback.rendering.warm_up import load_renderer, match_fonts
    from lookback.results import Result

    load_renderer()
    match_fonts()
    result_json, system_files = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=tuple[bytes, dict[str, bytes]])
    response_file.write(msgspec.msgpack.encode(render_files(Result.from_json(result_json), system_files)))
    response_file.flush()
    gc.freeze()  # skips the collection at exit


if __name__ == "__main__":
    _serve_request()
