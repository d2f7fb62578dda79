"""The rows of a JSON or JSON Lines file, as Arrow tables.

pyarrow parses a block of rows at once. A block that it refuses is gone through row by row, to name the line that is
wrong, or to keep a column of mixed types as text.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute
from pyarrow import json as arrow_json

from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.sources.formats import json_blocks

_MAX_DEPTH = 32
_STRING = re.compile(rb'("(?:[^"\\]++|\\.)*+"?)(\s*+:)?', re.DOTALL)
_NOT_STRUCTURE = bytes(set(range(256)) - set(b"[]{}u"))  # Outside strings, only null and true have a u.


def _too_sparse(n_rows: int, n_keys: int, n_bytes: int) -> bool:
    """Whether a cell for every key in every row would take far more memory than the text."""
    return n_rows * n_keys > max(1 << 20, 4 * n_bytes)


def _suits_arrow(lines: bytes) -> bool:
    """Whether pyarrow can be trusted with this text. Deep nesting, or a null in place of a row, may crash it."""
    pieces = _STRING.split(lines)
    keys = {string for string, colon in zip(pieces[1::3], pieces[2::3], strict=True) if colon}
    structure = b"".join(pieces[::3]).translate(None, _NOT_STRUCTURE)
    marks = np.frombuffer(structure, np.uint8)
    depth = np.cumsum(np.isin(marks, list(b"[{")).astype(np.int8) - np.isin(marks, list(b"]}")), dtype=np.int32)
    if depth.max(initial=0) > _MAX_DEPTH or (marks[depth <= 0] != ord("}")).any():
        return False
    return not _too_sparse(structure.count(b"{"), len(keys), len(lines))


def _read(lines: bytes, fields: list[pa.Field]) -> pa.Table:
    """The types of all but `fields` are inferred."""
    table = arrow_json.read_json(
        pa.BufferReader(lines),
        arrow_json.ReadOptions(use_threads=False, block_size=len(lines) + 1),
        arrow_json.ParseOptions(explicit_schema=pa.schema(fields)),
    )
    table.validate(full=True)
    return table


def _without_times(kind: pa.DataType) -> pa.DataType:
    """pyarrow takes text that looks like a date for a time, which changes its spelling and drops its zone."""
    if pa.types.is_list(kind):
        return pa.list_(_without_times(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_without_times(field.type)) for field in kind])
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _may_be_rounded(column: pa.ChunkedArray) -> bool:
    """pyarrow takes whole numbers from 2**63 on for floats."""
    return pa.types.is_floating(column.type) and (compute.max(compute.abs(column)).as_py() or 0) >= 2**63


def _with_arrow(lines: bytes) -> pa.Table | None:
    """None if pyarrow cannot parse the lines."""
    if not _suits_arrow(lines):
        return None
    try:
        table = _read(lines, [])
        exact = []
        for field, column in zip(table.schema, table.columns, strict=True):
            kind = pa.uint64() if _may_be_rounded(column) else _without_times(field.type)
            if kind != field.type:
                exact.append(field.with_type(kind))
        return _read(lines, exact).select(table.column_names) if exact else table
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, UnicodeDecodeError):
        return None


def _records(lines: bytes, line: int, location: Location) -> list[dict[str, Any]]:
    """The rows of text that begins at `line`, or an error that names the first line that is wrong."""
    try:
        content = lines.decode()
    except UnicodeDecodeError as error:
        line += lines.count(b"\n", 0, error.start)
        raise InputError(f"{location}: line {line:,} is not UTF-8 text; save the file as UTF-8") from None
    records, position = [], 0
    while (start := json_blocks.skip_space(content, position)) < len(content):
        try:
            record, position = json_blocks.value_at(content, start)
        except json.JSONDecodeError as error:
            raise json_blocks.not_json(location, line, error) from None
        if not isinstance(record, dict):
            line += content.count("\n", 0, start)
            raise InputError(f"{location}: line {line:,} is not a JSON object, unlike the first; correct or remove it")
        records.append(record)
    return records


def _as_text(value: Any) -> str | None:
    if value is None:
        return None
    return _valid_unicode(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _valid_unicode(content: str) -> str:
    """JSON can spell half of a surrogate pair, which UTF-8 cannot."""
    return content.encode(errors="backslashreplace").decode()


def _holds_floats(values: list[Any]) -> bool:
    kinds = set(map(type, values))
    return float in kinds and kinds <= {float, int, type(None)}


def _column(values: list[Any]) -> pa.Array | pa.ChunkedArray:
    """Values of one type as that type. A mixture, or whole numbers beyond 64 bits, as JSON text."""
    with suppress(pa.ArrowInvalid, OverflowError):  # Python writes NaN, which not every pyarrow parses.
        if _holds_floats(values):
            return pa.array(values, pa.float64())
        lists = [value for value in values if value is not None]
        if all(isinstance(value, list) for value in lists) and _holds_floats(list(chain.from_iterable(lists))):
            return pa.array(values, pa.list_(pa.float64()))
    table = _with_arrow("\n".join(json.dumps({"column": value}) for value in values).encode())
    return pa.array(map(_as_text, values), pa.string()) if table is None else table["column"]


def parse(lines: bytes, line: int, location: Location) -> pa.Table:
    """A table of JSON Lines that begin at line number `line`."""
    if not lines.strip():
        return pa.table({})
    if (table := _with_arrow(lines)) is not None:
        return table
    records = _records(lines, line, location)
    keys = dict.fromkeys(key for record in records for key in record)
    if _too_sparse(len(records), len(keys), len(lines)):
        raise InputError(
            f"{location}: the {len(records):,} rows from line {line:,} have {len(keys):,} different keys; "
            'give all rows the same keys, such as "id" and "embedding"'
        )
    try:
        return pa.table({_valid_unicode(key): _column([record.get(key) for record in records]) for key in keys})
    except RecursionError:
        raise InputError(f"{location}: a row from line {line:,} on is nested too deeply; remove it") from None


def read_batches(location: Location, format: str) -> Iterator[pa.Table]:
    """The rows of a JSON or JSON Lines file, a block at a time; nothing if it has none.

    Each table has the keys and the types of its own rows, so a later one may have another column, or floats for
    integers. Text stays text, even if it spells a date. An object of names and values gives `id` and `value`.
    """
    for span, lines in json_blocks.blocks(location, json_blocks.find_layout(location, format)):
        if len(table := parse(lines, span.line, location)):
            yield table
