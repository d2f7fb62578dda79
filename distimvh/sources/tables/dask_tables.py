"""Dask data frames as tables of items. Each partition becomes an Arrow table where Dask computes it."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.ranges import in_steps
from distimvh.sources.memory import is_dask_frame
from distimvh.sources.tables.in_memory import table_in_memory, without_index
from distimvh.sources.tables.raw import MemoryPiece, RawPiece, RawTable
from distimvh.sources.tables.raw_files import PIECE_BYTES, Readers, in_pieces

_SHUFFLE = re.compile("shuffle|hash-join")  # In the names of Dask's tasks.
_MOST_REPETITION = 1.5


def _repeated_tasks(partitions: Sequence[Any]) -> list[Any]:
    """Return the tasks behind one partition if computing each partition alone would repeat much work, or else none."""
    from dask.optimization import cull

    graph = dict(partitions[-1].__dask_graph__())
    own, every = (cull(graph, [each.key for each in some])[0] for some in (partitions[-1:], partitions))
    return list(own) if len(own) * len(partitions) > _MOST_REPETITION * len(every) else []


@dataclass(frozen=True)
class Partitions:
    """The partitions of a table, each a Dask `Delayed` that gives a pandas data frame or series."""

    delayed: Sequence[Any]
    frame: Any = None  # A cluster keeps persisted partitions while this lives.

    @classmethod
    def of(cls, frame: Any, *, paired_as: str = "") -> "Partitions":
        """Return the partitions of a Dask data frame, series or index. It is persisted if they share their work.

        A table that pairs up with vectors by position gives its name as `paired_as`, and must not need a shuffle.
        """
        frame = frame if hasattr(frame, "index") else frame.to_series()
        partitions = frame.to_delayed()
        if not (repeated := _repeated_tasks(partitions)):
            return cls(partitions, frame)
        if paired_as and any(_SHUFFLE.search(str(key)) for key in repeated):
            raise InputError(
                f"{paired_as}: this Dask data frame comes from a shuffle or a join, so its rows may come in another "
                "order than the vectors; call persist() on the whole frame, and take both from the result"
            )
        frame = frame.persist()
        return cls(frame.to_delayed(), frame)

    def without_index(self) -> "Partitions":
        """Return the same table with an index that gives no ids."""
        import dask

        return Partitions(list(map(dask.delayed(without_index), self.delayed)), self.frame)


def partitions_in(data: Any, paired_as: str) -> Partitions | None:
    """Return the partitions of a Dask data frame or series, or None for any other table."""
    if isinstance(data, Partitions):
        return data
    return Partitions.of(data, paired_as=paired_as) if is_dask_frame(data) else None


def as_table(partition: Any, name: str) -> pa.Table:
    """Return a partition as a table. An index of numbers without a name may count anew in each, so it gives no ids."""
    if partition.index.name is None and partition.index.inferred_type != "string":
        partition = partition.reset_index(drop=True)
    return table_in_memory(partition, name).replace_schema_metadata()


def _pieces(partition: Any, name: str, folder: Location | None) -> list[RawPiece]:
    table = as_table(partition, name)
    if folder is None or not len(table):
        return [MemoryPiece.of(table)]
    n_rows = max(1, len(table) * PIECE_BYTES // max(table.nbytes, 1))
    blocks = (table.slice(start, stop - start) for start, stop in in_steps(0, len(table), n_rows))
    return in_pieces(blocks, table.schema, folder)


def open_partitions(partitions: Partitions, name: str, readers: Readers) -> RawTable:
    """Compute each partition once. For a write, tasks keep the rows in temporary files; otherwise they come here."""
    import dask

    if staging := readers.begin(sys.maxsize, []):  # The size is unknown until the table has been computed.
        found = readers.run(_pieces, [(own, name, staging / str(n)) for n, own in enumerate(partitions.delayed)])
    else:
        found = list(dask.compute(*(dask.delayed(_pieces)(own, name, None) for own in partitions.delayed)))
    return RawTable.join(name, [piece for own in found for piece in own])
