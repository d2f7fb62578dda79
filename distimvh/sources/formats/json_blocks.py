"""Cutting a JSON file into blocks of whole rows, each rewritten as JSON Lines of objects.

The rows are the file's lines, the members of its one array, or the members of its one object. A row that is not an
object becomes the column `_VALUE`, and the name of an object's member becomes the column `id`.
"""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import IO, Any, NamedTuple

from distimvh.errors import InputError
from distimvh.limits import MAX_JSON_ROW_BYTES
from distimvh.locations import Location
from distimvh.sources import text

_VALUE = "value"
_BLOCK_BYTES = 4 << 20
_HEAD_BYTES = 1 << 20
_SPACE = re.compile(r"[ \t\r\n]*")
_DECODER = json.JSONDecoder()
_SAVE_AS_LINES = "save it as JSON Lines, with one object for each row (in pandas: orient='records', lines=True)"


class Layout(Enum):
    """What the rows of a file are."""

    OBJECT_LINES = auto()
    VALUE_LINES = auto()
    ARRAY = auto()
    NAMES = auto()


@dataclass(frozen=True)
class Span:
    """Where some whole rows lie in the uncompressed file."""

    start: int
    stop: int
    line: int  # The line at `start`, from 1.


class _Member(NamedTuple):
    name: str  # As JSON text. Empty in an array.
    value: str  # As JSON text.
    end: int  # Past the comma or the closing bracket that follows.
    is_last: bool


def skip_space(content: str, position: int) -> int:
    return _SPACE.match(content, position).end()  # type: ignore[union-attr]


def value_at(content: str, position: int) -> tuple[Any, int]:
    """The JSON value that starts at `position`, and where it ends. Every failure is a `JSONDecodeError`."""
    try:
        return _DECODER.raw_decode(content, position)
    except json.JSONDecodeError:
        raise
    except (RecursionError, ValueError):
        raise json.JSONDecodeError("Nested too deeply, or too long a number", content, position) from None


def not_json(location: Location, first_line: int, error: json.JSONDecodeError) -> InputError:
    """Our error for a fault in text that begins at `first_line`."""
    line, cause = first_line + error.lineno - 1, error.msg.removesuffix(" at")
    found = error.doc[error.pos : error.pos + 20].partition("\n")[0]
    if not error.doc[error.pos :].strip():
        return InputError(f"{location}: is cut off at line {line:,}; copy or write it again")
    return InputError(f"{location}: line {line:,} is not valid JSON ({cause} at {found!r}); correct or remove it")


def _past(marks: str, content: str, position: int) -> int:
    """The position past the next character that is not a space, which must be one of `marks`."""
    position = skip_space(content, position)
    if position == len(content) or content[position] not in marks:
        raise json.JSONDecodeError(f"Expecting {' or '.join(map(repr, marks))}", content, position)
    return position + 1


def _member_at(content: str, position: int, layout: Layout) -> _Member:
    """One member of an array or an object. `content` is decoded as Latin-1, so that its positions count bytes."""
    name = ""
    if layout is Layout.NAMES:
        start = _past('"', content, position) - 1
        stop = value_at(content, start)[1]
        name, position = content[start:stop], _past(":", content, stop)
    start = skip_space(content, position)
    stop = value_at(content, start)[1]
    end = _past(",}" if layout is Layout.NAMES else ",]", content, stop)
    return _Member(name, content[start:stop], end, content[end - 1] != ",")


def _leading_members(content: str, position: int, layout: Layout) -> list[_Member]:
    """The members from `position` on, as far as they are whole. An error if not even the first is."""
    members = [_member_at(content, position, layout)]
    with suppress(json.JSONDecodeError):
        while not members[-1].is_last:
            members.append(_member_at(content, members[-1].end, layout))
    return members


def _as_line(member: _Member) -> str:
    value = member.value.replace("\n", " ")
    if member.name:
        return f'{{"id":{member.name},"{_VALUE}":{value}}}'
    return value if value.startswith("{") else f'{{"{_VALUE}":{value}}}'


def _joined(members: list[_Member]) -> bytes:
    return "\n".join(map(_as_line, members)).encode("latin-1")


def _kind_of(value: str) -> str:
    """A JSON value's first character, with one for all numbers."""
    return "0" if value[0] in "-0123456789" else value[0]


def _layout_of_object(head: str, location: Location) -> Layout:
    """A file's only object maps names to rows if its values are all alike. Otherwise it is one row."""
    try:
        members = _leading_members(head, 1, Layout.NAMES)
    except json.JSONDecodeError:
        return Layout.NAMES  # It is empty, or the error comes when it is read.
    kinds = {_kind_of(member.value) for member in members} - {"n"}
    ids = [member.value for member in members if member.name.casefold() == '"id"']
    is_short = members[-1].is_last and len(members) <= 3
    if kinds == {"{"} or (ids and ids[0][0] in "[{" and any(re.match(r"\[\s*[\[\"]", m.value) for m in members)):
        raise InputError(f"{location}: is one object of columns or of nested objects; {_SAVE_AS_LINES}")
    if len(kinds) > 1 or (ids and is_short and kinds != {"["}):
        return Layout.OBJECT_LINES
    return Layout.NAMES


