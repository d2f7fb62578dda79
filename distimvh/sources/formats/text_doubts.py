"""Warnings about a table with a column for each dimension, where it can be read but may be meant otherwise."""

import re
import shlex

import numpy as np

from distimvh.locations import Location
from distimvh.progress import log
from distimvh.sources.formats.text_columns import numbered_columns
from distimvh.sources.formats.text_rows import NumberColumns
from distimvh.sources.formats.text_top import Top
from distimvh.sources.text_blocks import Block

_ID_HEADING = re.compile(r"(?i:(.*[\W_])?(id|idx|index|key))|.*[a-z]I[dD]")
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


def warn_of_columns(top: Top, layout: NumberColumns, skipped: set[int], values: np.ndarray) -> None:
    """`skipped` are the columns that the user named, and `values` the first vectors."""
    taken = set(layout.columns)
    left_out = [
        column
        for column in sorted(set(range(top.grid.width)) - taken - skipped - set(layout.blank))
        if top.heading(column).casefold() != "id" and (column or top.heading(column))
    ]
    if left_out:
        log.warning("%s: %s not taken as part of the vectors", top.location, _named(top, left_out))

    numbered = {column: number for column, number in numbered_columns(top).items() if column in taken}
    doubtful = {column for column in taken if _ID_HEADING.fullmatch(top.heading(column))}
    if 2 * len(numbered) > len(taken):
        doubtful |= taken - numbered.keys()
    if len(values):
        doubtful |= {layout.columns[position] for position in _unlike_the_rest(values)}
    if doubtful:
        columns = sorted(doubtful)
        log.warning(
            "%s: %s taken as part of the vectors, though unlike the rest; to leave out ids or other facts, pass %s",
            top.location,
            _named(top, columns),
            " ".join(f"--skip-column {shlex.quote(top.key(column))}" for column in columns[:_SHOWN]),
        )
    if list(numbered.values()) != sorted(numbered.values()):
        log.warning(
            "%s: its numbered headings are out of order, and dimensions go by position; give every file the same order",
            top.location,
        )


def warn_of_rows_without_values(layout: NumberColumns, block: Block, location: Location) -> bool:
    """Whether a filled row of the block gives no vector."""
    row = next((row for row in layout.grid.rows(block, location) if not layout.has_values(row)), None)
    if row:
        log.warning("%s: line %s has no values; such rows are left out", location, f"{row.line:,}")
    return row is not None


def warn_of_totals(block: Block, last: np.ndarray, sums: np.ndarray, n_rows: int, location: Location) -> None:
    """`last` is the last vector, which lies in `block`, and `sums` adds up all `n_rows` of them."""
    line = block.data.rstrip(b' \t\r\n,;"').splitlines()[-1]
    adds_up = n_rows >= _ROWS_FOR_A_PATTERN and len(last) > 1 and last.all() and np.allclose(sums, 2 * last, 1e-3, 0)
    if adds_up or (n_rows > 2 and _TOTAL.match(line)):
        log.warning("%s: its last row is read as a vector, but looks like totals; if so, remove it", location)
