"""Delimited text as people save it: any of three separators, empty rows, and a title above the table."""

import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import IO

from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.sources.compressed import open_compressed
from distimvh.sources.format_names import format_of, is_compressed

DELIMITERS = ",;\t"
TOP_ROWS = 50  # A header is looked for among this many.
_NUMBER = re.compile(r"[+-]?(\d++[.,]?\d*+|[.,]\d+)(e[+-]?\d+)?|[+-]?(nan|inf|infinity)", re.IGNORECASE)
_HEAD_BYTES = 1 << 18
MAX_ROW_BYTES = 64 << 20


def _own_csv_module() -> ModuleType:
    """Python's CSV parser, with room in a cell for a whole vector or a document.

    That limit belongs to the module, so we load a second instance, and the rest of the program keeps its own.
    """
    spec = find_spec("_csv")
    assert spec and spec.loader
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(MAX_ROW_BYTES)
    return module


_csv = _own_csv_module()


@dataclass(frozen=True)
class Row:
    """One row of delimited text."""

    line: int  # Where it starts, from 1.
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]

    @property
    def names(self) -> list[str]:
        return [cell.strip().casefold() for cell in self.cells]

    def cell(self, column: int) -> str:
        """Empty past the end of a short row."""
        return self.cells[column] if column < len(self.cells) else ""


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def decode(data: bytes, location: Location, first_line: int = 1) -> str:
    """UTF-8 text without its byte-order mark, or an error that names the line."""
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + first_line
        raise InputError(f"{location}: line {line:,} is not UTF-8 text; save the file as UTF-8") from None


def open_text(location: Location) -> AbstractContextManager[IO[bytes]]:
    """A reader of the text's bytes. A compressed file is expanded on the way, up to the limit, and cannot seek."""
    return open_compressed(location) if is_compressed(location) else location.open()


def head(location: Location) -> bytes:
    """The first whole lines: enough to see the layout, however wide the rows are."""
    with open_text(location) as file:
        return file.read(_HEAD_BYTES) + b"".join(file.readline(MAX_ROW_BYTES) for _ in range(8))


def rows_of(text: str, delimiter: str, location: Location, partial: bool = False, first_line: int = 1) -> Iterator[Row]:
    """Every row, blank ones included. Unless the text is `partial`, a quote that is never closed is an error."""
    reader = _csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=not partial)
    line = first_line
    if delimiter == " ":
        yield from (Row(number, row.split()) for number, row in enumerate(text.splitlines(), first_line))
        return
    try:
        for cells in reader:
            if line > 1 or not cells or not re.fullmatch("sep=.?", cells[0]):
                yield Row(line, cells)
            line = reader.line_num + first_line
    except _csv.Error as error:
        raise InputError(f"{location}: line {line:,} cannot be parsed ({error}); check its quotes") from None


def top_rows(text: str, delimiter: str, location: Location) -> list[Row]:
    """The rows that are not blank, of text that may stop in the middle of one."""
    return [row for row in rows_of(text, delimiter, location, partial=True) if row.filled]


def usual_width(rows: list[Row]) -> int:
    """The commonest number of filled cells; of several, the largest."""
    counts = Counter(len(row.filled) for row in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _are_spaced_numbers(words: list[str]) -> bool:
    return len(words) > 1 and all(map(is_number, words)) and "," not in "".join(words)


def find_delimiter(text: str, location: Location, spaces: bool = False) -> str:
    """The separator that splits the most rows into one number of cells.

    A comma may also be a decimal mark, so it loses ties.
    """
    if hint := re.match(r'"?sep=(.)"?[\r\n]', text):  # Excel's own way to say.
        return hint[1]
    if format_of(location) in ("tsv", "tab") and "\t" in text:
        return "\t"

    def regularity(delimiter: str) -> int:
        try:
            widths = Counter(len(row.cells) for row in top_rows(text[:_HEAD_BYTES], delimiter, location))
        except InputError:
            return 0
        return max((count for width, count in widths.items() if width > 1), default=0)

    best = max("\t;,", key=regularity)
    lines = [line.split() for line in text[:_HEAD_BYTES].splitlines() if line.strip()]
    spaced = sum(map(_are_spaced_numbers, lines)) if spaces else 0
    if spaced > len(lines) / 2 and spaced > regularity(best):
        return " "
    return best if regularity(best) else ","
