"""Item tables and id lists in delimited text. Every cell is read as text; `items` gives the columns their types."""

import pyarrow as pa
from pyarrow import compute, csv

from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.sources import text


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


def _parse(location: Location, delimiter: str, skip_lines: int, width: int) -> pa.Table:
    """The rows after `skip_lines`, as `width` columns of text."""
    names, wrong = [str(number) for number in range(width)], []

    def on_ragged_row(row: csv.InvalidRow) -> str:
        if row.text.strip(f' "{delimiter}\t'):
            wrong.append(row)
        return "error" if wrong else "skip"

    try:
        with location.open() as file:
            table = csv.read_csv(
                file,
                csv.ReadOptions(column_names=names, skip_rows=skip_lines, use_threads=False, block_size=1 << 24),
                csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, invalid_row_handler=on_ragged_row),
                csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
            )
    except pa.ArrowInvalid as error:
        if wrong:
            raise InputError(
                f"{location}: row {wrong[0].number:,} ({wrong[0].text[:60]!r}) has {wrong[0].actual_columns} cells, "
                "not "
                f"{width}; quote values that hold {delimiter!r}, and remove any notes below the table"
            ) from None
        if "UTF8" in str(error):
            raise InputError(f"{location}: is not UTF-8 text; save the file as UTF-8") from None
        if "Empty CSV" not in str(error) and "Could not skip" not in str(error):
            raise InputError(f"{location}: cannot be parsed ({error}); check its quotes") from None
        table = pa.table({name: pa.array([], pa.large_string()) for name in names})
    filled = pa.repeat(False, len(table))
    for column in table.columns:
        filled = compute.or_(filled, compute.not_equal(compute.utf8_trim_whitespace(column), ""))
    return table.filter(filled)


def read_text_table(location: Location, key: str, n_rows: int | None) -> tuple[pa.Table, int]:
    """The table, and which column holds the ids: the one that `key` names, or else "id", or else the only one."""
    top = text.decode(text.head(location), location)
    if not key.isdecimal() and (found := _find_header(top, key or "id", location)):
        delimiter, header = found
        table = _parse(location, delimiter, header.line - 1, len(header.cells))
        names = [cell.strip() for cell in header.cells]
        for number, cell in enumerate(header.cells):
            if cell.startswith(" "):  # The file was typed with a space after each separator.
                table = table.set_column(number, str(number), compute.utf8_ltrim(table[number], " "))
        return table.slice(1).rename_columns(names), text.find_column(key or "id", names, location)
    delimiter = text.find_delimiter(top, location)
    if not (rows := text.top_rows(top, delimiter, location)):
        return pa.table({"id": pa.array([], pa.large_string())}), 0
    first = rows[0]
    if not key and max(len(row.cells) for row in rows) > 1:
        raise InputError(
            f"{location}: no column is headed id (line {first.line} has {', '.join(first.filled[:8])}); name the "
            f"column of ids as {location.name}:NAME, or by its number from 0, as {location.name}:0"
        )
    column = text.find_column(key or "0", first.cells, location)
    table = _parse(location, delimiter, first.line - 1, len(first.cells))
    if n_rows is not None and len(table) == n_rows + 1:
        raise InputError(
            f"{location}: has one row more than the {n_rows:,} vectors; if line {first.line} is a header, name the "
            f"column of ids, as {location.name}:{first.cells[column].strip()}"
        )
    return table.rename_columns([f"column{number}" for number in range(table.num_columns)]), column
