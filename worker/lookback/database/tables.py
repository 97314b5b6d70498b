"""The table definitions. Applying all migrations must produce exactly this schema."""

from typing import Any

from sqlalchemy import (
    ARRAY,
    BigInteger,
    Boolean,
    Column,
    Date,
    DateTime,
    Double,
    ForeignKey,
    Identity,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Sequence,
    Table,
    Text,
    UniqueConstraint,
    Uuid,
    func,
    text,
)
from sqlalchemy.dialects.postgresql import JSONB
from sqlalchemy.dialects.postgresql.base import ischema_names
from sqlalchemy.types import UserDefinedType

from lookback.records.kinds import Kind

metadata = MetaData()
Timestamp = DateTime(timezone=True)
batch_numbers = Sequence("batch_numbers", metadata=metadata)


class _TupleId(UserDefinedType[str]):
    """The physical address of a row, which is its `ctid`."""

    cache_ok = True

    def get_col_spec(self, **_: object) -> str:
        return "tid"


ischema_names["tid"] = _TupleId  # for reflection


def _build_id_column() -> Column[int]:
    return Column("id", Integer, Identity(), primary_key=True)


def _build_timestamp_column(name: str) -> Column[Any]:
    return Column(name, Timestamp, nullable=False, server_default=func.now())


blobs = Table(
    "blobs",
    metadata,
    Column("hash", Text, primary_key=True),
    Column("start", BigInteger, primary_key=True),  # the chunk's byte offset in the file
    Column("data", LargeBinary, nullable=False),
)

systems = Table(
    "systems",
    metadata,
    _build_id_column(),
    Column("name", Text, nullable=False, unique=True),
    Column("key", LargeBinary, nullable=False),  # the secret key for checksums and tombstone hashes
    Column("cadences", JSONB, nullable=False),  # cadence to the time at which it was enabled
    Column("swept_to", Timestamp),  # the latest retention cutoff
    Column("expired_before", Timestamp),  # the latest cutoff at which rows were deleted
    _build_timestamp_column("registered_at"),
)

system_versions = Table(
    "system_versions",
    metadata,
    _build_id_column(),
    Column("system_id", ForeignKey("systems.id"), nullable=False, index=True),
    Column("digest", Text, nullable=False),  # of the bundle as registered
    Column("stored_digest", Text, nullable=False),  # differs once reference rows have been erased
    Column("text", Text, nullable=False),
    Column("files", JSONB, nullable=False),  # name to blob hash
    _build_timestamp_column("registered_at"),
)


def _build_versioned_table(name: str, *extra_items: Any) -> Table:
    """Return a table in which an id's first version is unique by id, and its amendments by id and digest.

    Ingestion then checks only one unique index, and an audit finds the few amended ids without a scan. There are no
    foreign keys, because they would cost ingestion a lookup per row.
    """
    return Table(
        name,
        metadata,
        Column("batch", BigInteger, nullable=False),
        Column("time", Timestamp),
        Column("system_id", Integer, nullable=False),
        Column("amendment", Boolean, nullable=False),
        Column("id", Text(collation="C"), nullable=False),
        Column("digest", LargeBinary),  # the body's SHA-256; null unless an amendment
        Column("body", LargeBinary, nullable=False),
        Index(f"{name}_first", "system_id", "id", unique=True, postgresql_where=text("NOT amendment")),
        Index(f"{name}_amended", "system_id", "id", "digest", unique=True, postgresql_where=text("amendment")),
        *extra_items,
    )


def build_hour_bin_sql(time_expression: str) -> str:
    """Return SQL that truncates `time_expression` to the hour.

    With an index on the hour, a batch writes to a few pages. With one on exact times, it could write to one page per
    row.
    """
    return f"date_bin('01:00:00', {time_expression}, '2000-01-01 00:00:00+00')"


records = _build_versioned_table(
    "records",
    Column("deferred_in", ARRAY(BigInteger)),  # the `last_batch` of each snapshot that omits the row
    Index("records_hour", "system_id", text(build_hour_bin_sql('"time"'))),
    Index("records_deferred", "system_id", postgresql_where=text("deferred_in IS NOT NULL")),
)
outcomes = _build_versioned_table("outcomes")
TABLE_BY_KIND: dict[Kind, str] = {"decisions": records.name, "outcomes": outcomes.name}

