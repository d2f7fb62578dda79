"""Pairs of stored rows that are near each other and have equal keys, for `duplicates --same`."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from distimvh.index.kinds.pairs import DistancePairs, Proposals, joined
from distimvh.index.kinds.row_groups import RowGroup
from distimvh.index.rows.pair_keys import KeyColumns, are_equal, as_asked, by_value
from distimvh.storage.snapshot import Snapshot


@dataclass(frozen=True)
class SamePairs(DistancePairs):
    """The pairs of `finder` whose rows are equal in all of `columns`. A null equals nothing.

    The finder keeps only a row's few earliest candidates, and copies with other keys may fill those places. Such a row
    stays `incomplete`, so the rule searches for it again, and that search sees only the kept rows with the row's key.
    It costs a pass over the columns for each distinct key that it is asked for.
    """

    finder: DistancePairs
    snapshot: Snapshot
    columns: KeyColumns

    def of_group(self, group: RowGroup) -> Proposals:
        pairs, incomplete = self.finder.of_group(group)
        own = self.columns.of_rows(self.snapshot, incomplete)
        return Proposals(self._equal(pairs), incomplete[are_equal(own, as_asked(own)).all(axis=1)])

    def decoded(self, rows: np.ndarray) -> np.ndarray:
        return self.finder.decoded(rows)

    def kept_pairs(self, rows: np.ndarray, vectors: np.ndarray, not_kept: np.ndarray) -> Proposals:
        """Search among all the kept rows at once, and key by key only for the rows that find too many there."""
        pairs, crowded = self.finder.kept_pairs(rows, vectors, not_kept)
        found = [Proposals(self._equal(pairs[~np.isin(pairs["row"], crowded)]))]
        crowded_vectors = vectors[rows.searchsorted(crowded)]
        for places, left_out in self._by_key(crowded, not_kept):
            found.append(self.finder.kept_pairs(crowded[places], crowded_vectors[places], left_out))
        pairs = joined([each.pairs for each in found])
        incomplete = np.sort(np.concatenate([each.incomplete for each in found]))
        return Proposals(pairs[np.lexsort((pairs["other"], pairs["row"]))], incomplete)

    def kept_lists(
        self, rows: np.ndarray, vectors: np.ndarray, not_kept: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for places, left_out in self._by_key(rows, not_kept):
            for numbers, kept in self.finder.kept_lists(rows[places], vectors[places], left_out):
                yield places[numbers], kept

    def _equal(self, pairs: np.ndarray) -> np.ndarray:
        own, others = (self.columns.of_rows(self.snapshot, pairs[side]) for side in ("row", "other"))
        return pairs[are_equal(own, others).all(axis=1)]

    def _by_key(self, rows: np.ndarray, not_kept: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the places of the rows of each key, and `not_kept` with the rows of all other keys added."""
        keys = as_asked(self.columns.of_rows(self.snapshot, rows))
        for places in by_value(keys):
            has_key = np.zeros(8 * len(not_kept), bool)
            for shard in self.snapshot.shards:
                tests = zip(self.columns.groupings, keys[places[0]], strict=True)
                has_key[shard.rows()] = np.all([are_equal(grouping.of(shard), key) for grouping, key in tests], axis=0)
            yield places, not_kept | ~np.packbits(has_key)
