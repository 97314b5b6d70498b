"""Reading and rewriting the reference file of a bundle."""

import io
from collections.abc import Iterable, Iterator

from lookback.config import Bundle
from lookback.records import readers
from lookback.records.batch import Batch
from lookback.records.parsing.messages import join_json_lines
from lookback.services.systems.bundles import rename_bundle_files


def iter_reference_batches(bundle: Bundle) -> Iterator[Batch]:
    """Yield the batches of the reference file, or nothing if `bundle` has none."""
    if name := bundle.system.reference:
        yield from readers.read_stream(name, io.BytesIO(bundle.files[name]), bundle.system)


def replace_reference(bundle: Bundle, chunks: Iterable[list[bytes]]) -> Bundle:
    """Return `bundle` with the messages in `chunks` as its reference. JSON Lines can represent every input format."""
    name = bundle.system.reference
    assert name
    replaced = Bundle(bundle.system, bundle.text, {**bundle.files, name: b"".join(map(join_json_lines, chunks))})
    return rename_bundle_files(replaced, {name: f"{name.removesuffix('.jsonl')}.jsonl"})
