"""Where a table with a column for each dimension can be read, but may be meant otherwise. Each doubt is a warning."""

import re
import shlex
from collections.abc import Iterator

import numpy as np

from distimvh.locations import Location
from distimvh.sources.formats.text_columns import numbered_columns
from distimvh.sources.formats.text_rows import NumberColumns
from distimvh.sources.formats.text_top import Top
from distimvh.sources.headings import OUT_OF_ORDER, is_like_an_id
from distimvh.sources.text_blocks import Block

_TOTAL = re.compile(rb'\W*(grand )?(totals?|sum|mean|average):?"?[,;\s]', re.IGNORECASE)
_SHOWN = 5
_ROWS_FOR_A_PATTERN = 8


def _named(top: Top, columns: list[int]) -> str:
    names = [repr(top.heading(column)) if top.heading(column) else str(column) for column in columns[:_SHOWN]]
    more = f" and {len(columns) - _SHOWN:,} more" if len(columns) > _SHOWN else ""
    return f"column {names[0]} is" if len(columns) == 1 else f"columns {', '.join(names)}{more} are"


def _unlike_the_rest(values: np.ndarray) -> list[int]:
    """The positions of whole numbers at either end of fractions, or of a first column that counts the rows."""
    is_whole = (values == np.round(values)).all(axis=0)
    fractions = np.flatnonzero(~is_whole)
    if 2 * len(fractions) > len(is_whole):
        ends = [*range(fractions[0]), *range(fractions[-1] + 1, len(is_whole))]
        return [position for position in ends if values[:, position].any()]
    first, rest = values[:, 0], values[:, 1:]
    if not is_whole[0] or not rest.size or len(np.unique(first)) < max(len(first), _ROWS_FOR_A_PATTERN):
        return []
    return [0] if (first[1:] > first[:-1]).all() or first.max() > 2 * float(np.abs(rest).max()) else []


def about_columns(top: Top, layout: NumberColumns, skipped: set[int], values: np.ndarray) -> Iterator[str]:
    """`skipped` are the columns that the user named, and `values` the first vectors."""
    taken = set(layout.columns)
    left_out = [
        column
        for column in sorted(set(range(top.grid.width)) - taken - skipped - set(layout.blank))
        if top.heading(column).casefold() != "id" and (column or top.heading(column))
    ]
    if left_out:
        yield f"{_named(top, left_out)} not taken as part of the vectors"

    numbered = {column: number for column, number in numbered_columns(top).items() if column in taken}
    doubtful = {column for column in taken if is_like_an_id(top.heading(column))}
    if 2 * len(numbered) > len(taken):
        doubtful |= taken - numbered.keys()
    if len(values):
        doubtful |= {layout.columns[position] for position in _unlike_the_rest(values)}
    if columns := sorted(doubtful):
        flags = " ".join(f"--skip-column {shlex.quote(top.key(column))}" for column in columns[:_SHOWN])
        yield (
            f"{_named(top, columns)} taken as part of the vectors, though unlike the rest; to leave out ids or other "
            f"facts, pass {flags} (skip_columns=)"
        )
    if list(numbered.values()) != sorted(numbered.values()):
        yield OUT_OF_ORDER


def about_first_row(top: Top, values: np.ndarray) -> Iterator[str]:
    """Rising whole numbers above fractions may be headings, such as years."""
    if top.headings or len(values) < 2 or values.shape[1] < 2:
        return
    first, second = values[:2]
    if (first == np.round(first)).all() and (first[1:] > first[:-1]).all() and (second != np.round(second)).all():
        yield f"line {top.rows[0].line} is read as a vector; if it is the header, pass --header"


def about_gaps(layout: NumberColumns, block: Block, location: Location) -> Iterator[str]:
    """A row may hold an id or a note, and no vector."""
    if row := next((row for row in layout.grid.rows(block, location) if not layout.has_values(row)), None):
        yield f"line {row.line:,} has no values, and such rows are left out"


def about_last_row(block: Block, last: np.ndarray, sums: np.ndarray, n_rows: int) -> Iterator[str]:
    """`last` is the last vector, which lies in `block`, and `sums` adds up all `n_rows` of them."""
    line = block.data.rstrip(b' \t\r\n,;"').splitlines()[-1]
    adds_up = n_rows >= _ROWS_FOR_A_PATTERN and len(last) > 1 and last.all() and np.allclose(sums, 2 * last, 1e-3, 0)
    if adds_up or (n_rows > 2 and _TOTAL.match(line)):
        yield "its last row is read as a vector, but looks like totals; if so, remove it"
