"""Tables as the slices of a shuffle."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from distimvh.jobs.shuffle import read_slice
from distimvh.locations import Location


def as_slice(table: pa.Table) -> list[np.ndarray]:
    """Return a table as a slice for `write_slices`."""
    with pa.ipc.new_stream(out := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    return [np.frombuffer(out.getvalue(), np.uint8)]


def as_slices(table: pa.Table, parts: Iterable[np.ndarray]) -> list[list[np.ndarray]]:
    """Return a slice for each of `parts`, which name lines of `table`. A part without lines takes no bytes."""
    return [as_slice(table.take(lines)) if len(lines) else [] for lines in parts]


def read_tables(files: Iterable[Location], number: int) -> list[pa.Table]:
    """Return the tables in slice `number` of all `files`."""
    return [pa.ipc.open_stream(raw).read_all() for file in files if (raw := read_slice(file, number))]
