"""One version of an index, read as it is needed."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distimvh.encoding.model import Model
from distimvh.errors import ConflictError, DamagedError
from distimvh.locations import Location
from distimvh.storage import checked_json
from distimvh.storage.commits import read_newest
from distimvh.storage.files import load_checked
from distimvh.storage.manifest import Manifest, SegmentRef
from distimvh.storage.models import load_stored_model, model_file, no_model
from distimvh.storage.segment import Segment, StoredShard
from distimvh.storage.tombstones import read_tombstones


@dataclass(frozen=True)
class Snapshot:
    root: Location
    manifest: Manifest

    def folder(self, segment: SegmentRef) -> Location:
        return self.root / f"segments/{segment.name}"

    def segment(self, ref: SegmentRef) -> Segment:
        location = self.folder(ref) / "segment.json"
        segment = load_checked(location, ref.digest, lambda data: checked_json.parse(Segment, data.tobytes(), location))
        fits = segment.n_rows == ref.n_rows and segment.shards[-1].stop <= ref.stop_row - ref.first_row
        if not fits or segment.layout.n_bytes != self.manifest.settings.n_bytes:
            raise checked_json.damaged(location, "disagrees with the manifest")
        return segment

    def shards_of(self, ref: SegmentRef) -> list[StoredShard]:
        segment, folder = self.segment(ref), self.folder(ref)
        return [StoredShard(folder, i, segment.layout, shard, ref.first_row) for i, shard in enumerate(segment.shards)]

    @cached_property
    def shards(self) -> list[StoredShard]:
        """In row order."""
        return [shard for ref in self.manifest.segments for shard in self.shards_of(ref)]

    @cached_property
    def starts(self) -> np.ndarray:
        return np.array([shard.start for shard in self.shards], np.int64)

    @property
    def deleted(self) -> np.ndarray:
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

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Tell files that a vacuum took from files that were lost."""
        try:
            yield
        except DamagedError:
            self.check_not_vacuumed()
            raise

    def check_not_vacuumed(self) -> None:
        if read_newest(self.root).oldest > self.manifest.version:
            raise ConflictError(
                f"{self.root}: version {self.manifest.version} has been vacuumed; call refresh(), or open it again"
            ) from None
