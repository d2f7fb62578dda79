"""Ranges of row numbers, as the pieces of a pass. The ranges do not follow the shards, so no sum depends on those."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distimvh.index.handle import Handle
from distimvh.index.rows.eligible import ShardPart
from distimvh.jobs.map_reduce import Piece, map_pieces
from distimvh.progress import phase
from distimvh.ranges import in_steps
from distimvh.runners import Runner

RANGE_VALUES = 1 << 24
_MOST_RANGE_ROWS = 1 << 18
_TASKS_PER_SLOT = 4


@dataclass(frozen=True)
class RowRange:
    """The row numbers from `start` to `stop`, and the parts of the shards that hold those rows."""

    start: int
    stop: int
    parts: Sequence[ShardPart]

    def rows(self) -> np.ndarray:
        """Return the range's eligible rows, ascending."""
        rows = np.concatenate([np.empty(0, np.int64), *(part.rows() for part in self.parts)])
        return rows[slice(*rows.searchsorted([self.start, self.stop]))]


def cut_into_ranges(handle: Handle, parts: Sequence[ShardPart]) -> list[RowRange]:
    """Cut an index's row numbers into one or more ranges whose vectors a task can hold."""
    size = min(_MOST_RANGE_ROWS, max(1, RANGE_VALUES // handle.kind.encoder().dim))
    starts, stops = [part.shard.start for part in parts], [part.shard.stop for part in parts]
    return [
        RowRange(start, stop, parts[bisect_right(stops, start) : bisect_left(starts, stop)])
        for start, stop in in_steps(0, handle.manifest.next_row, size) or [(0, 0)]
    ]


def results_in_order(handle: Handle, runner: Runner, name: str, pieces: Sequence[Piece]) -> Iterator[Any]:
    """Yield each piece's result in order. Only a few results for each slot are held at a time."""
    with phase(name, len(pieces), "parts") as advance:
        for start, stop in in_steps(0, len(pieces), _TASKS_PER_SLOT * runner.slots):
            yield from map_pieces(handle, runner, pieces[start:stop], advance)
