"""What the schema of a typed table says about its vectors, in a file or in memory."""

import json
import re

import pyarrow as pa

from distimvh.sources.base import Options
from distimvh.sources.dimension_doubts import about_vector_column
from distimvh.sources.dimensions import TableHeader
from distimvh.sources.formats.arrow_values import is_number, list_levels, plain_type
from distimvh.sources.tables.kinds import is_bytes, is_text
from distimvh.sources.tables.values import python_values

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__|\s*")


def _index_columns(schema: pa.Schema) -> list[str]:
    """Return the names of the columns in which pandas has stored a data frame's index."""
    try:
        listed = json.loads((schema.metadata or {})[b"pandas"])["index_columns"]
        return [name for name in listed if isinstance(name, str)]
    except (KeyError, TypeError, ValueError, RecursionError):
        return []


def header_of(schema: pa.Schema, options: Options, where: object) -> TableHeader:
    stored = _index_columns(schema)
    index = (column for column, name in enumerate(schema.names) if name in stored or _UNNAMED_INDEX.fullmatch(name))
    return TableHeader(str(where), schema.names, options, frozenset(index))


def numeric_columns(schema: pa.Schema) -> list[int]:
    return [column for column, kind in enumerate(schema.types) if is_number(plain_type(kind))]


def python_cells(cells: pa.Array) -> list[object]:
    """A few cells as Python values, if their type could hide a vector."""
    kind = plain_type(cells.type)
    return python_values(cells) if kind.num_fields or is_text(kind) or is_bytes(kind) else []


def doubt_about_lists(schema: pa.Schema, header: TableHeader, column: int, dim: int) -> str:
    """Why a table's one column of lists may not be its vectors. Empty if there is no doubt."""
    field = schema.field(column)
    if field.name == "code" and "row" in schema.names and list_levels(field.type)[1] == pa.uint8():
        return (
            "holds the codes that `distimvh export` wrote, not vectors; give the index's own source, or pass --packed "
            "(Index.from_codes) to take them as codes"
        )
    return about_vector_column(header, column, dim, [n for n in numeric_columns(schema) if n not in header.excluded])
