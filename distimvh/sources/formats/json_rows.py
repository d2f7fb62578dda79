"""The rows of a JSON file, as Arrow tables. Python's `json` parses them.

JSON Lines are read a block at a time. A single document, which is an array of rows or one object (see `json_objects`),
is read whole. A row that is not an object becomes the column `value`, and a row's name becomes the column `id`.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any

import pyarrow as pa
from pyarrow import json as arrow_json

from distimvh.errors import InputError
from distimvh.limits import MAX_JSON_ROW_BYTES
from distimvh.locations import Location
from distimvh.sources import text
from distimvh.sources.base import check_fits
from distimvh.sources.formats.json_objects import SAVE_AS_LINES, rows_of_object
from distimvh.sources.text_blocks import TextBlock, TextBlocks

_MAX_DEPTH = 32
_HEAD_BYTES = 1 << 20
_BYTES_IN_MEMORY = 8  # About what a byte of a document takes as Python objects.
_SPACE = re.compile(r"\s*")
_MINUS_ZERO = re.compile(r"-0(?<=[\[,:\s]-0)(?![.\deE])")  # As Go, jq and printf write a negative zero.

RowChange = Callable[[dict[str, Any]], dict[str, Any]]  # Applied to each row before the columns get their types.


class JsonLines(TextBlocks):
    """The blocks of a file of JSON Lines."""

    max_row_bytes = MAX_JSON_ROW_BYTES

    def whole_rows(self, data: bytes) -> int:
        if data.lstrip().startswith(b"{"):  # An indented object takes several lines.
            return data.rfind(b"\n{") + 1 or data.rfind(b"}\n") + 1
        return data.rfind(b"\n") + 1


@contextmanager
def _naming_the_line(location: Location, first_line: int) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except json.JSONDecodeError as error:
        line, found = first_line + error.lineno - 1, error.doc[error.pos : error.pos + 20].partition("\n")[0]
        if not error.doc[error.pos :].strip():
            raise InputError(f"{location}: is cut off at line {line:,}; copy or write it again") from None
        cause = f"{error.msg.removesuffix(' at')} at {found!r}"
        raise InputError(f"{location}: line {line:,} is not valid JSON ({cause}); correct or remove it") from None
    except (RecursionError, ValueError):
        raise InputError(
            f"{location}: a row from line {first_line:,} on is nested too deeply, or has too long a number; remove it"
        ) from None


def _is_too_sparse(objects: list[dict[str, Any]], n_keys: int) -> bool:
    """Whether a cell for every key in every object would take far more memory than the objects."""
    return len(objects) * n_keys > max(1 << 20, 64 * sum(map(len, objects)))


def _has_one_type(values: list[Any], depth: int = 0) -> bool:
    """Whether one Arrow type holds these values as they are. Whole numbers may be mixed with floats."""
    kinds = set(map(type, values)) - {type(None)}
    if depth > _MAX_DEPTH:
        return False
    if kinds == {list}:
        return _has_one_type(list(chain.from_iterable(filter(None, values))), depth + 1)
    if kinds == {dict}:
        objects = [value or {} for value in values]
        keys = set().union(*objects)
        members = ([each.get(key) for each in objects] for key in keys)
        return not _is_too_sparse(objects, len(keys)) and all(_has_one_type(each, depth + 1) for each in members)
    return len(kinds) <= 1 or kinds == {int, float}


def _valid_unicode(content: str) -> str:
    """Escape any half of a surrogate pair, which JSON can spell and UTF-8 cannot."""
    return content.encode(errors="backslashreplace").decode()


def _column(values: list[Any]) -> pa.Array:
    """Return values of one type as that type; a mixture, or whole numbers beyond 64 bits, as JSON text."""
    if _has_one_type(values):
        for kind in (None, pa.uint64()):
            with suppress(pa.ArrowInvalid, pa.ArrowTypeError, OverflowError, UnicodeError):
                return pa.array(values, kind)
    texts = (each if isinstance(each, str | None) else json.dumps(each, ensure_ascii=False) for each in values)
    return pa.array([each and _valid_unicode(each) for each in texts], pa.string())


def _table(rows: list[Any], location: Location, change: RowChange | None) -> pa.Table:
    records = [row if isinstance(row, dict) else {"value": row} for row in rows]
    records = list(map(change, records)) if change else records
    keys = dict.fromkeys(chain.from_iterable(records))
    if _is_too_sparse(records, len(keys)):
        raise InputError(
            f"{location}: {len(records):,} of its rows have {len(keys):,} different keys; give all rows the same keys, "
            'such as "id" and "embedding"'
        )
    return pa.table({_valid_unicode(key): _column([record.get(key) for record in records]) for key in keys})


def _keeping_zeros_signed(content: str, parse: Callable[[Callable[[str], Any]], pa.Table]) -> pa.Table:
    """Return `parse(parse_int)`, with `-0` as -0.0 in columns of floats, as pyarrow reads it.

    Python takes `-0` for the integer 0, but a row's digest covers the sign. Columns of integers stay as they are.
    """
    table = parse(int)
    if _MINUS_ZERO.search(content):
        signed = parse(lambda digits: -0.0 if digits == "-0" else int(digits))
        for number, field in enumerate(table.schema):
            if field.type == signed[number].type != pa.string():
                table = table.set_column(number, field, signed[number])
    return table


def parse_lines(block: TextBlock, change: RowChange | None = None) -> pa.Table:
    """Return the rows in a block of JSON Lines."""
    content = block.decoded()

    def parse(parse_int: Callable[[str], Any]) -> pa.Table:
        decoder, rows = json.JSONDecoder(parse_int=parse_int), []
        position = len(content) - len(content.lstrip())
        while position < len(content):
            row, end = decoder.raw_decode(content, position)
            rows.append(row)
            position = _SPACE.match(content, end).end()  # type: ignore[union-attr]
            if not isinstance(row, dict) and position < len(content) and "\n" not in content[end:position]:
                raise json.JSONDecodeError("Extra data", content, position)
        return _table(rows, block.location, change)

    with _naming_the_line(block.location, block.line):
        return _keeping_zeros_signed(content, parse)


def parse_columns(block: TextBlock, schema: pa.Schema) -> pa.Table:
    """Return some columns of a block of objects that `parse_lines` has checked. pyarrow is faster, given the types."""
    try:
        return arrow_json.read_json(
            pa.BufferReader(block.data),
            arrow_json.ReadOptions(use_threads=False, block_size=len(block.data) + 1),
            arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
        )
    except pa.ArrowInvalid:
        return parse_lines(block)  # A cell of another type then gets an error that names its row.


def read_document(location: Location, change: RowChange | None = None, *, rows_by_name: bool = False) -> pa.Table:
    """Return all the rows of a file that is one array or one object."""
    remedy = f"a JSON document is read whole, so {SAVE_AS_LINES}"
    check_fits(str(location), _BYTES_IN_MEMORY * location.size(), remedy)
    with text.open_text(location) as file:
        content = text.decode(file.read(), location)
    check_fits(str(location), _BYTES_IN_MEMORY * len(content), remedy)
    outermost: list[tuple[str, Any]] = []

    def keep_members(members: list[tuple[str, Any]]) -> dict[str, Any]:
        outermost[:] = members  # A dict would drop a row whose name is repeated.
        return dict(members)

    def parse(parse_int: Callable[[str], Any]) -> pa.Table:
        document = json.loads(content, object_pairs_hook=keep_members, parse_int=parse_int)
        rows = document if isinstance(document, list) else rows_of_object(outermost, location, rows_by_name)
        return _table(rows, location, change)

    with _naming_the_line(location, 1):
        return _keeping_zeros_signed(content, parse)


def is_document(location: Location, format: str) -> bool:
    """Whether a file is one array or object. Spark, DuckDB and `datasets` write JSON Lines under the name .json too."""
    with text.open_text(location) as file:
        head = file.read(_HEAD_BYTES).removeprefix(b"\xef\xbb\xbf").lstrip()
    if re.match(rb"\[\s*\{", head):
        return True
    has_second_row = re.search(rb"\A[^\n]*[\]}][ \r]*\n\s*[\[{]|\n}\s*\n\{", head)
    return format == "json" and head.startswith((b"[", b"{")) and not has_second_row


def read_batches(location: Location, format: str, change: RowChange | None = None) -> Iterator[pa.Table]:
    """Yield the rows of a JSON or JSON Lines file, a block at a time; nothing if the file has no rows.

    Each table has the keys and the types of its own rows, so a later table may have another column, or floats for
    integers. Text stays text, even if it spells a date.
    """
    if is_document(location, format):
        return filter(len, [read_document(location, change)])
    return filter(len, (parse_lines(block, change) for block in JsonLines(location)))
