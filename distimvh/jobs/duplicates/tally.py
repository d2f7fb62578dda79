"""Counting each kept row's duplicates, in tasks that each take a stretch of row numbers."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from distimvh.index.handle import Handle
from distimvh.jobs.map_reduce import Piece, map_pieces
from distimvh.jobs.parts import read_part
from distimvh.ranges import in_steps
from distimvh.results.folder import PartsFolder
from distimvh.storage.row_set import SPAN_ROWS, RowSet

_LARGEST_GROUPS = 5
_COUNTED_ROWS = 1 << 24


class Tally(NamedTuple):
    """The `kept` rows that have duplicates, and (kept row, number of duplicates) for those with the most."""

    kept: RowSet
    largest: list[tuple[int, int]]

    @classmethod
    def joined(cls, tallies: Sequence["Tally"]) -> "Tally":
        """Join the tallies of distinct rows. Among equal groups, the earlier row comes first."""
        groups = sorted((group for each in tallies for group in each.largest), key=lambda group: (-group[1], group[0]))
        return cls(RowSet.union(each.kept for each in tallies), groups[:_LARGEST_GROUPS])


def tally(handle: Handle, folder: PartsFolder, edges: np.ndarray) -> Tally:
    """Tally a folder's finished parts, whose rows lie between the `edges`."""
    pieces = [
        Piece(partial(_count, folder, range(len(edges) - 1), start, stop))
        for start, stop in in_steps(0, int(edges[-1]), _COUNTED_ROWS)
    ]
    return Tally.joined(map_pieces(handle, handle.runner, pieces, lambda size: None))


def _count(folder: PartsFolder, parts: range, start: int, stop: int) -> Tally:
    """Tally the kept rows from `start` to `stop`, whose duplicates lie in these `parts`."""
    counts, tallies = np.zeros(stop - start, np.int64), []
    for number in parts:
        kept = read_part(folder.part(number), ["kept_row"])["kept_row"].to_numpy()
        np.add.at(counts, kept[(start <= kept) & (kept < stop)] - start, 1)
    for low, high in in_steps(0, len(counts), SPAN_ROWS):
        places = low + np.flatnonzero(counts[low:high])
        most = places[np.argsort(-counts[places], kind="stable")[:_LARGEST_GROUPS]]
        largest = list(zip((start + most).tolist(), counts[most].tolist(), strict=True))
        tallies.append(Tally(RowSet.of(start + places), largest))
    return Tally.joined(tallies)
