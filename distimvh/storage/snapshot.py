"""One version of an index, whose files are read as they are needed."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distimvh.encoding.model import Model
from distimvh.errors import ConflictError, DamagedError
from distimvh.locations import Location
from distimvh.sources.base import Options
from distimvh.storage import checked_json
from distimvh.storage.commits import manifest_file, read_newest
from distimvh.storage.files import load_checked
from distimvh.storage.ledger import Ledger
from distimvh.storage.manifest import Batch, Manifest, SegmentRef, SidecarRef
from distimvh.storage.models import load_stored_model, model_file, no_model
from distimvh.storage.row_set import RowSet
from distimvh.storage.segment import Segment, StoredShard
from distimvh.storage.tombstones import read_tombstones


@dataclass(frozen=True)
class Snapshot:
    """One version of the index at `root`: its manifest, and checked access to what the manifest refers to."""

    root: Location
    manifest: Manifest

    def __getstate__(self) -> dict[str, object]:
        return {"root": self.root, "manifest": self.manifest}  # A worker reads the rest for itself.

    @property
    def segment_ledger(self) -> Ledger[SegmentRef]:
        return Ledger(self.root, SegmentRef, self.manifest.segment_pages, self.manifest.latest_segments)

    @property
    def batches(self) -> Ledger[Batch]:
        """The builds and adds, in row order."""
        return Ledger(self.root, Batch, self.manifest.batch_pages, self.manifest.latest_batches)

    @property
    def sidecars(self) -> Ledger[SidecarRef]:
        """The references to what the kind stores outside the segments, in row order."""
        return Ledger(self.root, SidecarRef, self.manifest.sidecar_pages, self.manifest.latest_sidecars)

    @cached_property
    def has_ids(self) -> bool:
        """Whether the rows have ids. They may have other items without."""
        if self.manifest.schema is None:
            return False
        from distimvh.storage.items import parse_schema

        return "id" in parse_schema(self.manifest.schema).names

    @cached_property
    def reading_options(self) -> Options:
        """The options by which queries and new rows are read, so that they match the first source."""
        return self.batches.first().reading or Options()

    def all_batches(self) -> list[Batch]:
        """Return the builds and adds in row order, after checking that they cover every row."""
        batches = list(self.batches)
        if [0, *(batch.stop_row for batch in batches)] != [*(b.first_row for b in batches), self.manifest.next_row]:
            raise checked_json.damaged(manifest_file(self.root, self.manifest.version), "has impossible batches")
        return batches

    @cached_property
    def segments(self) -> list[SegmentRef]:
        """The segment references, in row order."""
        refs = list(self.segment_ledger)
        bounds = [row for ref in refs for row in (ref.first_row, ref.stop_row)] + [self.manifest.next_row]
        if bounds != sorted(bounds) or sum(ref.n_rows for ref in refs) != self.manifest.stored_rows:
            raise checked_json.damaged(manifest_file(self.root, self.manifest.version), "has impossible row ranges")
        return refs

    def folder(self, ref: SegmentRef) -> Location:
        return self.root / f"segments/{ref.name}"

    def segment(self, ref: SegmentRef) -> Segment:
        location = self.folder(ref) / "segment.json"
        segment = load_checked(location, ref.digest, lambda data: checked_json.parse(Segment, data.tobytes(), location))
        layout, settings = segment.layout, self.manifest.settings
        if (layout.n_bytes, layout.fine_bytes) != (settings.n_bytes, settings.fine_bytes):
            raise checked_json.damaged(location, "disagrees with the manifest")
        return segment

    def shards_of(self, ref: SegmentRef) -> list[StoredShard]:
        segment, folder = self.segment(ref), self.folder(ref)
        low, high = ref.skipped, ref.stop_row - ref.segment_row
        shards = [
            StoredShard(folder, number, segment.layout, shard, ref.segment_row)
            for number, shard in enumerate(segment.shards)
            if low <= shard.start and shard.stop <= high
        ]
        if sum(shard.record.n_rows for shard in shards) != ref.n_rows:
            raise checked_json.damaged(folder / "segment.json", "disagrees with the manifest")
        return shards

    @cached_property
    def shards(self) -> list[StoredShard]:
        """Every shard that the version refers to, in row order."""
        return [shard for ref in self.segments for shard in self.shards_of(ref)]

    @cached_property
    def starts(self) -> np.ndarray:
        return np.array([shard.start for shard in self.shards], np.int64)

    @cached_property
    def deleted(self) -> RowSet:
        return read_tombstones(self.root, self.manifest.tombstones)

    @cached_property
    def model(self) -> Model:
        settings = self.manifest.settings
        if settings.model is None:
            raise no_model(self.root)
        model = load_stored_model(self.root, settings.model)
        if model.n_bits != settings.n_bits:
            raise checked_json.damaged(model_file(self.root, settings.model), "disagrees with the manifest")
        return model

    def reading(self) -> AbstractContextManager[None]:
        """Within the block, report files that a vacuum removed as a conflict, and not as damage."""
        return _Reading(self)

    def check_not_vacuumed(self) -> None:
        if read_newest(self.root).oldest > self.manifest.version:
            raise ConflictError(
                f"{self.root}: version {self.manifest.version} has been vacuumed; call refresh(), or open it again"
            ) from None


class _Reading:
    """The block of `Snapshot.reading`. Every search enters two, and a generator would take several times as long."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, DamagedError):
            self._snapshot.check_not_vacuumed()
