"""Finds the stored decisions and outcomes of one subject.

This is a full scan: an index on the subject would slow ingestion and be another copy of personal data.
"""

from itertools import compress

import pyarrow.compute as pc
from sqlalchemy import Connection

from lookback.config import System
from lookback.config.values import to_canonical_text
from lookback.database import body_search, record_reader
from lookback.database.tables import TABLE_BY_KIND
from lookback.records.batch import extract_fields
from lookback.records.parsing import columns


def find_subject_ids(db: Connection, system_id: int, system: System, subject: str, after_batch: int) -> set[str]:
    """Return the ids of the rows in batches above `after_batch` whose `log.subject` is `subject`."""
    assert system.log.subject
    record_ids: set[str] = set()
    for table in TABLE_BY_KIND.values():
        if _is_logged_verbatim(subject):
            chunks = body_search.iter_rows_containing(db, system_id, table, [subject.encode(), b"\\"], after_batch)
        else:
            chunks = record_reader.iter_rows_after_batch(db, system_id, table, "id, body", after_batch)
        for rows in chunks:
            fields = extract_fields(
                [body for _, body in rows], [system.log.subject], system.log.aliases, list_names=False
            )
            values = columns.parse_text(fields[system.log.subject])
            candidate_mask = pc.match_substring(values, subject).fill_null(False)  # canonical text is a substring
            candidates = zip(
                compress(rows, candidate_mask.to_pylist()), values.filter(candidate_mask).to_pylist(), strict=True
            )
            record_ids.update(record_id for (record_id, _), value in candidates if to_canonical_text(value) == subject)
    return record_ids


def _is_logged_verbatim(subject: str) -> bool:
    """Return whether every JSON text of `subject` has either its bytes or an escape. 1000 can be logged as 1e3."""
    try:
        float(subject)
    except ValueError:
        return not subject.startswith(("[", "{"))  # an array or an object is compared as Python prints it
    return False
