"""The rows of delimited text as arrays, once their layout is known. pyarrow parses; Python only explains a fault."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv

from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.sources import text
from distimvh.sources.formats.vector_cells import vectors_in
from distimvh.sources.text_blocks import Block


def _is_blank_or_comment(line: str) -> bool:
    return line.startswith("# ") or not line.strip(' \t,;"')


@dataclass(frozen=True)
class Grid:
    """Rows of `width` cells, from `first_line` on."""

    delimiter: str
    width: int
    first_line: int
    has_quotes: bool = True  # Otherwise a quote is a character like any other.

    @property
    def quoted_after(self) -> str:
        return self.delimiter if self.has_quotes and self.delimiter != " " else ""

    def table(self, block: Block, types: dict[int, pa.DataType], decimal: str = ".") -> pa.Table:
        """Some columns, by number. Raises ArrowInvalid for a ragged row, or a cell that is not of its type."""
        data = block.data
        if self.delimiter == " ":
            data = b"\n".join(b" ".join(line.split()) for line in data.splitlines())
        return csv.read_csv(
            pa.BufferReader(data + b"\n"),
            csv.ReadOptions(
                column_names=list(map(str, range(self.width))), use_threads=False, block_size=len(data) + 1
            ),
            csv.ParseOptions(
                delimiter=self.delimiter,
                quote_char=self.has_quotes and '"',
                newlines_in_values=bool(self.quoted_after),
                invalid_row_handler=lambda row: "skip" if _is_blank_or_comment(row.text) else "error",
            ),
            csv.ConvertOptions(
                column_types={str(column): kind for column, kind in types.items()},
                include_columns=list(map(str, types)),
                null_values=["", " "],
                decimal_point=decimal,
            ),
        )

    def rows(self, block: Block, location: Location) -> Iterator[text.Row]:
        """The slow way through a block's filled rows, which knows their lines and refuses a ragged one."""
        content = text.decode(block.data, location, block.line)
        if not self.has_quotes:
            content = content.replace('"', "'")
        for row in text.rows_of(content, self.delimiter, location, first_line=block.line):
            if len(row.cells) == self.width and row.filled:
                yield row
            elif row.filled and not _is_blank_or_comment(self.delimiter.join(row.cells)):
                raise self.ragged(row, location)

    def ragged(self, row: text.Row, location: Location) -> InputError:
        return InputError(
            f"{location}: line {row.line:,} has {len(row.filled):,} values, unlike line {self.first_line}; make all "
            "rows equally long, quote cells that hold a separator, and remove any notes below the table"
        )

    def cells(self, block: Block, location: Location, column: int) -> pa.Array:
        """One column as text, without blank rows."""
        try:
            table = self.table(block, dict.fromkeys(range(self.width), pa.large_string()))
        except pa.ArrowInvalid:
            list(self.rows(block, location))
            raise _unreadable(block, location) from None
        return without_blank_rows(table).column(column).combine_chunks()


def without_blank_rows(table: pa.Table) -> pa.Table:
    """The rows of a table of text in which some cell holds more than space."""
    is_filled = pa.repeat(False, len(table))
    for cells in table.columns:
        is_filled = compute.or_(is_filled, compute.not_equal(compute.utf8_trim_whitespace(cells), ""))
    return table.filter(is_filled)


def _unreadable(block: Block, location: Location) -> InputError:
    return InputError(f"{location}: cannot be read as a table after line {block.line:,}; check its quotes")


@dataclass(frozen=True)
class _InGrid:
    grid: Grid

    @property
    def first_line(self) -> int:
        return self.grid.first_line

    @property
    def quoted_after(self) -> str:
        return self.grid.quoted_after


@dataclass(frozen=True)
class NumberColumns(_InGrid):
    """A column for each dimension."""

    decimal: str
    columns: tuple[int, ...]
    blank: tuple[int, ...]  # Those that must stay empty.

    def parse(self, block: Block, location: Location) -> np.ndarray:
        """Float64, (n, dim). A row without any of the values gives no vector."""
        try:
            table = self.grid.table(block, dict.fromkeys(self.columns + self.blank, pa.float64()), self.decimal)
        except pa.ArrowInvalid:
            raise self._explain(block, location) from None
        values = np.column_stack([column.to_numpy() for column in table.columns[: len(self.columns)]])
        if not any(column.null_count for column in table.columns) and not self.blank:
            return values
        empty = np.column_stack([column.is_null().to_numpy() for column in table.columns])
        complete = (empty == (np.arange(table.num_columns) >= len(self.columns))).all(axis=1)
        if not (complete | empty.all(axis=1)).all():
            raise self._explain(block, location)
        return values[complete]

    def has_values(self, row: text.Row) -> bool:
        return any(row.cells[column].strip() for column in self.columns)

    def _explain(self, block: Block, location: Location) -> InputError:
        """Name the first place that is wrong."""
        other_mark = {",": ".", ".": ","}[self.decimal]
        for row in self.grid.rows(block, location):
            if any(row.cells[column].strip() for column in self.blank):
                return self.grid.ragged(row, location)
            for column in self.columns if self.has_values(row) else ():
                cell = row.cells[column].strip()
                if not text.is_number(cell) or other_mark in cell or not cell.isascii():
                    what = f"holds {cell[:40]!r}, which is not a number like 1{self.decimal}5" if cell else "is empty"
                    return InputError(
                        f"{location}: line {row.line:,}, column {column + 1:,} {what}; correct it, or if that column "
                        f"is no part of the vectors, pass --skip-column {column} (which counts from 0)"
                    )
        return _unreadable(block, location)


@dataclass(frozen=True)
class VectorColumn(_InGrid):
    """A whole vector in each cell of one column. Without `dim`, a block's first vector sets it."""

    column: int
    dim: int | None = None

    def parse(self, block: Block, location: Location) -> np.ndarray:
        """Float64, (n, dim)."""

        def refuse(position: int, problem: str) -> InputError:
            row = next(islice(self.grid.rows(block, location), position, None), None)
            return InputError(f"{location}: line {row.line:,} {problem}") if row else _unreadable(block, location)

        return vectors_in(self.grid.cells(block, location, self.column), refuse, self.dim)


@dataclass(frozen=True)
class TextColumn(_InGrid):
    """One column's cells as they are written."""

    column: int

    def parse(self, block: Block, location: Location) -> np.ndarray:
        """Strings, (n, 1)."""
        cells = self.grid.cells(block, location, self.column)
        return np.array(cells.to_pylist(), np.dtypes.StringDType()).reshape(-1, 1)
