"""The sink of a job that goes in stages. Its table is always written as parts, which then go where the user asked."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from distimvh.index.handle import Handle
from distimvh.jobs.map_reduce import claim_folder
from distimvh.jobs.parts import read_part
from distimvh.locations import PathLike, locate
from distimvh.locations.temporary import private_folder
from distimvh.results.folder import PartsFolder, is_folder
from distimvh.results.writers import table_writer, write_table_file


@dataclass(frozen=True)
class Sink:
    """Where a table of `n_parts` goes: to the folder or the file `output`, or with no output, to memory."""

    handle: Handle
    n_parts: int
    output: PathLike | None
    overwrite: bool

    @contextmanager
    def folder(self, record: dict[str, Any]) -> Iterator[PartsFolder]:
        """Yield the folder for the job's files: the output, or else a temporary one that every worker sees."""
        handle = self.handle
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

    def deliver(self, folder: PartsFolder) -> pa.Table | None:
        """Return the parts as one table if there is no output, and copy them if the output is a file."""
        tables = (read_part(folder.part(number)) for number in range(self.n_parts))
        if self.output is None:
            return pa.concat_tables(tables)
        if not is_folder(self.output):
            write_table_file(tables, locate(self.output), self.overwrite)
        return None
