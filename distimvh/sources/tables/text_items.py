"""Item tables and id lists in delimited text. Every cell is read as text; `cells` gives the columns their types."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv

from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.sources import text, text_blocks
from distimvh.sources.formats.text_rows import without_blank_rows
from distimvh.sources.tables.quotes import stray_quote
from distimvh.sources.tables.text_header import TextLayout

# Arrow reads dozens of blocks ahead, so they start small. A row must fit in one.
_BLOCK_BYTES, _MAX_BLOCK_BYTES = 1 << 21, 1 << 27


def _parse(location: Location, layout: TextLayout, block_bytes: int) -> Iterator[pa.Table]:
    """The rows from the layout's first on, a block at a time, as columns of text."""
    assert layout.first
    delimiter, skip_lines, width = layout.delimiter, layout.first.line - 1, len(layout.first.cells)
    names, wrong, n_given = [str(number) for number in range(width)], [], 0

    def on_ragged_row(row: csv.InvalidRow) -> str:
        if row.text.strip(f' "{delimiter}\t'):
            wrong.append(row)
        return "error" if wrong else "skip"

    try:
        with text.open_text(location) as file:
            for batch in csv.open_csv(
                file,
                csv.ReadOptions(column_names=names, skip_rows=skip_lines, use_threads=False, block_size=block_bytes),
                csv.ParseOptions(
                    delimiter=delimiter,
                    quote_char=layout.has_quotes and '"',
                    newlines_in_values=layout.has_quotes,
                    invalid_row_handler=on_ragged_row,
                ),
                csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
            ):
                n_given += len(batch)
                yield pa.table(batch)
    except pa.ArrowInvalid as error:
        if wrong:
            refuse_stray_quote(location, layout)
            raise InputError(
                f"{location}: row {wrong[0].number:,} ({wrong[0].text[:60]!r}) has {wrong[0].actual_columns} cells, "
                f"not {width}; quote values that hold {delimiter!r}, and remove any notes below the table"
            ) from None
        if "UTF8" in str(error):
            raise InputError(f"{location}: is not UTF-8 text; save the file as UTF-8") from None
        if "straddl" in str(error):
            if block_bytes == _BLOCK_BYTES:
                refuse_stray_quote(location, layout)
            if block_bytes >= _MAX_BLOCK_BYTES:
                raise InputError(
                    f"{location}: a row is longer than the limit of {_MAX_BLOCK_BYTES >> 20} MiB; save it as Parquet"
                ) from None
            yield from _after(n_given, _parse(location, layout, 8 * block_bytes))
        elif "Empty CSV" not in str(error) and "Could not skip" not in str(error):
            raise InputError(f"{location}: cannot be parsed ({error}); check its quotes") from None


def refuse_stray_quote(location: Location, layout: TextLayout) -> None:
    """This takes a pass over the file, so it is for when something else looks wrong."""
    if layout.first and layout.has_quotes and (line := stray_quote(location, layout.delimiter, layout.first.line)):
        raise InputError(
            f"{location}: a cell on line {line:,} starts with a quote, and does not end with one; put the whole cell "
            "in quotes, and double those inside it"
        ) from None


def _split_at_spaces(location: Location, first: text.Row) -> Iterator[pa.Table]:
    """The same, for numbers between any amount of space."""
    width = len(first.cells)
    for block in text_blocks.blocks(location, first.line):
        lines = [line.split() for line in text.decode(block.data, location, block.line).splitlines()]
        if (odd := next((n for n, words in enumerate(lines) if len(words) not in (0, width)), None)) is not None:
            raise InputError(
                f"{location}: line {block.line + odd:,} has {len(lines[odd]):,} cells, not {width:,}; "
                "make all rows equally long"
            )
        words = pa.array([word for line in lines for word in line], pa.large_string())
        yield pa.table({str(n): words.take(np.arange(n, len(words), width)) for n in range(width)})


def _after(n_rows: int, blocks: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """The blocks without their first `n_rows` rows."""
    for block in blocks:
        if len(block) > n_rows:
            yield block.slice(n_rows)
        n_rows = max(n_rows - len(block), 0)


@dataclass(frozen=True)
class TextTable:
    """A file in one of its layouts."""

    location: Location
    layout: TextLayout

    @cached_property
    def schema(self) -> pa.Schema:
        layout = self.layout
        cells = layout.first.cells if layout.first else []
        names = [cell.strip() if layout.has_header else f"column{number}" for number, cell in enumerate(cells)]
        return pa.schema((name, pa.large_string()) for name in names or ["id"])

    def blocks(self) -> Iterator[pa.Table]:
        """Its rows, without the header and blank ones."""
        layout, last_cell = self.layout, ""
        if layout.first is None:
            return
        if layout.delimiter == " ":
            parsed = _split_at_spaces(self.location, layout.first)
        else:
            parsed = _parse(self.location, layout, _BLOCK_BYTES)
        for block in _after(int(layout.has_header), map(without_blank_rows, parsed)):
            columns = block.columns
            last_cell = columns[-1][-1].as_py()
            for number, cell in enumerate(layout.first.cells):
                if layout.has_header and cell.startswith(" "):  # The file was typed with a space after each separator.
                    columns[number] = compute.utf8_ltrim(columns[number], " ")
            yield pa.table(columns, schema=self.schema)
        if "\n" in last_cell or "\r" in last_cell:  # It may have swallowed the rest of the file.
            refuse_stray_quote(self.location, layout)
