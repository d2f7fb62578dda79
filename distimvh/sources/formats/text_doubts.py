"""The rows of a text table that may not be vectors. Each function gives a message, or "" if all is well."""

import re

import numpy as np

from distimvh.locations import Location
from distimvh.sources.dimension_doubts import TOTALS, about_totals
from distimvh.sources.formats.text_rows import NumberColumns
from distimvh.sources.formats.text_top import Top
from distimvh.sources.text_blocks import Block

_TOTAL = re.compile(rb'\W*(grand )?(totals?|sum|mean|average):?"?[,;\s]', re.IGNORECASE)


def about_first_row(top: Top, values: np.ndarray) -> str:
    """Rising whole numbers above fractions may be headings, such as years."""
    if top.headings or len(values) < 2 or values.shape[1] < 2:
        return ""
    first, second = values[:2]
    if (first == np.round(first)).all() and (first[1:] > first[:-1]).all() and (second != np.round(second)).all():
        return f"line {top.rows[0].line} could be headings or a vector; pass --header or --no-header (header=)"
    return ""


def about_gaps(layout: NumberColumns, block: Block, location: Location) -> str:
    """A row may hold an id or a note, and no vector."""
    row = next((row for row in layout.grid.rows(block, location) if not layout.has_values(row)), None)
    return f"line {row.line:,} has no values, and such rows are left out" if row else ""


def about_last_row(block: Block, last: np.ndarray, sums: np.ndarray, n_rows: int) -> str:
    """`last` is the last vector, which lies in `block`, and `sums` adds up all `n_rows` of them."""
    line = block.data.rstrip(b' \t\r\n,;"').splitlines()[-1]
    return TOTALS if n_rows > 2 and _TOTAL.match(line) else about_totals(last, sums, n_rows)
