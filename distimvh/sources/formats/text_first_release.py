"""The layout that the first release found in a text file, right or wrong.

An index of format 1 holds digests and codes of what was read then, so these rules must never change.
"""

from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.sources import text
from distimvh.sources.formats.text_columns import decimal_mark
from distimvh.sources.formats.text_rows import Grid, NumberColumns

_NOT_FEATURES = {"id", "index", "unnamed: 0", "label", "labels", "class", "classes", "category", "categories"}
_NOT_FEATURES |= {"target", "tag", "tags"}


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
    return number + 1


def first_release_layout(location: Location, header: bool | None) -> NumberColumns | None:
    """Work out the layout from the top of the file. None if it holds no vectors."""
    top = text.decode(text.head(location), location)
    delimiter = text.find_delimiter(top, location, spaces=True)
    rows = text.top_rows(top, delimiter, location)
    start = _first_data_row(rows, header, location) if rows else 0
    if start == len(rows):
        return None
    first, width = rows[start], len(rows[start].cells)
    names = rows[start - 1].names if start and len(rows[start - 1].filled) >= max(len(first.filled) - 1, 2) else []
    skipped = [i for i, name in enumerate(names) if name in _NOT_FEATURES or (i == 0 and not name)]
    if len(names) == width - 1 and first.cells[-1].strip():  # R leaves out the heading of its row names.
        skipped = [0, *(i + 1 for i in skipped)]
    blank = [i for i in (0, width - 1) if not any(i < len(row.cells) and row.cells[i].strip() for row in rows[start:])]
    blank = [i for i in blank if i >= len(names) or not names[i]]
    columns = tuple(i for i in range(width) if i not in skipped + blank)
    cells = [row.cells[i].strip() for row in rows[start:] for i in columns if i < len(row.cells)]
    if not columns:
        return None
    must_stay_empty = tuple(i for i in blank if i not in skipped)
    return NumberColumns(Grid(delimiter, width, first.line), decimal_mark(cells, location), columns, must_stay_empty)
