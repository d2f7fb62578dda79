"""Reading back the Parquet parts that a job has written."""

import pyarrow as pa
from pyarrow import parquet

from distimvh.locations import Location


def read_part(file: Location, columns: list[str] | None = None) -> pa.Table:
    return parquet.ParquetFile(pa.BufferReader(file.read())).read(columns, use_threads=False)
