"""An index's eligible rows in groups that are worth searching together, as queries. A task lists a group's rows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distimvh.index.rows.eligible import ShardPart

GROUP_ROWS = 1 << 15


@dataclass(frozen=True)
class RowGroup(ABC):
    """Rows to search together as queries. A task calls the group to get the row numbers."""

    size: int  # About how many rows the group has.

    @abstractmethod
    def __call__(self) -> np.ndarray: ...


@dataclass(frozen=True)
class _ShardStretch(RowGroup):
    part: ShardPart
    start: int

    def __call__(self) -> np.ndarray:
        rows = self.part.rows()
        return rows[self.start : self.start + GROUP_ROWS]


def in_row_order(parts: Sequence[ShardPart], since: int) -> list[RowGroup]:
    """Cut the eligible rows into groups of consecutive rows. Shards that end before row `since` are left out."""
    return [
        _ShardStretch(min(GROUP_ROWS, part.n_live - start), part, start)
        for part in parts
        if part.shard.stop > since
        for start in range(0, part.n_live, GROUP_ROWS)
    ]
