"""The tables. Programs should read the views, which keep their columns from release to release."""

import secrets
import struct
import zlib
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

# Far more call times than a trial or an imported log can hold.
MAX_PACKED_BYTES = 2**26


class DatabaseError(Exception):
    """The database cannot be opened, or refused a user's query. The message is for that user."""


class UtcTime(sa.TypeDecorator[datetime]):
    """A time in UTC, which SQLite would hand back without its zone."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        if value is None:
            return None
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


def now() -> datetime:
    return datetime.now(UTC)


def new_id(kind: str) -> str:
    """Random, so that databases merge and a short prefix is enough to name a row."""
    return f"{kind}_{secrets.token_hex(10)}"


def pack(times_ms: Sequence[float]) -> bytes:
    """Raw call times as stored: little-endian float32 milliseconds, compressed with zlib."""
    return zlib.compress(struct.pack(f"<{len(times_ms)}f", *times_ms), 1)


def unpack(packed: bytes | None) -> tuple[float, ...]:
    try:
        raw = zlib.decompressobj().decompress(packed or b"", MAX_PACKED_BYTES)
    except zlib.error as error:
        raise ValueError(f"damaged call times ({error})") from None
    return struct.unpack(f"<{len(raw) // 4}f", raw[: len(raw) // 4 * 4])


def _id() -> sa.Column[str]:
    return sa.Column("id", sa.Text, primary_key=True)


def _required(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False)


def _optional(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names]


def _reference(name: str, table: str, *, index: bool = False, primary_key: bool = False) -> sa.Column[str]:
    """The id of a row in another table."""
    return sa.Column(name, sa.Text, sa.ForeignKey(f"{table}.id"), nullable=False, index=index, primary_key=primary_key)


JSON = sa.JSON(none_as_null=True)
metadata = sa.MetaData()

# Which release last migrated this database, so that an older one can refuse it by name.
about = sa.Table("about", metadata, _required("release", sa.Text))

machines = sa.Table(
    "machines",
    metadata,
    _id(),
    _required("name", sa.Text),
    sa.Column("system", sa.Text),
    sa.Column("seen_at", UtcTime),
    sa.Column("labels", JSON),
    sa.Column("paused", sa.Boolean),
    *_optional(sa.Text, "architecture", "transport"),
)

devices = sa.Table(
    "devices",
    metadata,
    _id(),
    _reference("machine_id", "machines", index=True),
    _required("key", sa.Text),
    *_optional(sa.Text, "name", "kind"),
    _required("present", sa.Boolean),
    _required("details", JSON),
)

sweeps = sa.Table(
    "sweeps",
    metadata,
    _id(),
    sa.Column("name", sa.Text, nullable=False, index=True),
    sa.Column("created_at", UtcTime, nullable=False, index=True),
    _required("source", sa.Text),
    _required("spec", JSON),
    sa.Column("owner", sa.Text),
    sa.Column("purpose", sa.Text),
    sa.Column("files", JSON),
    sa.Column("cancelled", sa.Boolean),
    sa.Column("resumed_at", UtcTime),
    sa.Column("tags", JSON),
)

# The queue. A point is open while it wants another trial; `turn` is its place in the next round.
# A search holds points back with the reason in `skipped`, and opens them for `wanted` rounds.
points = sa.Table(
    "points",
    metadata,
    _id(),
    _reference("sweep_id", "sweeps", index=True),
    _reference("machine_id", "machines"),
    _reference("device_id", "devices"),
    _required("position", sa.Integer),
    sa.Column("model", sa.Text, index=True),
    sa.Column("model_sha256", sa.Text, index=True),
    _required("synthetic", sa.Boolean),
    _required("settings", JSON),
    _required("fingerprint", sa.Text),
    sa.Column("workload", sa.Text),
    sa.Column("job", JSON),
    _required("notes", JSON),
    _required("open", sa.Boolean),
    _required("rounds", sa.Integer),
    _required("turn", sa.Float),
    _required("spent_s", sa.Float),
    sa.Column("left_s", sa.Float),
    sa.Column("examination", JSON),
    sa.Column("probe", sa.Text),
    sa.Column("skipped", sa.Text),
    sa.Column("source", sa.Text),
    sa.Column("wanted", sa.Integer),
    sa.Column("model_location", sa.Text),
    sa.Column("ladder", JSON),
    sa.Index("ix_points_queue", "open", "machine_id", "sweep_id", "rounds", "turn"),
)

attempts = sa.Table(
    "attempts",
    metadata,
    _id(),
    _reference("point_id", "points", index=True),
    _required("round", sa.Integer),
    sa.Column("state", sa.Text, nullable=False, index=True),
    _required("started_at", UtcTime),
    sa.Column("ended_at", UtcTime),
)

environments = sa.Table("environments", metadata, _id(), _required("details", JSON))

trials = sa.Table(
    "trials",
    metadata,
    _id(),
    _reference("point_id", "points"),
    _reference("environment_id", "environments"),
    _required("round", sa.Integer),
    _required("measured_at", UtcTime),
    _required("status", sa.Text),
    *_optional(sa.Text, "reason", "stopped"),
    *_optional(sa.Float, "median_ms", "calls_per_s", "load_ms", "first_ms", "peak_memory_mb"),
    *_optional(sa.Float, "other_load", "load_average"),
    sa.Column("settled", sa.Boolean),
    sa.Column("sensors", JSON),
    sa.Column("control_ms", sa.Float),
    sa.Column("denormals", sa.Boolean),
    *_optional(sa.LargeBinary, "times_ms", "warmup_ms"),
    sa.Column("figures", JSON),
    sa.Column("group_id", sa.Text),
    sa.Column("cpu", sa.Integer),
    sa.Column("slices", JSON),
    sa.UniqueConstraint("point_id", "round", name="one_trial_a_round"),
)

# Rewritten with every trial, so that whatever has finished is readable after a crash.
summaries = sa.Table(
    "summaries",
    metadata,
    _reference("point_id", "points", primary_key=True),
    _required("measured_at", UtcTime),
    _required("status", sa.Text),
    _required("warnings", JSON),
    *_optional(sa.Text, "reason", "stopped", "runtime", "runtime_version", "precision", "executed_precision"),
    *_optional(sa.Text, "io", "timer"),
    *_optional(sa.Integer, "batch", "threads", "streams", "rounds", "calls", "method_version"),
    *_optional(JSON, "shapes", "dims"),
    *_optional(sa.Float, "latency_ms", "latency_low_ms", "latency_high_ms", "p90_ms", "p99_ms"),
    *_optional(sa.Float, "calls_per_s", "samples_per_s", "samples_low_per_s", "samples_high_per_s"),
    *_optional(sa.Float, "load_ms", "first_ms", "peak_memory_mb", "other_load", "output_error"),
    *_optional(sa.BigInteger, "macs", "weight_bytes", "input_bytes", "output_bytes"),
    *_optional(JSON, "fills", "uncounted"),
    *_optional(sa.Float, "top1_agreement", "precision_share"),
    *_optional(sa.Text, "recipe", "variant_sha256", "parent_sha256", "provider", "python"),
    sa.Column("options", JSON),
    *_optional(sa.Float, "fallback_share", "build_ms", "enqueue_ms", "copy_ms", "compute_ms"),
    *_optional(sa.Float, "power_w", "joules_per_sample", "clock_mhz", "device_memory_mb"),
    *_optional(sa.Float, "gflops", "intensity", "ceiling_share", "ceiling_gflops", "ceiling_gb_per_s"),
    *_optional(sa.Text, "bound", "arrivals"),
    *_optional(sa.Float, "idle_ms", "offered_rate"),
    # Numbers by name, for figures that have no column here.
    sa.Column("figures", JSON),
    *_optional(sa.Text, "failure_code", "unscored_reason", "preprocess_machine", "missing_instructions"),
    sa.Column("rebatched", sa.Boolean),
)

layers = sa.Table(
    "layers",
    metadata,
    _reference("point_id", "points", primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    *_optional(sa.Text, "name", "op", "kernel", "precision"),
    sa.Column("on_host", sa.Boolean),
    sa.Column("time_ms", sa.Float),
    *_optional(sa.BigInteger, "macs", "bytes"),
    sa.Column("nodes", JSON),
)

# Every ceiling ever measured. `route` names the runtime, provider and environment, and `conditions` is a hash of what
# would make it stale. The `ceilings` view shows those that are `current`.
measured_ceilings = sa.Table(
    "measured_ceilings",
    metadata,
    _id(),
    _reference("point_id", "points", index=True),
    _reference("device_id", "devices", index=True),
    _required("measured_at", UtcTime),
    *_optional(sa.Text, "route", "conditions", "probe", "runtime", "runtime_version", "provider", "python"),
    *_optional(sa.Text, "kind", "precision", "variant", "unit"),
    sa.Column("threads", sa.Integer),
    *_optional(sa.Float, "value", "fixed_us", "other_load"),
    *_optional(sa.Boolean, "under_load", "current"),
    sa.Column("curve", JSON),
)

# `id` is a machine's or a device's. Prices are one lab's own business, so bundles leave them out.
prices = sa.Table("prices", metadata, _id(), _required("per_hour", sa.Float), *_optional(sa.Float, "per_kwh", "watts"))

# The tables whose rows belong to one point, and travel with it in a bundle.
POINT_TABLES = (trials, summaries, layers, measured_ceilings)
