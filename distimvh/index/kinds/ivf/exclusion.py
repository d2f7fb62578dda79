"""The rows that a scan of lists must pass over, as a bit for each row number. Cells hold rows from every shard."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distimvh.cache import CACHE
from distimvh.index.rounds import share_out
from distimvh.index.rows.eligible import ShardPart
from distimvh.kernels.ivf.scan import NONE_EXCLUDED
from distimvh.kernels.jit import frozen
from distimvh.runners import Runner
from distimvh.storage.row_set import SPAN_ROWS
from distimvh.storage.snapshot import Snapshot

_SPARSE_BELOW = 8  # Live rows a list. Deletes that leave fewer count as a filter, so that queries skip the dead lists.


@dataclass(frozen=True)
class Exclusion:
    """A worker reads the deleted rows for itself. What a filter leaves out is found once, and travels."""

    snapshot: Snapshot
    n_eligible: int
    filtered: np.ndarray | None = None
    lists: np.ndarray | None = None  # A mask of the lists with an eligible row, if that has been found.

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


def _eligible_bits(parts: Sequence[ShardPart], n_lists: int) -> tuple[list[np.ndarray], np.ndarray]:
    """For each shard, the bytes of the bitmap of eligible rows that its range touches; and the mask of their lists."""
    found, lists = [], np.zeros(n_lists, bool)
    for part in parts:
        mask, positions = np.zeros(part.shard.stop - part.shard.start // 8 * 8, bool), part.positions()
        mask[part.rows() - part.shard.start // 8 * 8] = True
        found.append(np.packbits(mask))
        if len(positions):
            lists[part.shard.column("cells")[positions]] = True
    return found, lists


def _marked(snapshot: Snapshot, parts: Sequence[ShardPart], runner: Runner, n_lists: int) -> Exclusion:
    eligible = np.zeros(-(-snapshot.manifest.next_row // 8), np.uint8)
    found = runner.run(_eligible_bits, [(group, n_lists) for group in share_out(parts, runner.slots)], sticky=True)
    for part, bits in zip(parts, (bits for group, _ in found for bits in group), strict=True):
        eligible[part.shard.start // 8 :][: len(bits)] |= bits
    lists = np.any([lists for _, lists in found], axis=0)
    return Exclusion(snapshot, int(np.bitwise_count(eligible).sum()), ~eligible, lists)


def exclusion_of(snapshot: Snapshot, parts: Sequence[ShardPart], runner: Runner, n_lists: int) -> Exclusion:
    """What the deletes and the parts' filter leave out."""
    manifest = snapshot.manifest
    if parts and parts[0].where:
        return _marked(snapshot, parts, runner, n_lists)
    if parts and manifest.n_rows < min(_SPARSE_BELOW * n_lists, manifest.next_row):
        key = "sparse rows", snapshot.root.url
        return CACHE.get(key, lambda: _marked(snapshot, parts, runner, n_lists), version=manifest.commit)
    return Exclusion(snapshot, manifest.n_rows)
