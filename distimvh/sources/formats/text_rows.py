"""Parsing the blocks of a text table whose layout is known. pyarrow parses; Python only names a faulty line."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv

from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.sources import text
from distimvh.sources.base import TextLayout
from distimvh.sources.formats.encoded_vectors import ByteForm
from distimvh.sources.formats.vector_cells import Refusal, vectors_in
from distimvh.sources.text_blocks import TextBlock, TextBlocks


def blocks_of(location: Location, layout: TextLayout, *, is_strict: bool = False) -> TextBlocks:
    """Return the blocks of a table's data."""
    return TextBlocks(location, layout.first_line, layout.separator if layout.has_quotes else "", is_strict)


def _is_blank_or_comment(line: str) -> bool:
    return line.startswith("# ") or not line.strip(' \t,;"')


def _read_csv(block: TextBlock, layout: TextLayout, types: dict[int, pa.DataType], decimal: str = ".") -> pa.Table:
    """Return some columns, by number. Raises ArrowInvalid for a ragged row, or a cell that is not of its type."""
    data = block.data
    if layout.separator == " ":
        data = b"\n".join(b" ".join(line.split()) for line in data.splitlines())
    return csv.read_csv(
        pa.BufferReader(data + b"\n"),
        csv.ReadOptions(column_names=list(map(str, range(layout.width))), use_threads=False, block_size=len(data) + 1),
        csv.ParseOptions(
            delimiter=layout.separator,
            quote_char=layout.has_quotes and '"',
            newlines_in_values=layout.has_quotes,
            invalid_row_handler=lambda row: "skip" if _is_blank_or_comment(row.text) else "error",
        ),
        csv.ConvertOptions(
            column_types={str(column): kind for column, kind in types.items()},
            include_columns=list(map(str, types)),
            null_values=["", " "],
            decimal_point=decimal,
        ),
    )


def numbered_rows(block: TextBlock, layout: TextLayout) -> Iterator[text.TextRow]:
    """Yield a block's filled rows with their lines, and refuse a ragged row. This is slow, and serves messages."""
    for row in text.rows_of(block.decoded(), layout.separator, has_quotes=layout.has_quotes, first_line=block.line):
        if len(row.cells) == layout.width and row.filled:
            yield row
        elif row.filled and not _is_blank_or_comment(layout.separator.join(row.cells)):
            raise ragged_row(block.location, row, layout)


def ragged_row(location: Location, row: text.TextRow, layout: TextLayout) -> InputError:
    return InputError(
        f"{location}: line {row.line:,} has {len(row.cells):,} cells, not {layout.width:,}; make all rows equally "
        "long, quote cells that hold a separator, and remove any notes below the table"
    )


def _unreadable(block: TextBlock) -> InputError:
    return InputError(f"{block.location}: cannot be read as a table after line {block.line:,}; check its quotes")


def text_cells(block: TextBlock, layout: TextLayout) -> pa.Table:
    """Return all of a block's columns as text, without blank rows."""
    try:
        table = _read_csv(block, layout, dict.fromkeys(range(layout.width), pa.large_string()))
    except pa.ArrowInvalid:
        list(numbered_rows(block, layout))
        raise _unreadable(block) from None
    is_filled = pa.repeat(False, len(table))
    for cells in table.columns:
        is_filled = compute.or_(is_filled, compute.not_equal(compute.utf8_trim_whitespace(cells), ""))
    return table.filter(is_filled)


@dataclass(frozen=True)
class NumberColumns:
    """The parser of a table with a column for each dimension."""

    layout: TextLayout
    decimal: str
    columns: tuple[int, ...]
    blank: tuple[int, ...]  # The columns that must stay empty.

    def __call__(self, block: TextBlock) -> np.ndarray:
        """Return a block's vectors as float64, (n, dim). A row without any of the values gives no vector."""
        try:
            table = _read_csv(block, self.layout, dict.fromkeys(self.columns + self.blank, pa.float64()), self.decimal)
        except pa.ArrowInvalid:
            raise self._first_fault(block) from None
        values = np.column_stack([column.to_numpy() for column in table.columns[: len(self.columns)]])
        if not any(column.null_count for column in table.columns) and not self.blank:
            return values
        empty = np.column_stack([column.is_null().to_numpy() for column in table.columns])
        complete = (empty == (np.arange(table.num_columns) >= len(self.columns))).all(axis=1)
        if not (complete | empty.all(axis=1)).all():
            raise self._first_fault(block)
        return values[complete]

    def has_values(self, row: text.TextRow) -> bool:
        return any(map(row.cell, self.columns))

    def _first_fault(self, block: TextBlock) -> InputError:
        other_mark = {",": ".", ".": ","}[self.decimal]
        for row in numbered_rows(block, self.layout):
            faults = [(column, "holds a value, unlike the first rows") for column in self.blank if row.cell(column)]
            for column in self.columns if self.has_values(row) else ():
                cell = row.cell(column)
                if not text.is_number(cell) or other_mark in cell or not cell.isascii():
                    what = f"holds {cell[:40]!r}, which is not a number like 1{self.decimal}5" if cell else "is empty"
                    faults.append((column, what))
            if faults:
                column, what = faults[0]
                return InputError(
                    f"{block.location}: line {row.line:,}, column {column + 1:,} {what}; correct it, or if that column "
                    f"is no part of the vectors, pass --skip-column {column} (which counts from 0)"
                )
        return _unreadable(block)


def _refusal(block: TextBlock, layout: TextLayout) -> Refusal:
    """Errors that name the line of a block's row."""

    def refuse(position: int, problem: str) -> InputError:
        row = next(islice(numbered_rows(block, layout), position, None), None)
        return InputError(f"{block.location}: line {row.line:,} {problem}") if row else _unreadable(block)

    return refuse


def vectors_in_column(block: TextBlock, layout: TextLayout, column: int, dim: int | None = None) -> np.ndarray:
    """Return the vectors in a column's cells as float64, (n, dim). Without `dim`, the first vector sets it."""
    return vectors_in(text_cells(block, layout).column(column).combine_chunks(), _refusal(block, layout), dim)


def encoded_in_column(block: TextBlock, layout: TextLayout, column: int, form: ByteForm) -> np.ndarray:
    """Return the vectors in a column's cells of base64, (n, dim)."""
    return form.rows(text_cells(block, layout).column(column).combine_chunks(), _refusal(block, layout))


def words_in_column(block: TextBlock, layout: TextLayout, column: int) -> np.ndarray:
    """Return a column's cells as they are written: strings, (n, 1)."""
    return np.array(text_cells(block, layout).column(column).to_pylist(), np.dtypes.StringDType()).reshape(-1, 1)
