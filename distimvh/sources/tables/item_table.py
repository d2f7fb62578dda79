"""Items as pieces that whoever needs them reads for itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from distimvh.ranges import pieces_touched


class ItemPiece(Protocol):
    """Consecutive rows of a table. It is pickled into tasks."""

    def __len__(self) -> int: ...

    def slice(self, start: int, stop: int) -> "ItemPiece": ...

    def read(self, columns: Sequence[str]) -> pa.Table:
        """Return these columns of the piece, in the types of its table's schema. A bad value is an `InputError`."""


@dataclass(frozen=True)
class HeldPiece:
    """Rows that are in this process's memory."""

    table: pa.Table

    def __len__(self) -> int:
        return len(self.table)

    def __reduce__(self) -> tuple[Any, ...]:
        """A slice would be pickled with all of its parent's buffers."""
        return HeldPiece, (self.table.take(np.arange(len(self.table))),)

    def slice(self, start: int, stop: int) -> "HeldPiece":
        return HeldPiece(self.table.slice(start, stop - start))

    def read(self, columns: Sequence[str]) -> pa.Table:
        return self.table.select(list(columns))


@dataclass(frozen=True)
class ItemTable:
    """Pieces one below another. `schema` begins with `id`, if the rows have ids."""

    schema: pa.Schema
    pieces: tuple[ItemPiece, ...]

    @classmethod
    def held(cls, table: pa.Table) -> "ItemTable":
        return cls(table.schema, (HeldPiece(table),))

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.cumsum([0, *map(len, self.pieces)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def slice(self, start: int, stop: int) -> "ItemTable":
        touched, pieces = pieces_touched(self._starts, start, stop), []
        for piece, first in zip(self.pieces[touched], self._starts[touched].tolist(), strict=False):
            pieces.append(piece.slice(max(start - first, 0), min(stop - first, len(piece))))
        return ItemTable(self.schema, tuple(pieces))

    def only(self, ranges: Sequence[tuple[int, int]]) -> "ItemTable":
        return ItemTable(self.schema, tuple(piece for span in ranges for piece in self.slice(*span).pieces))

    def read(self) -> pa.Table:
        tables = [piece.read(self.schema.names) for piece in self.pieces]
        table = pa.concat_tables(tables) if tables else self.schema.empty_table()
        return table.replace_schema_metadata(self.schema.metadata)

    def read_ids(self) -> pa.Array:
        ids = [chunk for piece in self.pieces for chunk in piece.read(["id"])["id"].chunks]
        return pa.chunked_array(ids, pa.large_string()).combine_chunks()
