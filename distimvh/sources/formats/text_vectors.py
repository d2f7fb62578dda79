"""Vectors or codes in delimited text, one per row.

`text_layout` finds the header and `text_columns` the columns, both from the first lines alone. `text_rows` then parses
every block by that layout, so a later row that does not fit is an error.
"""

import re
from functools import partial

import numpy as np

from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.sources import dimension_doubts
from distimvh.sources.advice import warn_of_reading
from distimvh.sources.base import Options, Source
from distimvh.sources.dimensions import Dimensions, TableHeader, choose_dimensions
from distimvh.sources.format_names import CODE_READINGS, NUMBER_TYPES
from distimvh.sources.formats import word_vectors
from distimvh.sources.formats.encoded_vectors import byte_form_of
from distimvh.sources.formats.raw import no_rows
from distimvh.sources.formats.text_codes import code_column, has_a_value_per_bit
from distimvh.sources.formats.text_columns import number_parser, numeric_columns, vector_columns
from distimvh.sources.formats.text_rows import (
    NumberColumns,
    blocks_of,
    encoded_in_column,
    numbered_rows,
    ragged_row,
    vectors_in_column,
)
from distimvh.sources.headings import folded
from distimvh.sources.hidden_vectors import encoded_advice, encoded_columns
from distimvh.sources.text_blocks import TextBlock, TextSource
from distimvh.sources.text_layout import TableTop, is_value, top_for

_TOTAL = re.compile(rb'\W*(grand )?(totals?|sum|mean|average):?"?[,;\s]', re.IGNORECASE)
_HEADING = re.compile(r"[^\W\d][\w .:()/%-]{0,60}")


class _Survey:
    """What the opening of a table of numbers learns from its blocks."""

    def __init__(self, parser: NumberColumns) -> None:
        self._parser, self._n_rows, self._sums = parser, 0, np.zeros(len(parser.columns))
        self.first_rows = np.empty((0, len(parser.columns)))
        self.totals = ""  # The doubt about a last row of totals.
        self.gap = ""  # The warning about the first row without values.

    def __call__(self, block: TextBlock, rows: np.ndarray) -> None:
        layout = self._parser.layout
        if not self.gap and rows.shape[1] < layout.width and len(rows) < sum(map(bool, block.data.splitlines())):
            empty = next((row for row in numbered_rows(block, layout) if not self._parser.has_values(row)), None)
            self.gap = f"line {empty.line:,} has no values, and such rows are left out" if empty else ""
        if not len(rows):
            return
        if not self._n_rows:
            self.first_rows = rows[: dimension_doubts.SAMPLE_ROWS]
        self._sums, self._n_rows = self._sums + rows.sum(axis=0), self._n_rows + len(rows)
        self.totals = dimension_doubts.about_totals(rows[-1], self._sums, self._n_rows)
        if self._n_rows > 2 and _TOTAL.match(block.data.rstrip(b' \t\r\n,;"').splitlines()[-1]):
            self.totals = dimension_doubts.TOTALS


def _left_out(chosen: Dimensions, blank: list[int]) -> list[int]:
    """Return the columns that are no dimensions, besides those that the user has skipped and those of ids."""
    header = chosen.header
    others = set(range(len(header.headings))).difference(chosen.columns, blank, header.skipped, header.index_columns)
    return [column for column in others if folded(header.keys[column]) != "id" and header.keys[column] != "0"]


def _first_cells(top: TableTop, column: int) -> list[str]:
    return list(top.columns[column][: dimension_doubts.SAMPLE_CELLS])


def _advice(top: TableTop, header: TableHeader) -> str:
    return dimension_doubts.about_text(header, partial(_first_cells, top))


def _matrix(top: TableTop, header: TableHeader) -> Source:
    """Return the vectors of a table with a column for each dimension."""
    numbers, blank = numeric_columns(top, header.excluded)
    chosen = choose_dimensions(header, numbers)
    if not chosen.columns:
        raise InputError(
            f"{top.location}: has no column of numbers besides ids, labels and skipped ones; {_advice(top, header)}"
        )
    parser = number_parser(top, chosen.columns, blank)
    survey = _Survey(parser)
    with np.errstate(all="ignore"):
        source = TextSource(blocks_of(top.location, top.layout), parser, [survey])
    source.dimensions = chosen.names
    source.doubt = survey.totals or dimension_doubts.about_other_series(chosen)
    source.doubt_of_width = dimension_doubts.about_dimensions(
        chosen, lambda: survey.first_rows, partial(_first_cells, top)
    )
    warnings = top.warning, dimension_doubts.warning_on_choice(chosen, _left_out(chosen, blank)), survey.gap
    source.warning = ". Also, ".join(filter(None, warnings))
    return source


