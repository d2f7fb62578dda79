"""A table of columns, from one Parquet or Arrow file or from a folder or glob of them."""

import json
from contextlib import suppress
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from distimvh.locations import Location
from distimvh.sources.folders import find_parts
from distimvh.sources.format_names import COLUMNAR, format_of
from distimvh.sources.formats import arrow
from distimvh.sources.formats.arrow import UNNAMED_INDEX
from distimvh.sources.tables.beside import SAMPLE_ROWS, IdRule
from distimvh.sources.tables.int96 import columns_in_nanoseconds
from distimvh.sources.tables.kinds import is_number
from distimvh.sources.tables.raw import ColumnarPiece, ExtendedPiece, RawPiece
from distimvh.sources.tables.raw_files import OpenedFile, TableFile, in_pieces, open_files

MAX_GROUP_ROWS = 1 << 22  # A row group decodes only from its start, so a longer one is copied into pieces.


def frame_index(schema: pa.Schema) -> str | dict[str, Any] | None:
    """A data frame's index of one level: its column, or pandas' description of a range that it has not stored."""
    with suppress(ValueError, KeyError, TypeError):
        (index,) = json.loads((schema.metadata or {})[b"pandas"])["index_columns"]
        if isinstance(index, dict) or index in schema.names:
            return index
    return UNNAMED_INDEX if UNNAMED_INDEX in schema.names else None


def _unstored_ids(index: dict[str, Any], key: str, n_rows: int) -> range | None:
    """A range that does more than count the rows. One of another length describes a frame that has been cut since."""
    name = index.get("name")
    with suppress(ValueError, KeyError, TypeError, OverflowError):
        ids = range(index["start"], index["stop"], index["step"])
        only_counts_rows = name is None and ids == range(n_rows)
        is_meant = str(name).casefold() == key.casefold() if key else not only_counts_rows
        if is_meant and len(ids) == n_rows and max(abs(ids.start), abs(ids.stop), abs(ids.step)) < 2**62:
            return ids
    return None


def _without_dimensions(file: TableFile, schema: pa.Schema, groups: np.ndarray) -> pa.Schema:
    """Less the columns that are a dimension each of the file's own vectors."""
    numeric = [field for field in schema if is_number(field.type) and field.name != file.key]
    if not file.vectors.files or len(numeric) < file.vectors.dim:
        return schema
    names = [field.name for field in numeric]
    top = arrow.table_batches(file.location, names, groups, 0, min(SAMPLE_ROWS, int(groups[-1])))
    dimensions = {names[number] for number in file.vectors.vector_columns(pa.Table.from_batches(top))}
    return pa.schema(field for field in schema if field.name not in dimensions)


def _pieces(file: TableFile, schema: pa.Schema, groups: np.ndarray, int96_unit: str = "us") -> list[RawPiece]:
    n_rows = int(groups[-1])
    if file.folder is None or np.diff(groups).max(initial=0) <= MAX_GROUP_ROWS:
        return [ColumnarPiece(schema, 0, n_rows, file.location, groups, file.watched, int96_unit)]
    batches = arrow.table_batches(file.location, schema.names, groups, 0, n_rows, mapped=True, int96_unit=int96_unit)
    blocks = (batch.slice(start, 1 << 16) for batch in batches for start in range(0, len(batch), 1 << 16))
    return in_pieces((pa.Table.from_batches([block]).cast(schema) for block in blocks), schema, file.folder)


def _open_columnar_file(file: TableFile) -> OpenedFile:
    """Every column but those of vectors and an unnamed index, unless the key asks for one."""
    with file.watched.reading():
        schema, groups = arrow.table_layout(file.location, file.key, file.vectors.key)
        return OpenedFile(_pieces(file, schema.remove_metadata(), groups))


def open_columnar_items(file: TableFile) -> OpenedFile:
    """Open the items in a Parquet or Arrow file. Without a column of ids, a data frame's index gives the ids."""
    with file.watched.reading():
        unit = "ns" if file.vectors.files and columns_in_nanoseconds(file.location, file.vectors.schema) else "us"
        schema, groups = arrow.table_layout(file.location, file.key or UNNAMED_INDEX, file.vectors.key, unit)
        has_ids = (file.key or "id").casefold() in map(str.casefold, schema.names) or file.key.isdecimal()
        index = None if has_ids or file.vectors.ids is IdRule.NONE else frame_index(schema)
        unwanted = {UNNAMED_INDEX} - {file.key, str(index)}
        schema = _without_dimensions(file, pa.schema(f for f in schema if f.name not in unwanted), groups)
        pieces = _pieces(file, schema, groups, unit)
    if isinstance(index, dict) and (ids := _unstored_ids(index, file.key, int(groups[-1]))) is not None:
        placed = zip(pieces, accumulate(map(len, pieces), initial=0), strict=False)
        return OpenedFile([ExtendedPiece.of(piece, {file.key or "id": ids[first:]}) for piece, first in placed])
    return OpenedFile(pieces, schema.names.index(index) if index in schema.names and not file.key else None)


def columnar_table(location: Location, key: str) -> pa.Table | None:
    """The whole table in a Parquet or Arrow file, or in a folder of them. None if the location holds anything else."""
    parts = find_parts(location)
    if not parts or format_of(parts[0]) not in COLUMNAR:
        return None
    raw, _ = open_files(_open_columnar_file, location, parts, key)
    table = raw.read()
    return table.drop_columns([name for name in raw.untyped if name != key])
