"""Parquet and Arrow files."""

import pyarrow as pa

from distimvh.locations import Location
from distimvh.sources.npy import parsing


def read_columns(location: Location) -> pa.Table | None:
    from pyarrow import parquet

    if location.suffix != ".parquet":
        return None
    with location.open() as file, parsing(location, "a Parquet file"):
        return parquet.read_table(file)
