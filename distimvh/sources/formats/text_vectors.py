"""Vectors in delimited text, one per row. Opening checks the whole file once, and notes where its blocks begin."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyarrow import csv

from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.progress import log
from distimvh.sources import text
from distimvh.sources.base import FileSource, Options, Source
from distimvh.sources.formats.raw import RawSource

_BLOCK_BYTES = 4 << 20
_NOT_FEATURES = {"id", "index", "unnamed: 0", *text.LABEL_HEADINGS} - {"y"}
_LINE_END = re.compile(rb"\r\n|\r|\n")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class _Layout:
    """How a file's lines hold its vectors."""

    delimiter: str
    decimal: str
    width: int
    columns: tuple[int, ...]  # Those of the vector.
    blank: tuple[int, ...]  # Those that must stay empty.
    first_line: int


def _is_numbered(row: text.Row) -> bool:
    """A data frame's default header."""
    return len(row.filled) > 1 and row.filled == [str(number) for number in range(len(row.filled))]


def _holds_data(row: text.Row, width: int) -> bool:
    """A title may hold a number too, but starts with text and is much shorter than the table's rows."""
    titled = not text.is_number(row.filled[0]) and len(row.filled) <= 2 and 2 * len(row.filled) < width
    return any(map(text.is_number, row.filled)) and not titled and row.names[0] not in _NOT_FEATURES


def _first_data_row(rows: list[text.Row], header: bool | None, location: Location) -> int:
    """The position in `rows` of the first vector, below any titles and header."""
    width = text.usual_width(rows)
    number = next((number for number, row in enumerate(rows) if _holds_data(row, width)), len(rows))
    if number > text.TOP_ROWS or (1 < number == len(rows) and len(rows[-1].filled) == len(rows[-2].filled)):
        raise InputError(f"{location}: line {rows[1].line} holds {rows[1].filled[0][:40]!r}; give one number per cell")
    if number == len(rows):
        return number
    row = rows[number]
    if number and len(rows[number - 1].filled) >= width - 1 > 0:
        return number  # The row above is the header.
    if header is not None or not _is_numbered(row):
        return number + bool(header)
    if row.cells[0].strip() and all(cell.lstrip("-").isdigit() for later in rows[number:] for cell in later.filled):
        raise InputError(
            f"{location}: line {row.line} could be column numbers or a vector; pass --header or --no-header"
        )
    log.warning("%s: line %d is taken for column numbers; if it is a vector, pass --no-header", location, row.line)
    return number + 1


def _layout(location: Location, options: Options) -> _Layout | None:
    """Work out the layout from the top of the file. None if it holds no vectors."""
    top = text.decode(text.head(location), location)
    delimiter = text.find_delimiter(top, location, spaces=True)
    rows = text.top_rows(top, delimiter, location)
    start = _first_data_row(rows, options.header, location) if rows else 0
    if start == len(rows):
        return None
    first, width = rows[start], len(rows[start].cells)
    names = rows[start - 1].names if start and len(rows[start - 1].filled) >= max(len(first.filled) - 1, 2) else []
    skipped = [i for i, name in enumerate(names) if name in _NOT_FEATURES or (i == 0 and not name)]
    if len(names) == width - 1 and first.cells[-1].strip():  # R leaves out the heading of its row names.
        skipped = [0, *(i + 1 for i in skipped)]
    blank = [i for i in (0, width - 1) if not any(i < len(row.cells) and row.cells[i].strip() for row in rows[start:])]
    blank = [i for i in blank if i >= len(names) or not names[i]]
    if named := [names[i] for i in skipped if i < len(names) and names[i] not in ("", "id")]:
        log.warning("%s: column %r is not taken as part of the vectors", location, named[0])
    columns = tuple(i for i in range(width) if i not in skipped + blank)
    cells = [row.cells[i].strip() for row in rows[start:] for i in columns if i < len(row.cells)]
    commas = [cell for cell in cells if "," in cell]
    if commas and all(map(_THOUSANDS.fullmatch, commas)):
        raise InputError(
            f"{location}: the comma in {commas[0]} could mark decimals or thousands; write numbers as 1234.5"
        )
    decimal = "," if commas and not any("." in cell for cell in cells) else "."
    return _Layout(delimiter, decimal, width, columns, tuple(i for i in blank if i not in skipped), first.line)


