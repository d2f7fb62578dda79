"""Finding a text table's column of codes. What its cells spell is for `code_spellings` to say."""

import re

from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.sources import text
from distimvh.sources.advice import warn_of_reading
from distimvh.sources.base import Options
from distimvh.sources.formats.text_rows import Grid, TextColumn
from distimvh.sources.formats.text_top import Top
from distimvh.sources.headings import NOT_FEATURES

_CODE = re.compile(r"(?:0x|\\x|-)?[\da-f]+", re.IGNORECASE)
_VALUE_PER_BIT = re.compile(r"(?:(?<![\w.])[+-]?[01](?:\.0*+(?:e\+0+)?)?[\s,;\"]++){7}[+-]?[01]")


def has_a_value_per_bit(location: Location) -> bool:
    """Whether a line near the top lists bits one by one, as a table of vectors would."""
    lines = text.decode(text.head(location), location).splitlines()[: text.TOP_ROWS]
    return any(_VALUE_PER_BIT.search(line) for line in lines)


def _is_heading(row: text.Row, column: int, below: list[text.Row], location: Location) -> bool:
    """A faulty code is no heading. A data frame heads an unnamed column with its number."""
    cell = row.cell(column).strip()
    length_below = len(below[0].cell(column).strip()) if below else None
    if not _CODE.fullmatch(cell):
        return cell.isalpha() or (bool(below) and len(cell) != length_below and not re.search(r"\d{4}", cell))
    if cell != "0" or length_below in (None, 1):
        return False
    warn_of_reading("%s: line %d is taken for the header; if it is a code, pass --no-header", location, row.line)
    return True


def _only_column(top: Top, options: Options) -> int:
    left_out = top.header(options).excluded
    filled = [column for column, cells in enumerate(top.columns) if any(cells)]
    columns = filled if len(filled) == 1 else [column for column in filled if column not in left_out]
    if len(columns) != 1:
        name = top.location.name
        raise InputError(f"{top.location}: has several columns; name the one with the codes, as {name}:COLUMN")
    return columns[0]


def code_column(location: Location, key: str, options: Options) -> TextColumn | None:
    """The column that `key` names, or else the only one besides ids and labels. None if there are no rows."""
    content = text.decode(text.head(location), location)
    delimiter = text.find_delimiter(content, location)
    rows = text.top_rows(content, delimiter, location)
    width = text.usual_width(rows)
    while len(rows) > 1 and len(rows[0].filled) == 1 and " " in rows[0].filled[0]:  # A title, or a comment.
        is_heading = width == 1 and rows[0].filled[0].lstrip("# ").casefold() == key.casefold()
        if is_heading or re.search(r"\d{5}", rows[0].filled[0]):
            break
        del rows[0]
    if not rows:
        return None
    names = [cell.strip() for cell in (rows[0].cells[0].lstrip("# "), *rows[0].cells[1:])]
    top = Top(location, Grid(delimiter, len(names), rows[0].line), names, rows)
    column = top.find(key) if key else _only_column(top, options)
    if key and not key.isdecimal():
        is_headed = True
    elif options.header is not None:
        is_headed = options.header
    else:
        is_headed = names[0].casefold() in NOT_FEATURES and not _CODE.fullmatch(names[column])
        is_headed = is_headed or _is_heading(rows[0], column, rows[1:], location)
    if not (body := rows[is_headed:]):
        return None
    return TextColumn(Grid(delimiter, max(len(body[0].cells), column + 1), body[0].line), column)
