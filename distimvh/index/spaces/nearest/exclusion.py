"""The rows that a scan of cells must pass over, as a bit for each row number. Cells hold rows from every shard."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distimvh.cache import CACHE
from distimvh.index.rows.eligible import ShardPart
from distimvh.index.spaces.scanner import share_out
from distimvh.kernels.jit import frozen
from distimvh.kernels.nearest.scan import NONE_EXCLUDED
from distimvh.runners import Runner
from distimvh.storage.row_set import SPAN_ROWS
from distimvh.storage.snapshot import Snapshot


@dataclass(frozen=True)
class Exclusion:
    """A worker reads the deleted rows for itself. What a filter leaves out is found once, and travels."""

    snapshot: Snapshot
    n_eligible: int
    filtered: np.ndarray | None = None

    def bitmap(self) -> np.ndarray:
        manifest = self.snapshot.manifest
        if self.filtered is not None:
            return frozen(self.filtered, np.uint8)
        if not manifest.tombstones:
            return NONE_EXCLUDED
        version = manifest.tombstones, manifest.next_row
        return CACHE.get(("deleted", self.snapshot.root.url), self._deleted, version=version)

    def _deleted(self) -> np.ndarray:
        spans = np.zeros((-(-self.snapshot.manifest.next_row // SPAN_ROWS), SPAN_ROWS // 8), np.uint8)
        for span, bits in self.snapshot.deleted.bitmaps.items():
            spans[span] = bits
        return frozen(spans.reshape(-1), np.uint8)


def _eligible_bits(parts: Sequence[ShardPart]) -> list[np.ndarray]:
    """For each shard, the bytes of the bitmap of eligible rows that its range touches."""
    found = []
    for part in parts:
        mask = np.zeros(part.shard.stop - part.shard.start // 8 * 8, bool)
        mask[part.rows() - part.shard.start // 8 * 8] = True
        found.append(np.packbits(mask))
    return found


def exclusion_of(snapshot: Snapshot, parts: Sequence[ShardPart], runner: Runner) -> Exclusion:
    if not (parts and parts[0].where):
        return Exclusion(snapshot, snapshot.manifest.n_rows)
    eligible = np.zeros(-(-snapshot.manifest.next_row // 8), np.uint8)
    found = runner.run(_eligible_bits, [(group,) for group in share_out(parts, runner.slots)], sticky=True)
    for part, bits in zip(parts, (bits for group in found for bits in group), strict=True):
        eligible[part.shard.start // 8 :][: len(bits)] |= bits
    return Exclusion(snapshot, int(np.bitwise_count(eligible).sum()), ~eligible)
