"""Writing members as parts with their items, and sending the parts to a folder, a file or memory."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from distimvh.errors import InputError
from distimvh.index.handle import Handle
from distimvh.index.rows.fetch import chosen_fields, fetch_items
from distimvh.jobs.clusters.members import NO_CLUSTER
from distimvh.jobs.map_reduce import Piece, claim_folder, map_pieces
from distimvh.jobs.parts import read_part
from distimvh.locations import Location, PathLike, locate
from distimvh.locations.temporary import private_folder
from distimvh.progress import phase
from distimvh.results.folder import PartsFolder, is_folder
from distimvh.results.writers import table_writer, write_table_file
from distimvh.storage.snapshot import Snapshot


@dataclass(frozen=True)
class Sink:
    """Where a job's table of `n_parts` goes. A line has a row, its id, the member's `results`, and the `columns`."""

    handle: Handle
    n_parts: int
    results: Sequence[str]
    columns: str | Sequence[str] | None
    output: PathLike | None
    overwrite: bool

    def fields(self) -> list[pa.Field]:
        """Return the fields of the id and the chosen columns; none for an index without items."""
        snapshot = self.handle.snapshot
        fields = chosen_fields(snapshot, self.columns) if snapshot.manifest.schema or self.columns else []
        for field in fields:
            if field.name in ("row", *self.results):
                raise InputError(f"the result has a column {field.name!r} of its own; leave it out of --columns")
        return fields

    @contextmanager
    def folder(self, record: dict[str, Any]) -> Iterator[PartsFolder]:
        """Yield the folder for the job's files: the output, or else a temporary one that every worker sees."""
        handle, record = self.handle, record | {"columns": [field.name for field in self.fields()]}
        handle.check_workers()
        if self.output is not None and is_folder(self.output):
            folder = claim_folder(handle, record, self.output, self.overwrite)
            handle.runner.check_reach([folder.marker])
            folder.make_work_private()
            with handle.snapshot.reading():
                yield folder
            folder.finish()
            return
        if self.output is not None:
            table_writer(locate(self.output))  # Refuses an unknown extension before the work.
        parent = None if handle.runner.shares_memory else handle.root / "staging"
        with private_folder(parent) as location, handle.snapshot.reading():
            yield PartsFolder.claim(location, {}, overwrite=False)

    def write_parts(self, folder: PartsFolder, members: Sequence[Callable[[], np.ndarray]]) -> None:
        """Write the missing parts in tasks. Part i holds what `members[i]` returns."""
        write = partial(_write_part, self.handle.snapshot, self.fields(), self.results)
        pieces = [Piece(partial(write, members[n], folder.part(n))) for n in folder.missing(self.n_parts)]
        with phase("write", len(pieces), "parts") as advance:
            map_pieces(self.handle, self.handle.runner, pieces, advance)

    def deliver(self, folder: PartsFolder) -> pa.Table | None:
        """Return the parts as one table if there is no output, and copy them if the output is a file."""
        tables = (read_part(folder.part(number)) for number in range(self.n_parts))
        if self.output is None:
            return pa.concat_tables(tables)
        if not is_folder(self.output):
            write_table_file(tables, locate(self.output), self.overwrite)
        return None


def _write_part(
    snapshot: Snapshot, fields: list[pa.Field], results: Sequence[str], read: Callable[[], np.ndarray], file: Location
) -> None:
    members = read()
    rows, is_alone = members["row"].copy(), members["cluster"] == NO_CLUSTER
    items = fetch_items(snapshot, rows, fields) if fields else pa.table({"id": pa.nulls(len(rows), pa.large_string())})
    table = {"row": rows, "id": items["id"]} | {name: pa.array(members[name], mask=is_alone) for name in results}
    table |= {field.name: items[field.name] for field in fields[1:]}
    write_table_file([pa.table(table)], file, overwrite=True)
