"""The pairs within a small Hamming radius, for many rows at once.

Codes are cut into radius + 1 blocks of bits, so two codes within the radius agree on a whole block. Each task takes one
block and a share of its values, and compares the codes that agree there. With `same`, a row's keys extend its
code and belong to every block, so only rows with equal keys meet.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from distimvh.index.kinds.pairs import PairSource, Proposals, make_pairs
from distimvh.index.rows.columns import fetch_column
from distimvh.index.rows.eligible import ShardPart
from distimvh.kernels.hamming.self_join import block_hashes, block_masks, pairs_sharing_block
from distimvh.kernels.hamming.tiles import query_words
from distimvh.kernels.jit import frozen
from distimvh.storage.snapshot import Snapshot

if TYPE_CHECKING:
    from distimvh.index.rows.pair_keys import KeyColumns

_TASK_BYTES = 96 << 20
_BYTES_BESIDE_CODE = 40
_LOOKED_UP_BELOW = 0.02  # A smaller share of new rows is looked up in the shards' tables instead.


def is_worth_sorting(snapshot: Snapshot, n_bits: int, radius: int, since: int) -> bool:
    """Whether sorting by blocks beats a lookup per row: the blocks must be long, and enough rows must be new."""
    next_row = snapshot.manifest.next_row
    return 1 << n_bits // (radius + 1) >= 8 * (radius + 1) and next_row - since >= _LOOKED_UP_BELOW * next_row


@dataclass(frozen=True)
class _BlockShare:
    """One task's source of pairs: the codes whose bits in `block` hash to `share`, out of `n_shares`."""

    snapshot: Snapshot
    parts: Sequence[ShardPart]
    masks: np.ndarray
    since: int
    same: "KeyColumns"
    block: int
    share: int
    n_shares: int

    def __call__(self) -> Proposals:
        row_pieces, word_pieces = zip(*(self._own(part.rows()) for part in self.parts), strict=True)
        rows, words = np.concatenate(row_pieces), np.concatenate(word_pieces)
        first_new = int(rows.searchsorted(self.since))
        places, others, distances = pairs_sharing_block(words, self.masks, self.block, first_new).T
        return Proposals(make_pairs(rows[places], rows[others], distances))

    def _own(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        words = query_words(fetch_column(self.snapshot, rows, "codes"))
        if self.same:
            words = np.hstack([words, self.same.words_of(self.snapshot, rows)])
        own = np.flatnonzero(block_hashes(words, self.masks[self.block]) % np.uint64(self.n_shares) == self.share)
        return rows[own], words.take(own, axis=0)


def by_block(
    snapshot: Snapshot, parts: Sequence[ShardPart], n_bits: int, radius: int, since: int, same: "KeyColumns"
) -> list[PairSource]:
    masks, n_rows = block_masks(n_bits, radius), sum(part.n_live for part in parts)
    masks = frozen(np.hstack([masks, np.full((len(masks), 2 * len(same)), ~np.uint64(0))]), np.uint64)
    n_shares = -(-n_rows * (masks[0].nbytes + _BYTES_BESIDE_CODE) // _TASK_BYTES)
    return [
        _BlockShare(snapshot, parts, masks, since, same, block, share, n_shares)
        for block in range(radius + 1)
        for share in range(n_shares)
    ]
