"""Choosing among the ways to read a text table of items. Where its first lines leave a doubt, its length decides."""

from dataclasses import replace
from itertools import chain

import pyarrow as pa

from distimvh.errors import InputError
from distimvh.sources.tables.quotes import stray_quote
from distimvh.sources.tables.raw_files import OpenedFile, TableFile, in_pieces
from distimvh.sources.tables.text_header import TextLayout, layouts
from distimvh.sources.tables.text_items import TextTable, refuse_stray_quote


def _with_quotes_settled(file: TableFile, layout: TextLayout) -> TextLayout:
    """Many writers of TSV quote nothing. A quote that CSV's rules do not allow shows that this is one of theirs."""
    if layout.delimiter != "\t" or layout.first is None:
        return layout
    if (line := stray_quote(file.location, "\t", layout.first.line)) is None:
        return layout
    return replace(
        layout,
        has_quotes=False,
        quote_note=f"{file.location}: the quote on line {line:,} does not enclose a cell, so every quote in the file "
        "is kept as part of its text",
    )


def _read(file: TableFile, layout: TextLayout) -> OpenedFile:
    table = TextTable(file.location, layout)
    blocks = table.blocks()
    if (top := next(blocks, None)) is None:
        return OpenedFile(in_pieces(blocks, table.schema, file.folder), layout.id_column)
    left_out = file.vectors.vector_columns(top, layout.id_column)
    kept = [number for number in range(top.num_columns) if number not in left_out]
    schema = pa.schema(map(top.field, kept))
    pieces = in_pieces((block.select(kept) for block in chain([top], blocks)), schema, file.folder)
    return OpenedFile(pieces, kept.index(layout.id_column), layout.quote_note)


def _unnamed_header(file: TableFile, layout: TextLayout) -> InputError:
    assert layout.first
    heading = layout.first.cells[layout.id_column].strip()
    remedy = f"name the column of ids, as {file.location.name}:{heading}"
    if not heading or heading.isdecimal():
        remedy = "head the column of ids with 'id'"
    return InputError(
        f"{file.location}: has one row more than the {file.vectors.n_rows:,} vectors; if line {layout.first.line} is "
        f"a header, {remedy}"
    )


def _unconfirmed_header(file: TableFile, layout: TextLayout) -> InputError:
    assert layout.first
    return InputError(
        f"{file.location}: line {layout.first.line} holds 'id', but the lines above it look like rows too; give "
        f"{file.location.name}:id if it is the header, or else the number of the column of ids, as "
        f"{file.location.name}:0"
    )


def _best_reading(file: TableFile) -> OpenedFile:
    n_vectors = file.vectors.n_rows
    choices = layouts(file.location, file.key, spaces=bool(file.vectors.files))
    likeliest, *others = (_with_quotes_settled(file, layout) for layout in choices)
    opened = _read(file, likeliest)
    if len(opened) == n_vectors:
        return opened
    if n_vectors is None:
        if likeliest.is_unlikely:
            raise _unconfirmed_header(file, likeliest)
        return replace(opened, doubt=likeliest.doubt or opened.doubt)
    has_a_spare_row = not likeliest.has_header and len(opened) == n_vectors + 1
    if has_a_spare_row and file.vectors.files:  # The vectors were read from below a header.
        others.append(replace(likeliest, has_header=True))
    for number, layout in enumerate(others):
        folder = file.folder / f"other-{number}" if file.folder else None
        other = _read(replace(file, folder=folder), layout)
        if len(other) == n_vectors:
            return other
    refuse_stray_quote(file.location, likeliest)
    if likeliest.is_unlikely:
        raise _unconfirmed_header(file, likeliest)
    if has_a_spare_row:
        raise _unnamed_header(file, likeliest)
    return opened


def open_text_items(file: TableFile) -> OpenedFile:
    """A file of delimited text, in its likeliest reading. Every cell comes as text."""
    with file.watched.reading():
        return _best_reading(file)