rejects = Table(
    "rejects",
    metadata,
    Column("system_id", Integer, primary_key=True),
    Column("batch", BigInteger, primary_key=True),
    Column("digest", LargeBinary, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("refiled", BigInteger),  # the batch that reindexed it; earlier runs still count it as a reject
    Column("time", Timestamp),
    Column("reason", Text, nullable=False),
    Column("body", LargeBinary, nullable=False),
    _build_timestamp_column("received_at"),
    Index("rejects_open", "system_id", "kind", "digest", unique=True, postgresql_where=text("refiled IS NULL")),
    Index("rejects_time", "system_id", "time"),
)

# Daily ingestion counters, so that no query has to count the records table.
arrivals = Table(
    "arrivals",
    metadata,
    Column("system_id", ForeignKey("systems.id"), primary_key=True),
    Column("day", Date, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("messages", BigInteger, nullable=False),
    Column("erased", BigInteger, nullable=False),  # messages dropped for matching a tombstone
    Column("last_batch", BigInteger, nullable=False),
    _build_timestamp_column("last_at"),
    # The messages that none of these and `erased` count were copies of a stored record.
    Column("first_versions", BigInteger, nullable=False, server_default="0"),
    Column("amendments", BigInteger, nullable=False, server_default="0"),
    Column("rejected", BigInteger, nullable=False, server_default="0"),
)

# Counts of decisions added or amended after the snapshot of their period's scheduled run.
late_arrivals = Table(
    "late_arrivals",
    metadata,
    Column("system_id", Integer, primary_key=True),
    Column("period", Text, primary_key=True),
    Column("batch", BigInteger, primary_key=True),
    Column("records", Integer, nullable=False),
    Column("amended", Integer, nullable=False, server_default="0"),
)

runs = Table(
    "runs",
    metadata,
    _build_id_column(),
    Column("system_id", ForeignKey("systems.id"), nullable=False),
    Column("version_id", ForeignKey("system_versions.id")),  # set when the snapshot is taken
    Column("period", Text, nullable=False),
    Column("revision", Integer, nullable=False),
    Column("starts_at", Timestamp, nullable=False),
    Column("ends_at", Timestamp, nullable=False),
    Column("as_of", Date, nullable=False),
    Column("filter", JSONB, nullable=False),
    Column("scheduled", Boolean, nullable=False),
    Column("send", Boolean, nullable=False),
    Column("state", Text, nullable=False, server_default="waiting"),  # running, done, failed, skipped
    Column("attempt", Integer, nullable=False, server_default="0"),  # the lease's fencing token
    Column("tries", Integer, nullable=False, server_default="0"),  # attempts, excluding those ended by an outage
    _build_timestamp_column("available_at"),  # the end of the lease or of the retry delay
    Column("after", ForeignKey("runs.id")),  # in a backfill, the run that must finish first
    Column("replaces", ForeignKey("runs.id")),
    Column("last_batch", BigInteger),
    Column("earlier_runs", JSONB),
    Column("inputs", JSONB),  # an InputChecksum for each period that the audit read
    Column("erased", JSONB),  # an InputChecksum of the rows since erased from each of those periods
    Column("error", Text),
    Column("findings", Integer),
    Column("documents", JSONB),  # name to blob hash
    _build_timestamp_column("created_at"),
    Column("finished_at", Timestamp),
    Column("progress", JSONB),  # a RunProgress of the latest attempt
    UniqueConstraint("system_id", "period", "filter", "revision"),
    Index("runs_open", "system_id", postgresql_where=text("finished_at IS NULL")),
    Index("runs_scheduled", "system_id", "period", unique=True, postgresql_where=text("scheduled")),
)

# Slices of a period's rows, which any worker reads for an unfinished run. A trigger deletes a run's slices, with their
# outputs, when the run finishes or its snapshot changes. Both tables are unlogged, which keeps the outputs out of the
# WAL and the replicas. A crash or a failover empties them, and the run plans its slices again.
slices = Table(
    "slices",
    metadata,
    # Random, because a crash resets an unlogged sequence, and a worker may still hold a slice from before it.
    Column("id", Uuid, primary_key=True, server_default=text("gen_random_uuid()")),
    Column("run_id", ForeignKey("runs.id", ondelete="CASCADE"), nullable=False),
    Column("last_batch", BigInteger, nullable=False),  # of the run's snapshot
    Column("period", Text, nullable=False),  # the audited one, or another that a check reads
    Column("starts_at", Timestamp, nullable=False),
    Column("ends_at", Timestamp, nullable=False),
    Column("code_version", Text, nullable=False),  # only a worker with the same one may claim the slice
    Column("number", Integer, nullable=False),  # from 1 in each period
    Column("source", Text, nullable=False),  # the table: records, rejects or outcomes
    Column("row_count", BigInteger, nullable=False),
    Column("tuple_ids", ARRAY(_TupleId())),  # of records or outcomes
    Column("storage_version", Text, nullable=False),  # `tuple_ids` are valid until this changes
    Column("min_batch", BigInteger),  # of rejects
    Column("max_batch", BigInteger),
    Column("state", Text, nullable=False, server_default="waiting"),  # running, done, failed, stale
    Column("attempt", Integer, nullable=False, server_default="0"),  # the lease's fencing token
    Column("tries", Integer, nullable=False, server_default="0"),  # attempts, excluding those ended by an outage
    _build_timestamp_column("available_at"),  # the end of the lease or of the retry delay
    Column("error", Text),
    UniqueConstraint("run_id", "period", "number"),
    prefixes=["UNLOGGED"],
)

slice_outputs = Table(
    "slice_outputs",
    metadata,
    Column("slice_id", ForeignKey("slices.id", ondelete="CASCADE"), primary_key=True),
    Column("start", BigInteger, primary_key=True),  # the part's byte offset in the output
    Column("data", LargeBinary, nullable=False),
    prefixes=["UNLOGGED"],
)

# Statistics of a period, which later runs read instead of its records. Erasure and retention delete them.
period_summaries = Table(
    "period_summaries",
    metadata,
    Column("system_id", ForeignKey("systems.id", ondelete="CASCADE"), primary_key=True),
    Column("period", Text, primary_key=True),
    Column("filter", JSONB, primary_key=True),
    Column("version", Text, nullable=False),  # a digest of the system version, the code and the libraries
    Column("starts_at", Timestamp, nullable=False),
    Column("ends_at", Timestamp, nullable=False),
    Column("data", LargeBinary, nullable=False),
    _build_timestamp_column("stored_at"),
)

outbox = Table(
    "outbox",
    metadata,
    _build_id_column(),
    Column("run_id", ForeignKey("runs.id"), nullable=False),
    Column("recipient", Text, nullable=False),
    Column("message_key", Text, nullable=False),  # the Message-ID's local part, the same on every attempt
    Column("subject", Text, nullable=False),
    Column("body", Text, nullable=False),
    Column("attachment", Text),  # a blob's hash
    Column("filename", Text),
    Column("state", Text, nullable=False, server_default="waiting"),  # sending, sent, refused
    Column("attempt", Integer, nullable=False, server_default="0"),
    _build_timestamp_column("available_at"),
    Column("error", Text),
    _build_timestamp_column("created_at"),
    Column("sent_at", Timestamp),
    Column("response_id", ForeignKey("responses.id")),  # set for the reminder of an overdue response
    Index("outbox_reminders", "response_id", "recipient", unique=True),
    Index("outbox_unsent", "id", postgresql_where=text("state <> 'sent'")),
)

events = Table(
    "events",
    metadata,
    _build_id_column(),
    _build_timestamp_column("at"),
    Column("actor", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("system_id", ForeignKey("systems.id")),  # null for sign-ins and tokens
    Column("detail", JSONB, nullable=False),
    Index("events_removals", "system_id", "id", postgresql_where=text("action IN ('erase', 'expire')")),
)

credentials = Table(
    "credentials",
    metadata,
    _build_id_column(),
    Column("kind", Text, nullable=False),  # token, link or session
    Column("hash", LargeBinary, nullable=False, unique=True),  # the secret's SHA-256
    Column("name", Text, nullable=False),
    Column("grants", JSONB, nullable=False),  # each is ROLE or ROLE:SYSTEM,SYSTEM
    Column("created_by", Text, nullable=False),
    _build_timestamp_column("created_at"),
    Column("expires_at", Timestamp, nullable=False),
    Column("last_used_at", Timestamp),
    Column("revoked_at", Timestamp),
)

holds = Table(
    "holds",
    metadata,
    _build_id_column(),
    Column("system_id", ForeignKey("systems.id"), nullable=False),
    Column("reason", Text, nullable=False),
    _build_timestamp_column("placed_at"),
    Column("released_at", Timestamp),
)

# The only data retained after an erasure: keyed hashes of the subject, the record ids and the reject bodies.
tombstones = Table(
    "tombstones",
    metadata,
    Column("system_id", ForeignKey("systems.id"), primary_key=True),
    Column("hash", LargeBinary, primary_key=True),
    _build_timestamp_column("erased_at"),
    Index("tombstones_latest", "system_id", "erased_at"),
)

heartbeats = Table(
    "heartbeats",
    metadata,
    Column("name", Text, primary_key=True),
    _build_timestamp_column("at"),
)

# The latest series of failures of each task, or of each step that a task runs for one system.
task_failures = Table(
    "task_failures",
    metadata,
    Column("name", Text, primary_key=True),
    Column("failure_count", BigInteger, nullable=False),
    Column("error", Text, nullable=False),  # of the last failure
    _build_timestamp_column("first_at"),
    _build_timestamp_column("last_at"),
)

# What listings and trends need of each completed run, so that they read no results.json.
run_summaries = Table(
    "run_summaries",
    metadata,
    Column("run_id", ForeignKey("runs.id"), primary_key=True),
    Column("system_id", ForeignKey("systems.id"), nullable=False),
    Column("cadence", Text, nullable=False),  # "range" for an arbitrary date range
    Column("ends_at", Timestamp, nullable=False),
    Column("is_filtered", Boolean, nullable=False),
    Column("superseded_by", ForeignKey("runs.id")),  # the next completed revision
    Column("status", Text, nullable=False),
    Column("headline", Text, nullable=False),
    Column("audited", BigInteger, nullable=False),
    Column("min_impact_ratio", Double),
    Column("areas", JSONB, nullable=False),
    Column("changes", JSONB, nullable=False),  # sentences on how it differs from the revision that it replaces
    Column("measures", JSONB, nullable=False),
    Index(
        "run_summaries_current",
        "system_id",
        "cadence",
        "ends_at",
        postgresql_where=text("superseded_by IS NULL AND NOT is_filtered"),
    ),
)

# The columns from `status` to `closed_run_id` are derived from the finding's observations.
findings = Table(
    "findings",
    metadata,
    Column("id", Text, primary_key=True),  # a hash of the system's name, `filter` and `key`
    Column("system_id", ForeignKey("systems.id"), nullable=False),
    Column("filter", JSONB, nullable=False),
    Column("key", Text, nullable=False),  # CHECK:SUBJECT
    Column("status", Text, nullable=False),
    Column("sentence", Text, nullable=False),
    Column("next_step", Text, nullable=False),
    Column("people", BigInteger),
    Column("subjects", JSONB, nullable=False),  # the groups and features that have failed since it was opened
    Column("first_run_id", ForeignKey("runs.id"), nullable=False),
    Column("last_run_id", ForeignKey("runs.id"), nullable=False),
    Column("closed_run_id", ForeignKey("runs.id")),  # null while it is open
    Column("response_id", ForeignKey("responses.id", use_alter=True, name="findings_response")),  # the one in force
    Index("findings_system", "system_id", "closed_run_id"),
)

finding_observations = Table(
    "finding_observations",
    metadata,
    Column("finding_id", ForeignKey("findings.id"), primary_key=True),
    Column("run_id", ForeignKey("runs.id"), primary_key=True, index=True),
    Column("status", Text, nullable=False),
    Column("entries", JSONB, nullable=False),  # the `Finding`s that the run's report prints for it
    Column("superseded_by", ForeignKey("runs.id")),
)

# Triggers reject UPDATE, DELETE and TRUNCATE on `responses` and `sign_offs`.
responses = Table(
    "responses",
    metadata,
    _build_id_column(),
    Column("finding_id", ForeignKey("findings.id"), nullable=False, index=True),
    Column("run_id", ForeignKey("runs.id"), nullable=False),  # the finding's last failure at that time
    Column("state", Text, nullable=False),
    Column("owner", Text, nullable=False),
    Column("due", Date, nullable=False),
    Column("overdue_at", Timestamp, nullable=False),  # the end of `due` in the system's time zone
    Column("note", Text, nullable=False),
    Column("actor", Text, nullable=False),
    _build_timestamp_column("at"),
)

sign_offs = Table(
    "sign_offs",
    metadata,
    _build_id_column(),
    Column("run_id", ForeignKey("runs.id"), nullable=False),
    Column("role", Text, nullable=False),  # reviewer, approver
    Column("actor", Text, nullable=False),
    Column("at", Timestamp, nullable=False),
    Column("report_digest", Text, nullable=False),
    Column("note", Text),
    Column("signed_digest", Text, index=True),  # the blob of the signed copy
    Column("certificate", Text),  # the subject of the certificate that signed it
    UniqueConstraint("run_id", "role"),
    Index("sign_offs_actor", "run_id", text("lower(actor)"), unique=True),
)
