"""Finding a text table's column of codes. What the cells spell is for `code_spellings` to say."""

import re
from functools import partial

import numpy as np

from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.sources import text
from distimvh.sources.advice import refuse_reading
from distimvh.sources.base import Options, Source
from distimvh.sources.formats.raw import no_rows
from distimvh.sources.formats.text_rows import blocks_of, words_in_column
from distimvh.sources.text_blocks import TextSource
from distimvh.sources.text_layout import TableTop, find_top, is_value

_CODE = re.compile(r"(?:0x|\\x|-)?[\da-f]+", re.IGNORECASE)
_VALUE_PER_BIT = re.compile(r"(?:(?<![\w.])[+-]?[01](?:\.0*+(?:e\+0+)?)?[\s,;\"]++){7}[+-]?[01]")


def has_a_value_per_bit(location: Location) -> bool:
    """Whether a line near the top lists bits one by one, as a table of vectors would."""
    lines = text.decode(text.head(location), location).splitlines()[: text.TOP_ROWS]
    return any(_VALUE_PER_BIT.search(line) for line in lines)


def _is_meant_as_code(cell: str) -> bool:
    """Whether a cell is a code, or has so many digits that it is a faulty code and no heading."""
    return bool(_CODE.fullmatch(cell)) or is_value(cell) or (" " not in cell and sum(map(str.isdigit, cell)) > 3)


def _only_column(top: TableTop, options: Options) -> int:
    left_out = top.header(options).excluded
    filled = [column for column, cells in enumerate(top.columns) if any(cells)]
    columns = filled if len(filled) == 1 else [column for column in filled if column not in left_out]
    if len(columns) != 1:
        name = top.location.name
        raise InputError(f"{top.location}: has several columns; name the one with the codes, as {name}:COLUMN")
    return columns[0]


def code_column(location: Location, key: str, options: Options) -> Source:
    """Return, as strings, the column that `key` names, or else the only column besides ids and labels."""
    top = find_top(location, key, header=options.header, is_value=_is_meant_as_code)
    if top and not top.layout.headings and options.header is None and len(top.rows) > 1:
        first, second = top.rows[:2]
        if first.filled == ["0"] and len(second.filled[0]) > 1:  # A data frame heads an unnamed column so.
            refuse_reading(f"{location}: line {first.line} could be a heading or a code; pass --header or --no-header")
            top = find_top(location, key, header=True, is_value=_is_meant_as_code)
    if not top or not top.rows:
        return no_rows(location, np.float64)
    column = top.find(key) if key else _only_column(top, options)
    return TextSource(blocks_of(location, top.layout), partial(words_in_column, layout=top.layout, column=column))
