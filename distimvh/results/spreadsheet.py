"""CSV in which no text runs as a formula when a spreadsheet opens it."""

import csv as stdlib_csv
import io
import json
import re
from collections.abc import Iterable
from typing import IO

import pyarrow as pa
from pyarrow import csv

from distimvh.progress import log
from distimvh.sources.tables.kinds import is_uuid
from distimvh.sources.tables.values import python_values

_FORMULA = r"^(\s*[=+\-@＝＋－＠]|[\t\r\n])"


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = column.type
    if is_uuid(kind):
        from distimvh.sources.tables.casts import uuid_text

        return pa.chunked_array(map(uuid_text, column.chunks), pa.large_string())
    if pa.types.is_nested(kind) or "binary" in str(kind) or isinstance(kind, pa.BaseExtensionType):
        values = (value if value is None else json.dumps(value, default=str) for value in python_values(column))
        return pa.chunked_array([pa.array(values, pa.large_string())])
    return column


def _escaped(column: pa.ChunkedArray) -> tuple[pa.ChunkedArray, int]:
    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return column, 0
    from pyarrow import compute  # Slow to import, and numbers have no need of it.

    count = compute.sum(compute.match_substring_regex(column, _FORMULA)).as_py() or 0
    return compute.replace_substring_regex(column, _FORMULA, r"'\1") if count else column, count


def write_csv_tables(tables: Iterable[pa.Table], out: IO[bytes]) -> None:
    warned = False
    for number, table in enumerate(tables):
        names = [re.sub(_FORMULA, r"'\1", name, flags=re.ASCII) for name in table.column_names]
        if number == 0:
            header = io.StringIO()
            stdlib_csv.writer(header, lineterminator="\n").writerow(names)
            out.write(header.getvalue().encode())
        columns, counts = zip(*(_escaped(_as_text(column)) for column in table.columns), strict=True)
        if (names != table.column_names or any(counts)) and not warned:
            warned = True
            log.warning(
                "some text starts like a spreadsheet formula, so the CSV has an apostrophe before it; JSON Lines and "
                "Parquet keep text byte for byte"
            )
        csv.write_csv(pa.table(list(columns), names=table.column_names), out, csv.WriteOptions(include_header=False))