def find_layout(location: Location, format: str) -> Layout:
    """By the file's content, since Spark, DuckDB and `datasets` write JSON Lines under the name .json."""
    with text.open_text(location) as file:
        data = file.read(_HEAD_BYTES)
    if b"\0" in data[:4]:
        raise InputError(f"{location}: is not UTF-8 text; save the file as UTF-8")
    head = data.removeprefix(BOM_UTF8).lstrip().decode("latin-1")
    if re.match(r"\[\s*\{", head):
        return Layout.ARRAY
    is_series = format != "json"
    with suppress(json.JSONDecodeError):
        is_series = is_series or bool(head[value_at(head, 0)[1] :].strip())
    if head.startswith("{"):
        return Layout.OBJECT_LINES if is_series else _layout_of_object(head, location)
    return Layout.ARRAY if head.startswith("[") and not is_series else Layout.VALUE_LINES


def as_lines(data: bytes, layout: Layout) -> bytes:
    """The bytes of one span, as JSON Lines of objects."""
    if layout is Layout.OBJECT_LINES:
        return data
    if layout is Layout.VALUE_LINES:
        lines = (line.strip() for line in data.split(b"\n"))
        return b"\n".join(line and b'{"%b":%b}' % (_VALUE.encode(), line) for line in lines)
    return _joined(_leading_members(data.decode("latin-1"), 0, layout))


class _Window:
    """The part of a file that has been read, but not yet handed on."""

    def __init__(self, file: IO[bytes], location: Location) -> None:
        self._file, self._location = file, location
        self.data, self.start, self.line, self.is_at_end = b"", 0, 1, False
        self.extend()
        if self.data.startswith(BOM_UTF8):
            self.take(len(BOM_UTF8))

    def extend(self) -> None:
        """Read on, by at least as much as is held, so that a long row is not scanned over and over."""
        if len(self.data) > MAX_JSON_ROW_BYTES:
            raise InputError(
                f"{self._location}: the row at line {self.line:,} does not end within {MAX_JSON_ROW_BYTES >> 20} MiB; "
                f"correct it, or {_SAVE_AS_LINES}"
            )
        wanted = max(_BLOCK_BYTES, len(self.data))
        more = self._file.read(wanted)
        self.data += more
        self.is_at_end = len(more) < wanted

    def take(self, n_bytes: int) -> Span:
        span = Span(self.start, self.start + n_bytes, self.line)
        self.line += self.data.count(b"\n", 0, n_bytes)
        self.data, self.start = self.data[n_bytes:], span.stop
        return span

    def next_mark(self) -> bytes:
        """Pass over spaces, and return the character that follows; nothing at the end of the file."""
        while not self.data.strip() and not self.is_at_end:
            self.take(len(self.data))
            self.extend()
        self.take(len(self.data) - len(self.data.lstrip()))
        return self.data[:1]


def _blocks_of_lines(window: _Window, layout: Layout) -> Iterator[tuple[Span, bytes]]:
    row_start = b"\n{" if layout is Layout.OBJECT_LINES else b"\n"  # An indented object takes several lines.
    while True:
        data = window.data
        cut = len(data) if window.is_at_end else data.rfind(row_start) + 1 or data.rfind(b"}\n") + 1
        if cut:
            yield window.take(cut), as_lines(data[:cut], layout)
        if window.is_at_end:
            return
        window.extend()


def _blocks_of_members(window: _Window, layout: Layout, location: Location) -> Iterator[tuple[Span, bytes]]:
    window.next_mark()
    window.take(1)
    is_closed = window.next_mark() == (b"]" if layout is Layout.ARRAY else b"}")
    if is_closed:
        window.take(1)
    while not is_closed:
        try:
            members = _leading_members(window.data.decode("latin-1"), 0, layout)
        except json.JSONDecodeError as error:
            if window.is_at_end:
                raise not_json(location, window.line, error) from None
            window.extend()
        else:
            yield window.take(members[-1].end), _joined(members)
            is_closed = members[-1].is_last
    if window.next_mark():
        raise InputError(
            f"{location}: line {window.line:,} goes on after the closing bracket; remove the rest, or if each line "
            "is a row, pass --as jsonl"
        )


def blocks(location: Location, layout: Layout) -> Iterator[tuple[Span, bytes]]:
    """Each block's place in the file, and its rows as JSON Lines of objects."""
    with text.open_text(location) as file:
        window = _Window(file, location)
        if layout in (Layout.OBJECT_LINES, Layout.VALUE_LINES):
            yield from _blocks_of_lines(window, layout)
        else:
            yield from _blocks_of_members(window, layout, location)
