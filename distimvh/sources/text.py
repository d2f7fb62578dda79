"""Opening and decoding text files, and splitting a few of their lines into cells."""

import io
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import IO

from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.sources.compressed import open_compressed
from distimvh.sources.encodings import ADVICE, transcoded
from distimvh.sources.format_names import is_compressed

TOP_ROWS = 50  # A header is looked for among this many.
MAX_ROW_BYTES = 128 << 20
_HEAD_BYTES = 1 << 18
_NUMBER = re.compile(r"[+-]?(\d++[.,]?\d*+|[.,]\d+)(e[+-]?\d+)?|[+-]?(nan|inf|infinity)", re.IGNORECASE)


def _own_csv_module() -> ModuleType:
    """Return Python's CSV parser, with room in a cell for a whole vector or a document.

    That limit belongs to the module, so we load a second instance, and the rest of the program keeps its own.
    """
    spec = find_spec("_csv")
    assert spec and spec.loader
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(2**31 - 1)
    return module


_csv = _own_csv_module()


@dataclass(frozen=True)
class TextRow:
    """One row of delimited text."""

    line: int  # Where the row starts, from 1.
    cells: list[str]

    @cached_property
    def filled(self) -> list[str]:
        """The cells that hold more than space, stripped."""
        return [cell.strip() for cell in self.cells if cell.strip()]

    @cached_property
    def names(self) -> list[str]:
        """The cells as they are compared with headings: stripped, and in lower case."""
        return [cell.strip().casefold() for cell in self.cells]

    def cell(self, column: int) -> str:
        """Return a stripped cell, which is empty past the end of a short row."""
        return self.cells[column].strip() if column < len(self.cells) else ""


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def decode(data: bytes, location: Location, first_line: int = 1) -> str:
    """Return bytes from `open_text` as text, without a byte order mark."""
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + first_line
        raise InputError(f"{location}: line {line:,} is not UTF-8 text; {ADVICE}") from None


def open_text(location: Location) -> AbstractContextManager[IO[bytes]]:
    """Open a text file as bytes of UTF-8. On the way it is expanded, up to the limit, and decoded from its encoding."""
    opening = open_compressed(location) if is_compressed(location) else location.open()
    return transcoded(opening, location) if location.encoding else opening


def is_read_as_stored(location: Location) -> bool:
    """Whether `open_text` gives a file's own bytes, so that a range of them can be read alone."""
    return not is_compressed(location) and not location.encoding


def head(location: Location) -> bytes:
    """Return a file's first whole lines: enough to see the layout, however wide the rows are."""
    with open_text(location) as file:
        return file.read(_HEAD_BYTES) + b"".join(file.readline(MAX_ROW_BYTES) for _ in range(8))


def rows_of(content: str, separator: str, *, has_quotes: bool = True, first_line: int = 1) -> Iterator[TextRow]:
    """Yield every row of some text, blank rows included. The separator " " stands for any amount of space."""
    if separator == " ":
        yield from (TextRow(number, row.split()) for number, row in enumerate(content.splitlines(), first_line))
        return
    quoting = _csv.QUOTE_MINIMAL if has_quotes else _csv.QUOTE_NONE
    reader = _csv.reader(io.StringIO(content, newline=""), delimiter=separator, quoting=quoting)
    line = first_line
    for cells in reader:
        if line > 1 or not cells or not re.fullmatch("sep=.?", cells[0]):
            yield TextRow(line, cells)
        line = reader.line_num + first_line
