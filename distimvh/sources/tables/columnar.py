"""A table of columns, from one Parquet or Arrow file or from a folder or glob of them."""

import pyarrow as pa

from distimvh.locations import Location
from distimvh.sources.formats import arrow
from distimvh.sources.parts import find_parts
from distimvh.sources.tables.raw_files import columnar_files


def columnar_table(location: Location, key: str) -> pa.Table | None:
    """None if the location holds something else."""
    parts = find_parts(location)
    if not parts or parts[0].suffix not in arrow.SUFFIXES:
        return None
    return columnar_files(location, parts, key).read()
