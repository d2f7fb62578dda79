"""Item tables and id lists in delimited text. Every cell is read as text; `cells` gives the columns their types."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
from pyarrow import compute, csv

from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.sources import text

# Arrow reads dozens of blocks ahead, so they start small. A row must fit in one.
_BLOCK_BYTES, _MAX_BLOCK_BYTES = 1 << 21, 1 << 24


def _find_header(top: str, name: str, location: Location) -> tuple[str, text.Row] | None:
    """The separator and the first row with a cell of this name."""
    preferred = text.find_delimiter(top, location)
    found = [
        (delimiter, row)
        for delimiter in dict.fromkeys(preferred + text.DELIMITERS)
        for row in text.top_rows(top, delimiter, location)[: text.TOP_ROWS]
        if name.casefold() in row.names
    ]
    return min(found, key=lambda pair: pair[1].line, default=None)


def _parse(location: Location, delimiter: str, skip_lines: int, width: int, block_bytes: int) -> Iterator[pa.Table]:
    """The rows after `skip_lines`, a block at a time, as `width` columns of text."""
    names, wrong, n_given = [str(number) for number in range(width)], [], 0

    def on_ragged_row(row: csv.InvalidRow) -> str:
        if row.text.strip(f' "{delimiter}\t'):
            wrong.append(row)
        return "error" if wrong else "skip"

    try:
        with location.open() as file:
            for batch in csv.open_csv(
                file,
                csv.ReadOptions(column_names=names, skip_rows=skip_lines, use_threads=False, block_size=block_bytes),
                csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, invalid_row_handler=on_ragged_row),
                csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
            ):
                n_given += len(batch)
                yield pa.table(batch)
    except pa.ArrowInvalid as error:
        if wrong:
            raise InputError(
                f"{location}: row {wrong[0].number:,} ({wrong[0].text[:60]!r}) has {wrong[0].actual_columns} cells, "
                f"not {width}; quote values that hold {delimiter!r}, and remove any notes below the table"
            ) from None
        if "UTF8" in str(error):
            raise InputError(f"{location}: is not UTF-8 text; save the file as UTF-8") from None
        if "straddl" in str(error) and block_bytes < _MAX_BLOCK_BYTES:
            yield from _after(n_given, _parse(location, delimiter, skip_lines, width, _MAX_BLOCK_BYTES))
        elif "Empty CSV" not in str(error) and "Could not skip" not in str(error):
            raise InputError(f"{location}: cannot be parsed ({error}); check its quotes") from None


def _after(n_rows: int, blocks: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """The blocks without their first `n_rows` rows."""
    for block in blocks:
        if len(block) > n_rows:
            yield block.slice(n_rows)
        n_rows = max(n_rows - len(block), 0)


def _without_blank_rows(table: pa.Table) -> pa.Table:
    filled = pa.repeat(False, len(table))
    for column in table.columns:
        filled = compute.or_(filled, compute.not_equal(compute.utf8_trim_whitespace(column), ""))
    return table.filter(filled)


@dataclass(frozen=True)
class TextTable:
    """The layout of a file, as its first lines show it."""

    location: Location
    delimiter: str
    first: text.Row | None  # None if the file is blank.
    has_header: bool
    id_column: int

    @property
    def schema(self) -> pa.Schema:
        cells = self.first.cells if self.first else []
        names = [cell.strip() if self.has_header else f"column{number}" for number, cell in enumerate(cells)]
        return pa.schema((name, pa.large_string()) for name in names or ["id"])

    def blocks(self) -> Iterator[pa.Table]:
        """Its rows, without the header and blank ones."""
        if self.first is None:
            return
        cells = self.first.cells
        parsed = _parse(self.location, self.delimiter, self.first.line - 1, len(cells), _BLOCK_BYTES)
        for block in _after(int(self.has_header), map(_without_blank_rows, parsed)):
            columns = block.columns
            for number, cell in enumerate(cells):
                if self.has_header and cell.startswith(" "):  # The file was typed with a space after each separator.
                    columns[number] = compute.utf8_ltrim(columns[number], " ")
            yield pa.table(columns, schema=self.schema)

    def refuse_unnamed_header(self, n_rows: int, n_vectors: int | None) -> None:
        if self.first and not self.has_header and n_vectors == n_rows - 1:
            raise InputError(
                f"{self.location}: has one row more than the {n_vectors:,} vectors; if line {self.first.line} is a "
                f"header, name the column of ids, as {self.location.name}:{self.first.cells[self.id_column].strip()}"
            )


def open_text_table(location: Location, key: str) -> TextTable:
    """The ids are in the column that `key` names, or else "id", or else the only one."""
    top = text.decode(text.head(location), location)
    if not key.isdecimal() and (found := _find_header(top, key or "id", location)):
        delimiter, header = found
        column = text.find_column(key or "id", [cell.strip() for cell in header.cells], location)
        return TextTable(location, delimiter, header, has_header=True, id_column=column)
    delimiter = text.find_delimiter(top, location)
    if not (rows := text.top_rows(top, delimiter, location)):
        return TextTable(location, delimiter, None, has_header=False, id_column=0)
    first = rows[0]
    if not key and max(len(row.cells) for row in rows) > 1:
        raise InputError(
            f"{location}: no column is headed id (line {first.line} has {', '.join(first.filled[:8])}); name the "
            f"column of ids as {location.name}:NAME, or by its number from 0, as {location.name}:0"
        )
    column = text.find_column(key or "0", first.cells, location)
    return TextTable(location, delimiter, first, has_header=False, id_column=column)
