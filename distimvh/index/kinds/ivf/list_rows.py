"""What the inverted lists tell without a scan: which eligible rows they hold, and which of those are exact copies."""

from collections.abc import Iterator

import numpy as np

from distimvh.index.kinds.ivf.inverted_file import InvertedFile
from distimvh.index.kinds.ivf.lists import ListCache
from distimvh.index.rows.columns import fetch_column
from distimvh.kernels.ivf.products import TILE


def _eligible_slots(ivf: InvertedFile, wanted: np.ndarray) -> Iterator[tuple[ListCache, np.ndarray]]:
    """Each cached range of lists that has some of the `wanted`, with the slots of their eligible rows."""
    store, quantiser, excluded = ivf.store, ivf.quantiser, ivf.exclusion.bitmap()
    for cache in store.caches(quantiser, wanted, 0, store.n_lists):
        slots = cache.entries.slots(wanted[cache.start : cache.stop])
        rows = cache.tiles.rows[slots]
        yield cache, slots[excluded[rows >> 3] << (rows & 7) & 0x80 == 0] if len(excluded) else slots


def rows_of_lists(ivf: InvertedFile, wanted: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """The number of each `wanted` list that has eligible rows, and those rows, ascending."""
    for cache, slots in _eligible_slots(ivf, wanted):
        cuts = slots.searchsorted(TILE * cache.tiles.starts)
        for number in np.flatnonzero(np.diff(cuts)).tolist():
            yield cache.start + number, cache.tiles.rows[slots[cuts[number] : cuts[number + 1]]]


def copies_of(ivf: InvertedFile, rows: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those of `rows` that are stored exactly as an earlier eligible row is, and for each the earliest such row.

    `wanted` is a mask of the lists that hold the `rows`.

    Identical vectors share a list, a residual's norm and factor, and a digest. The digest's 32 bits alone would pair
    different rows, about a hundred times in a million.
    """
    snapshot = ivf.exclusion.snapshot
    copies, originals = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for cache, slots in _eligible_slots(ivf, wanted):
        tiles = cache.tiles
        keys = np.column_stack([tiles.norms[slots], tiles.factors[slots]]).view(np.int64)[:, 0]
        ordered = np.sort(keys)
        is_repeated = np.isin(keys, ordered[1:][ordered[1:] == ordered[:-1]])
        if not is_repeated.any():
            continue
        slots, keys = slots[is_repeated], keys[is_repeated]
        alike, lists = tiles.rows[slots], tiles.starts.searchsorted(slots // TILE, "right")
        marks = np.stack([keys, fetch_column(snapshot, alike, "digests"), lists])
        order = np.lexsort(marks)  # Stable, and a list's rows ascend.
        alike, is_first = alike[order], np.diff(marks[:, order], prepend=-1).any(axis=0)
        is_asked = ~is_first & np.isin(alike, rows)
        copies.append(alike[is_asked])
        originals.append(alike[is_first][np.cumsum(is_first) - 1][is_asked])
    return np.concatenate(copies), np.concatenate(originals)
