"""What one version of an index consists of."""

import re
import zlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from distimvh.kernels.rerank import METRICS
from distimvh.limits import MAX_FINE_BITS, MAX_NEAREST_BITS, MAX_ROWS
from distimvh.migrate.readings import upgraded_batch
from distimvh.sources.base import Options, Origin
from distimvh.storage.checked_json import NEWEST_FORMAT, UnknownContentError
from distimvh.storage.row_set import RowSet

KIND_FOLDER = "cells"  # Where a kind keeps its sidecars and its calibration.
_NAME = re.compile(r"[0-9a-f-]+")


def check_name(name: str) -> None:
    """Refuse a stored name that is not hexadecimal digits and dashes, since it becomes part of a path."""
    if not _NAME.fullmatch(name):
        raise ValueError("it names a file outside the index")


@dataclass(frozen=True)
class Settings:
    """How rows are coded and compared. Only a build sets the metric, and only a build or a retraining the rest."""

    n_bits: int
    model: str | None  # The model file's SHA-256. Codes made elsewhere have no model, view or metric.
    view: str | None
    metric: str | None
    fine_bits: int = field(default=0, metadata={"is_optional": True})  # Of the fine code, if the model has one.

    def __post_init__(self) -> None:
        check_name(self.model or "0")
        if self.metric not in (*METRICS, None):
            raise UnknownContentError(f"a metric {self.metric!r}")
        bits_fit = 1 <= self.n_bits <= MAX_NEAREST_BITS and self.fine_bits <= MAX_FINE_BITS
        if not bits_fit or (self.metric is None) != (self.model is None):
            raise ValueError("its settings are impossible")

    @property
    def n_bytes(self) -> int:
        return -(-self.n_bits // 8)

    @property
    def fine_bytes(self) -> int:
        return -(-self.fine_bits // 8)

    @property
    def code_bytes(self) -> dict[str, int]:
        """The width of each column that holds codes."""
        return {"codes": self.n_bytes, "fine": self.fine_bytes}


@dataclass(frozen=True)
class Part:
    """A part of a `Batch`: the rows that one file or array gave."""

    n_rows: int
    content: str | None  # A checksum of the values, which does not depend on the format or the sharding.
    items: str | None = None  # The same for its items.
    source: Origin | None = None  # None for an array in memory, and for a file whose rows a sync has dropped.
    stamp: str | None = None  # The source's `stamp` and `version` when it last had this content.
    version: str | None = None


@dataclass(frozen=True)
class Baseline:
    """How the model fitted the rows before `stop_row`: a limit for each measure of `encoding.drift_scores`."""

    limits: tuple[float, ...]
    stop_row: int


@dataclass(frozen=True)
class Fit:
    """Of `n_rows` rows of an add that were measured, how many passed each limit of the baseline."""

    n_rows: int
    n_worse: tuple[int, ...]


@dataclass(frozen=True)
class Batch:
    """The record of one build or add, which maps its rows to their source. A batch outlives compaction."""

    first_row: int
    n_rows: int
    content: str  # Of all its parts as one array.
    items: str | None
    source: Origin | None  # As the user named it: perhaps a folder or a pattern.
    parts: tuple[Part, ...] = ()  # In row order. Where none were recorded, `migrate` finds them.
    stamp: str | None = None  # Only `migrate` uses this.
    key: str | None = None  # The user's own name for it.
    fit: Fit | None = None
    reading: Options | None = None  # In an index's first batch: how to read queries and new rows to match it.

    upgraded = staticmethod(upgraded_batch)

    def __post_init__(self) -> None:
        if self.parts and sum(part.n_rows for part in self.parts) != self.n_rows:
            raise ValueError("a batch disagrees with its parts")

    @classmethod
    def undone(cls, first_row: int, stop_row: int) -> "Batch":
        """Return a batch that stands for the adds that a restore has undone, so that their row numbers stay taken."""
        n_rows = stop_row - first_row
        return cls(first_row, n_rows, content="", items=None, source=None, parts=(Part(n_rows, None),))

    @property
    def is_undone(self) -> bool:
        return not self.content

    @property
    def stop_row(self) -> int:
        return self.first_row + self.n_rows

    def placed_parts(self) -> list[tuple[int, Part]]:
        """Each part after its first row."""
        placed, row = [], self.first_row
        for part in self.parts:
            placed.append((row, part))
            row += part.n_rows
        return placed


@dataclass(frozen=True)
class SegmentRef:
    """A reference to the shards of one segment that lie from `first_row` to `stop_row`."""

    name: str
    digest: str
    first_row: int
    stop_row: int
    n_rows: int  # Fewer than the range once compaction has dropped some.
    skipped: int = 0  # How many of the segment's row numbers come before `first_row`.

    def __post_init__(self) -> None:
        check_name(self.name)

    @property
    def segment_row(self) -> int:
        """The row from which the segment counts its own."""
        return self.first_row - self.skipped


@dataclass(frozen=True)
class SidecarRef:
    """The files that a kind keeps outside the segments for the rows from `first_row` to `stop_row`."""

    name: str
    digest: str
    first_row: int
    stop_row: int
    n_rows: int

    def __post_init__(self) -> None:
        check_name(self.name)


@dataclass(frozen=True)
class CalibrationRef:
    """The file of the recall calibration, and the size that the index had then."""

    name: str
    digest: str
    next_row: int
    n_rows: int

    is_provisional = False  # Whether the next add or compaction must calibrate, however few rows have changed.

    def __post_init__(self) -> None:
        check_name(self.name)

    @property
    def path(self) -> str:
        return f"{KIND_FOLDER}/{self.name}/recall"

    def decode(self, calibration_class: Any, data: np.ndarray) -> Any:
        """Return the calibration, given the stored bytes and the class that the index's kind has for it."""
        return calibration_class.parse(data)


@dataclass(frozen=True)
class Page:
    """A file of a ledger's older entries."""

    name: str
    digest: str
    n_bytes: int  # Before compression.

    def __post_init__(self) -> None:
        check_name(self.name)


@dataclass(frozen=True)
class Tombstones:
    """The deleted rows that segments still hold in one span of row numbers: a range of bytes of the file `name`."""

    name: str
    digest: str
    n_rows: int
    span: int
    start: int
    stop: int

    is_reusable = True  # Whether the next version may go on referring to these bytes.

    def __post_init__(self) -> None:
        check_name(self.name)
        if self.start >= self.stop:
            raise ValueError("its tombstones are impossible")

    @property
    def spans(self) -> range:
        """The spans that `decode` gives a bitmap for."""
        return range(self.span, self.span + 1)

    def decode(self, data: np.ndarray) -> RowSet:
        """Return the deleted rows, given the stored bytes."""
        return RowSet({self.span: np.frombuffer(zlib.decompress(data.data), np.uint8)})


@dataclass(frozen=True)
class DroppedRows:
    """The file with the fingerprints of the deleted rows that segments no longer hold, in one span of row numbers."""

    name: str
    digest: str
    span: int

    def __post_init__(self) -> None:
        check_name(self.name)

    @property
    def path(self) -> str:
        return f"dropped/{self.name}"


@dataclass(frozen=True)
class Restore:
    """The commit of `version` brought back the earlier version `restored`."""

    version: int
    restored: int


@dataclass(frozen=True)
class Manifest:
    """One version of an index. Of its segments, batches and sidecars it holds the latest, and pages hold the rest."""

    settings: Settings
    lineage: str  # Changes when a build replaces the index, and its row numbers with it.
    segment_pages: tuple[Page, ...] = ()
    latest_segments: tuple[SegmentRef, ...] = ()
    batch_pages: tuple[Page, ...] = ()
    latest_batches: tuple[Batch, ...] = ()
    sidecar_pages: tuple[Page, ...] = field(default=(), metadata={"key": "layer_pages"})
    latest_sidecars: tuple[SidecarRef, ...] = field(default=(), metadata={"key": "latest_layers"})
    calibration: CalibrationRef | None = None
    tombstones: tuple[Tombstones, ...] = ()
    dropped: tuple[DroppedRows, ...] = ()
    schema: str | None = None  # The item table's Arrow schema, in base64.
    stored_rows: int = 0  # In its segments, deleted or not.
    next_row: int = 0
    settled_row: int = 0  # The shards before it were sized by a build, so compaction does not merge them.
    digests_from: int = 0  # Only `migrate` uses this.
    baseline: Baseline | None = None  # Set by a build or a retraining.
    row_length: float | None = None  # Likewise, if the codes serve the metric only among rows of this one length.
    last_restore: Restore | None = field(default=None, metadata={"is_optional": True})  # Since the last build.
    epoch: int = 0  # Raised by each vacuum, and part of every new file's name.
    oldest: int = 1  # Earlier versions have been vacuumed.
    removed: tuple[str, ...] = ()  # What this commit's vacuum deletes.
    version: int = 0
    operation: str = ""
    time: float = 0.0
    commit: str = ""  # Random, so that a writer whose reply was lost can recognise its own manifest.
    format: int = NEWEST_FORMAT

    def __post_init__(self) -> None:
        if not self.n_deleted <= self.stored_rows <= self.next_row < MAX_ROWS:
            raise ValueError("its row counts are impossible")

    def continues(self, earlier: "Manifest") -> bool:
        """Return whether this version grew from `earlier` with no build and no restore in between."""
        return (self.lineage, self.last_restore) == (earlier.lineage, earlier.last_restore)

    @property
    def pages(self) -> tuple[Page, ...]:
        return *self.segment_pages, *self.batch_pages, *self.sidecar_pages

    @property
    def n_deleted(self) -> int:
        return sum(tombstones.n_rows for tombstones in self.tombstones)

    @property
    def n_rows(self) -> int:
        return self.stored_rows - self.n_deleted
