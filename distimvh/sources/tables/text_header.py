"""Where a text table's header and ids are, as its first lines show it."""

from dataclasses import dataclass, replace

from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.sources import text
from distimvh.sources.headings import find_column

_PARSED_CHARACTERS = 1 << 17  # All that is looked at of a top whose cells are too long for Python's parser.


@dataclass(frozen=True)
class TextLayout:
    """One way to read a file."""

    delimiter: str
    first: text.Row | None  # The header, or else the first row. None if the file is blank.
    has_header: bool
    id_column: int
    has_quotes: bool = True  # Otherwise a quote is a character like any other.
    quote_note: str = ""  # A warning that says why it is.
    is_unlikely: bool = False  # Such a reading is taken only if the number of vectors confirms it.
    doubt: str = ""  # A warning, if the number of vectors does not confirm this reading.

    @property
    def id_heading(self) -> str | None:
        return self.first.cells[self.id_column].strip() if self.first and self.has_header else None


def _top_rows(top: str, delimiter: str, location: Location) -> list[text.Row]:
    try:
        return text.top_rows(top, delimiter, location)
    except InputError:
        return text.top_rows(top[:_PARSED_CHARACTERS], delimiter, location)


def _delimiter(top: str, location: Location, spaces: bool) -> str:
    try:
        for delimiter in text.DELIMITERS:
            text.top_rows(top, delimiter, location)
    except InputError:
        top = top[:_PARSED_CHARACTERS]
    return text.find_delimiter(top, location, spaces=spaces)


def _named_header(top: str, name: str, delimiter: str, location: Location) -> TextLayout | None:
    """The first row with a cell of this name, whatever its separator; or else a comment that starts with it."""
    rows = [
        (row, other)
        for other in dict.fromkeys(delimiter + text.DELIMITERS)
        for row in _top_rows(top, other, location)[: text.TOP_ROWS]
    ]
    if found := [(row, other) for row, other in rows if name.casefold() in row.names]:
        header, delimiter = min(found, key=lambda pair: pair[0].line)
        column = find_column(name, [cell.strip() for cell in header.cells], location)
        return TextLayout(delimiter, header, True, column)
    comments = (TextLayout(other, row, True, 0) for row, other in rows if row.names[0] == f"# {name.casefold()}")
    return next(comments, None)


def _is_prose(row: text.Row) -> bool:
    return " " in row.filled[0]


def _is_below_a_title(header: text.Row, rows: list[text.Row], id_column: int) -> bool:
    """Whether the rows above this one, if any, are unlike those of its table or are set off from them."""
    above = [row for row in rows if row.line < header.line]
    below = [row for row in rows if row.line > header.line]
    if all(len(row.filled) != len(header.filled) or row.filled[0].startswith("# ") for row in above):
        return True
    if header.line > above[-1].line + 1 and (not below or below[0].line == header.line + 1):
        return True
    if not below:
        return False
    heads_numbers = [
        number
        for number, heading in enumerate(header.cells)
        if not text.is_number(heading) and all(text.is_number(row.cell(number)) for row in below)
    ]
    may_be_title = (len(above) == 1 or _is_prose(above[0])) and not any(text.is_number(row.filled[0]) for row in above)
    if heads_numbers and (may_be_title or heads_numbers != [id_column]):
        return True
    return all(map(_is_prose, above)) and not any(map(_is_prose, below))


def layouts(location: Location, key: str, *, spaces: bool = False) -> list[TextLayout]:
    """The ways to read a file, the likeliest first. With `spaces`, those may separate numbers.

    The ids are in the column that `key` names, or else "id", or else a data frame's index, or else the only one.
    """
    top = text.decode(text.head(location), location)
    delimiter = _delimiter(top, location, spaces)
    if not (rows := _top_rows(top, delimiter, location)):
        return [TextLayout(delimiter, None, False, 0)]
    first, is_list = rows[0], max(len(row.cells) for row in rows) == 1
    headed = None if key.isdecimal() else _named_header(top, key or "id", delimiter, location)
    if headed and headed.first:
        if key or headed.first.line == first.line:
            return [headed]
        return _with_id_further_down(headed, rows, delimiter, _top_rows(top, headed.delimiter, location), location)
    if key.isdecimal() and int(key) == 0 and (indexed := _with_index(rows, delimiter)):
        return indexed
    if key.isdecimal() and int(key) < len(first.cells):  # A number, even if some cell spells it.
        return [TextLayout(delimiter, first, False, int(key))]
    if key or is_list:
        return [TextLayout(delimiter, first, False, find_column(key or "0", first.cells, location))]
    if indexed := _with_index(rows, delimiter):
        return indexed
    raise _no_ids(location, first)


def _with_index(rows: list[text.Row], delimiter: str) -> list[TextLayout]:
    """A data frame leaves the heading of its index blank, which no id can be."""
    width = text.usual_width(rows)
    header = next((row for row in rows if len(row.filled) >= width - 1 and not row.names[0]), None)
    if header is None or not _is_below_a_title(header, rows, 0):
        return []
    if any(len(row.filled) >= width for row in rows if row.line < header.line):
        return []
    below = [row for row in rows if row.line > header.line]
    return [TextLayout(delimiter, header, True, 0)] if all(row.names[0] for row in below) else []


def _with_id_further_down(
    headed: TextLayout, rows: list[text.Row], delimiter: str, its_rows: list[text.Row], location: Location
) -> list[TextLayout]:
    """A cell "id" below the first line is a heading under a title, or an id. `its_rows` have `headed`'s separator."""
    assert headed.first
    line, first = headed.first.line, rows[0]
    is_list = max(len(row.cells) for row in rows) == 1
    as_ids = [TextLayout(delimiter, first, False, 0)] if is_list else []
    if _is_below_a_title(headed.first, its_rows, headed.id_column):
        if is_list or (len(first.cells) == len(headed.first.cells) and not _is_prose(first)):
            doubt = (
                f"{location}: line {line} is taken for the header, and what is above it for a title; if line "
                f"{first.line} holds an id, give the column's number from 0, as {location.name}:{headed.id_column}"
            )
            headed = replace(headed, doubt=doubt)
        return [headed, *as_ids]
    if is_list:
        doubt = f"{location}: 'id' on line {line} is taken for an id; if it is the header, give {location.name}:id"
        return [replace(as_ids[0], doubt=doubt), headed]
    return _with_index(rows, delimiter) or [replace(headed, is_unlikely=True)]


def _no_ids(location: Location, first: text.Row) -> InputError:
    found = f" (line {first.line} has {', '.join(first.filled[:8]):.200})"
    return InputError(
        f"{location}: no column is headed id{found}; name the column of ids as {location.name}:NAME, or by its number "
        f"from 0, as {location.name}:0"
    )
