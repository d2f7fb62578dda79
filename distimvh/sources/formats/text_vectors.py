"""Vectors or codes in delimited text, one per row.

`text_top` finds the header and `text_columns` the columns, both from the first lines alone. `text_rows` then parses
every block by that layout, so a later row that does not fit is an error. `text_doubts` finds odd rows.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.sources import dimension_doubts
from distimvh.sources.base import Options, Source
from distimvh.sources.dimensions import Dimensions, Header, choose_dimensions
from distimvh.sources.format_names import CODE_READINGS
from distimvh.sources.formats import text_doubts, word_vectors
from distimvh.sources.formats.raw import no_rows
from distimvh.sources.formats.text_codes import code_column, has_a_value_per_bit
from distimvh.sources.formats.text_columns import number_layout, numeric_columns, vector_columns
from distimvh.sources.formats.text_first_release import first_release_layout
from distimvh.sources.formats.text_rows import NumberColumns, TextColumn, VectorColumn
from distimvh.sources.formats.text_top import Top, read_top
from distimvh.sources.headings import folded
from distimvh.sources.text_blocks import Block, TextSource, blocks

_Checked = Iterator[tuple[Block, np.ndarray]]


def _has_other_lines(block: Block, n_rows: int) -> bool:
    """Whether the block has more lines than rows, not counting empty ones."""
    return n_rows < sum(map(bool, block.data.splitlines()))


def _parsed(location: Location, layout: NumberColumns | VectorColumn | TextColumn) -> _Checked:
    for block in blocks(location, layout.first_line, layout.quoted_after):
        rows = layout.parse(block, location)
        if b'"' in block.data and _has_other_lines(block, len(rows)):
            list(layout.grid.rows(block, location))  # pyarrow lets a stray quote swallow the rows after it.
        yield block, rows


def _left_out(chosen: Dimensions, blank: list[int]) -> list[int]:
    """The columns that are no dimensions, besides those that the user has skipped and those of ids."""
    header = chosen.header
    others = set(range(len(header.headings))).difference(chosen.columns, blank, header.skipped, header.index_columns)
    return [column for column in others if folded(header.keys[column]) != "id" and header.keys[column] != "0"]


def _matrix(top: Top, header: Header) -> Source:
    """The vectors, with the doubts that arise while they are checked."""
    location, (numbers, blank) = top.location, numeric_columns(top, header.excluded)
    chosen = choose_dimensions(header, numbers)
    layout = number_layout(top, chosen.columns, blank)
    first_rows, gap, totals = np.empty((0, len(layout.columns))), "", ""

    def checked() -> _Checked:
        nonlocal first_rows, gap, totals
        sums, n_rows, last = np.zeros(len(layout.columns)), 0, None
        for block, rows in _parsed(location, layout):
            if block.line == layout.first_line:
                first_rows = rows[: dimension_doubts.SAMPLE_ROWS]
            if not gap and len(layout.columns) < top.grid.width and _has_other_lines(block, len(rows)):
                gap = text_doubts.about_gaps(layout, block, location)
            if len(rows):
                sums, n_rows, last = sums + rows.sum(axis=0), n_rows + len(rows), (block, rows[-1])
            yield block, rows
        totals = text_doubts.about_last_row(*last, sums, n_rows) if last else ""

    def first_cells(column: int) -> tuple[str, ...]:
        return top.columns[column][: dimension_doubts.SAMPLE_CELLS]

    with np.errstate(all="ignore"):
        source = TextSource(location, layout, checked())
        heading = text_doubts.about_first_row(top, first_rows) if header.options.header is None else ""
    source.doubt = totals or heading or dimension_doubts.about_other_series(chosen)
    source.dimensions = chosen.names
    source.doubt_of_width = dimension_doubts.about_dimensions(chosen, lambda: first_rows, first_cells)
    source.note = ". Also, ".join(
        filter(None, [dimension_doubts.note_on_choice(chosen, _left_out(chosen, blank)), gap])
    )
    return source


def _source(location: Location, layout: NumberColumns | VectorColumn | TextColumn | None) -> Source:
    return TextSource(location, layout, _parsed(location, layout)) if layout else no_rows(location, np.float64)


def _vector_column(top: Top, column: int) -> Source:
    layout = VectorColumn(top.grid, column)
    first = next(blocks(top.location, layout.first_line, layout.quoted_after))
    return _source(top.location, replace(layout, dim=layout.parse(first, top.location).shape[1]))


def _wants_codes(options: Options) -> bool:
    return options.holds_codes or options.format in CODE_READINGS


def arrays(location: Location, options: Options) -> dict[str, Source]:
    """Each column of whole vectors, by its heading or number; or else the file's one matrix, or its codes."""
    if options.first_release:
        return {"": _source(location, first_release_layout(location, options.header))}
    if _wants_codes(options) and not has_a_value_per_bit(location):
        return {"": _source(location, code_column(location, "", options))}
    if not options.format and options.header is None and word_vectors.holds_words(location):
        return word_vectors.arrays(location, options)
    if not (top := read_top(location, options.header)):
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
    """The vectors or codes in one column, whatever the others hold."""
    if _wants_codes(options):
        codes = _source(location, code_column(location, key, options))
        if not len(codes) or not codes.read(0, 1).item().lstrip().startswith(("[", "{")):
            return codes
    if not (top := read_top(location, options.header)):
        return no_rows(location, np.float64)
    column = top.find(key)
    if not any(cell[-1:] in ("]", "}", ")") for cell in top.columns[column]):
        raise InputError(
            f"{location}: column {key!r} holds {top.columns[column][0][:40]!r}, not vectors like [0.1, 0.2]; for a "
            "column per dimension give the file alone. Text must be turned into embeddings first; codes need --packed"
        )
    return _vector_column(top, column)
