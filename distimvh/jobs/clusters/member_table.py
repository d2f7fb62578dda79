"""The table of a clustering or a sample: the members, with their items."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from distimvh.errors import InputError
from distimvh.index.handle import Handle
from distimvh.index.rows.fetch import chosen_fields, fetch_items
from distimvh.jobs.clusters.members import NO_CLUSTER
from distimvh.jobs.map_reduce import Piece, write_parts
from distimvh.results.folder import PartsFolder
from distimvh.storage.snapshot import Snapshot

ReadMembers = Callable[[], np.ndarray]  # A task calls it for the members of one part.


@dataclass(frozen=True)
class MemberTable:
    """A line has a row, its id, the member's `results`, and the other item `fields`."""

    snapshot: Snapshot
    results: Sequence[str]
    fields: list[pa.Field]

    @classmethod
    def named(cls, snapshot: Snapshot, results: Sequence[str], columns: str | Sequence[str] | None) -> "MemberTable":
        """Look up the item `columns` that the user chose."""
        fields = chosen_fields(snapshot, columns) if snapshot.manifest.schema or columns else []
        for field in fields:
            if field.name in ("row", *results):
                raise InputError(f"the result has a column {field.name!r} of its own; leave it out of --columns")
        return cls(snapshot, results, fields)

    @property
    def record(self) -> dict[str, list[str]]:
        """The columns as a job's record holds them."""
        return {"columns": [field.name for field in self.fields]}

    def write(self, handle: Handle, folder: PartsFolder, members: Sequence[ReadMembers]) -> None:
        """Write the missing parts in tasks. Part i holds what `members[i]` returns."""
        write_parts(handle, handle.runner, folder, [Piece(partial(self._tables, read)) for read in members], "parts")

    def _tables(self, read: ReadMembers) -> Iterator[pa.Table]:
        members = read()
        rows, is_alone = members["row"].copy(), members["cluster"] == NO_CLUSTER
        table = {"row": rows, "id": pa.nulls(len(rows), pa.large_string())}
        table |= {name: pa.array(members[name], mask=is_alone) for name in self.results}
        if self.fields:
            items = fetch_items(self.snapshot, rows, self.fields)
            table |= {name: items[name] for name in items.column_names}
        yield pa.table(table)