def _vector_column(top: TableTop, column: int) -> Source:
    blocks, parse = blocks_of(top.location, top.layout), partial(vectors_in_column, layout=top.layout, column=column)
    return TextSource(blocks, partial(parse, dim=parse(next(iter(blocks))).shape[1]))


def _encoded_column(top: TableTop, column: int, options: Options) -> Source | None:
    """Return a column's vectors if they are in base64, and the user has named the numbers' type."""
    if not (form := byte_form_of(_first_cells(top, column), options.format)):
        return None
    parse = partial(encoded_in_column, layout=top.layout, column=column, form=form)
    return TextSource(blocks_of(top.location, top.layout), parse)


def _encoded_columns(top: TableTop, options: Options) -> dict[str, Source]:
    """Return the columns of base64 that hold vectors, by their keys."""
    kept = sorted(set(range(top.layout.width)) - top.header(options).excluded)
    columns = encoded_columns({n: top.key(n) for n in kept}, partial(_first_cells, top), options.format)
    found = {top.key(column): _encoded_column(top, column, options) for column in columns}
    return {key: source for key, source in found.items() if source is not None}


def _has_rows(top: TableTop, options: Options) -> bool:
    """Whether a table has more than a header. Text without any values is an error, and not an empty table."""
    if top.rows and len(top.rows[0].cells) != top.layout.width:
        raise ragged_row(top.location, top.rows[0], top.layout)
    if not top.rows or any(is_value(cell) for row in top.rows for cell in row.filled):
        return bool(top.rows)
    *titles, last = top.rows
    words = last.filled[0].lstrip("# ").split() if last.cells[0].startswith("#") else last.filled
    is_header = len(words) > 1 and all(map(_HEADING.fullmatch, words))
    if is_header and not top.layout.headings and all(len(row.filled) == 1 for row in titles):
        warn_of_reading("%s: holds no vectors; line %d is taken for a header", top.location, last.line)
        return False
    found = f"line {last.line} has {', '.join(last.filled)[:60]!r}"
    raise InputError(f"{top.location}: holds no vectors ({found}); {_advice(top, top.header(options))}")


def wants_codes(options: Options) -> bool:
    return options.holds_codes or options.format in CODE_READINGS


def arrays(location: Location, options: Options) -> dict[str, Source]:
    """Return each column of whole vectors, by its heading or number; or else the file's one matrix, or its codes."""
    if not options.layout and wants_codes(options) and not has_a_value_per_bit(location):
        return {"": code_column(location, "", options)}
    if word_vectors.holds_words(location, options):
        return word_vectors.arrays(location, options)
    top = top_for(location, options)
    if top and options.format in NUMBER_TYPES and (encoded := _encoded_columns(top, options)):
        return encoded
    if not top or not _has_rows(top, options):
        return {"": no_rows(location, np.float64)}
    header = top.header(options)
    if not (columns := vector_columns(top, header.excluded)):
        return {"": _matrix(top, header)}
    found = {top.key(column): _vector_column(top, column) for column in columns}
    if len(columns) == 1:
        (source,), numbers = found.values(), numeric_columns(top, header.excluded)[0]
        source.doubt = dimension_doubts.about_vector_column(header, columns[0], source.dim, numbers)
    return found


def named_column(location: Location, key: str, options: Options) -> Source:
    """Return the vectors or codes in the column that `key` names, whatever the other columns hold."""
    if wants_codes(options):
        codes = code_column(location, key, options)
        if not len(codes) or not codes.read(0, 1).item().lstrip().startswith(("[", "{")):
            return codes
    top = top_for(location, options, key)
    if top and options.format in NUMBER_TYPES and (encoded := _encoded_column(top, top.find(key), options)):
        return encoded
    if not top or not _has_rows(top, options):
        return no_rows(location, np.float64)
    column = top.find(key)
    if not any(cell[-1:] in ("]", "}", ")") for cell in top.columns[column]):
        advice = encoded_advice(location, key, _first_cells(top, column))
        raise InputError(
            f"{location}: column {key!r} holds {top.rows[0].cell(column)[:40]!r}, not vectors like [0.1, 0.2]; "
            f"{advice or 'name their column, or for a column per dimension give the file alone'}; codes need --packed"
        )
    return _vector_column(top, column)