def _explain(data: bytes, line: int, layout: _Layout, location: Location) -> InputError:
    """The slow way through a block, to name the first place that is wrong."""
    for row in text.rows_of(text.decode(data, location), layout.delimiter, location):
        place = f"{location}: line {line + row.line - 1:,}"
        if row.filled and (len(row.cells) != layout.width or any(row.cells[i].strip() for i in layout.blank)):
            return InputError(
                f"{place} has {len(row.filled):,} values, unlike line {layout.first_line}; make all rows equally long, "
                "and remove any notes below the table"
            )
        for column in layout.columns if row.filled else ():
            cell = row.cells[column].strip()
            if not text.is_number(cell) or {",": ".", ".": ","}[layout.decimal] in cell:
                what = f"holds {cell[:40]!r}, which is not a number like 1{layout.decimal}5" if cell else "is empty"
                return InputError(
                    f"{place}, column {column + 1:,} {what}; correct it, or head a column of ids with 'id'"
                )
    return InputError(f"{location}: cannot be read as numbers after line {line:,}; check its quotes and separators")


def _parse(data: bytes, line: int, layout: _Layout, location: Location) -> np.ndarray:
    """The vectors in whole lines that begin at line number `line`: float64, (n, dim)."""
    tidy = data
    if layout.delimiter == " ":
        tidy = b"\n".join(b" ".join(row.split()) for row in data.splitlines())
    names = [str(column) for column in layout.columns + layout.blank]
    try:
        table = csv.read_csv(
            pa.BufferReader(tidy + b"\n"),
            csv.ReadOptions(
                column_names=list(map(str, range(layout.width))), use_threads=False, block_size=len(tidy) + 1
            ),
            csv.ParseOptions(
                delimiter=layout.delimiter,
                invalid_row_handler=lambda row: "error" if row.text.strip(' \t,;"') else "skip",
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.float64()),
                include_columns=names,
                null_values=["", " "],
                decimal_point=layout.decimal,
            ),
        )
    except pa.ArrowInvalid:
        raise _explain(data, line, layout, location) from None
    values = np.column_stack([column.to_numpy() for column in table.columns[: len(layout.columns)]])
    if not any(column.null_count for column in table.columns) and not layout.blank:
        return values
    empty = np.column_stack([column.is_null().to_numpy() for column in table.columns])
    complete = (empty == (np.arange(len(names)) >= len(layout.columns))).all(axis=1)
    if not (complete | empty.all(axis=1)).all():
        raise _explain(data, line, layout, location)
    return values[complete]


def _blocks(location: Location, first_line: int) -> Iterator[tuple[int, bytes]]:
    """Whole lines, and their offsets."""
    ends = _LINE_END.finditer(text.head(location))
    offset = [0, *(next(ends).end() for _ in range(first_line - 1))][-1]
    with location.open() as file:
        file.seek(offset)
        data = b""
        while more := file.read(_BLOCK_BYTES):
            data += more
            if cut := data.rfind(b"\n") + 1 or data.rfind(b"\r") + 1:
                yield offset, data[:cut]
                offset, data = offset + cut, data[cut:]
        if data:
            yield offset, data


class _TextVectors(FileSource):
    """A checked text file, parsed again a block at a time."""

    layout: _Layout
    marks: np.ndarray  # Each block's first row, byte and line; then the end's.

    def edges(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        return np.unique(np.clip(self.marks[:, 0], start, len(self) if stop is None else stop))

    def read(self, start: int, stop: int) -> np.ndarray:
        number = int(self.marks[:, 0].searchsorted(start, "right")) - 1
        (row, low, line), (end, high, _) = self.marks[number : number + 2].tolist()
        values = _parse(self.location.read(low, high), line, self.layout, self.location)
        if len(values) != end - row:
            raise InputError(f"{self.name}: changed while it was being read; run the command again")
        return values[start - row : stop - row]


def arrays(location: Location, options: Options) -> dict[str, Source]:
    """The file's one matrix."""
    layout = _layout(location, options)
    if layout is None or not layout.columns:
        return {"": RawSource(location, (0, 0), np.float64, 0)}
    marks, n_rows, line = [], 0, layout.first_line
    for offset, data in _blocks(location, line):
        marks.append((n_rows, offset, line))
        n_rows += len(_parse(data, line, layout, location))
        line += data.count(b"\n") or data.count(b"\r")
    source = _TextVectors(location, (n_rows, len(layout.columns)), np.float64)
    source.layout, source.marks = layout, np.array([*marks, (n_rows, location.stat().size, line)])
    return {"": source}
