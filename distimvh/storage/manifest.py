"""What one version of an index consists of."""

import re
from dataclasses import dataclass

from distimvh.kernels.rerank import METRICS
from distimvh.limits import MAX_BITS, MAX_ROWS
from distimvh.sources.base import Origin
from distimvh.storage.checked_json import NEWEST_FORMAT, UnknownContentError

_NAME = re.compile(r"[0-9a-f-]+")  # These names become paths.


@dataclass(frozen=True)
class Settings:
    """What a build fixes for the life of an index."""

    n_bits: int
    model: str | None  # The model file's SHA-256. Codes made elsewhere have no model, view or metric.
    view: str | None
    metric: str | None

    @property
    def n_bytes(self) -> int:
        return -(-self.n_bits // 8)


@dataclass(frozen=True)
class Batch:
    """One build or add. It outlives compaction, and maps rows to the vectors that they came from."""

    first_row: int
    n_rows: int
    content: str  # A checksum of the values, which does not depend on the format or the sharding.
    items: str | None
    source: Origin | None
    stamp: str | None
    key: str | None = None  # The user's own name for it.
    n_deleted: int = 0

    @property
    def stop_row(self) -> int:
        return self.first_row + self.n_rows


@dataclass(frozen=True)
class SegmentRef:
    name: str
    digest: str
    first_row: int
    stop_row: int
    n_rows: int  # Fewer than the range once compaction has dropped some.


@dataclass(frozen=True)
class Tombstones:
    """The deleted rows that segments still hold."""

    name: str
    digest: str
    n_rows: int


@dataclass(frozen=True)
class Manifest:
    settings: Settings
    lineage: str  # Changes when a build replaces the index, and its row numbers with it.
    segments: tuple[SegmentRef, ...] = ()
    batches: tuple[Batch, ...] = ()
    tombstones: Tombstones | None = None
    schema: str | None = None  # The item table's Arrow schema, in base64.
    next_row: int = 0
    epoch: int = 0  # Raised by each vacuum, and part of every new file's name.
    oldest: int = 1  # Earlier versions have been vacuumed.
    removed: tuple[str, ...] = ()  # What this commit's vacuum deletes.
    version: int = 0
    operation: str = ""
    time: float = 0.0
    commit: str = ""  # Random, so that a writer whose reply was lost can recognise its own manifest.
    format: int = NEWEST_FORMAT

    def __post_init__(self) -> None:
        settings = self.settings
        names = [part.name for part in (*self.segments, self.tombstones) if part] + [settings.model or "0"]
        if not all(map(_NAME.fullmatch, names)):
            raise ValueError("it names a file outside the index")
        if settings.metric not in (*METRICS, None):
            raise UnknownContentError(f"a metric {settings.metric!r}")
        if not 1 <= settings.n_bits <= MAX_BITS or (settings.metric is None) != (settings.model is None):
            raise ValueError("its settings are impossible")
        bounds = [row for segment in self.segments for row in (segment.first_row, segment.stop_row)]
        starts = [batch.first_row for batch in self.batches] + [self.next_row]
        in_order = bounds == sorted(bounds) and starts == [0] + [batch.stop_row for batch in self.batches]
        if not in_order or not max(bounds, default=0) <= self.next_row < MAX_ROWS or self.n_rows < 0:
            raise ValueError("its row ranges are impossible")

        if sum(batch.n_rows - batch.n_deleted for batch in self.batches) != self.n_rows or not self.batches:
            raise ValueError("its batches disagree with its segments")

    @property
    def n_deleted(self) -> int:
        return self.tombstones.n_rows if self.tombstones else 0

    @property
    def n_rows(self) -> int:
        return sum(segment.n_rows for segment in self.segments) - self.n_deleted
