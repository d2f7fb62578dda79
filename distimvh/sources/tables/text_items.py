"""Item tables and id lists in text. Every cell is read as text; `cells` gives the columns their types."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import pyarrow as pa
from pyarrow import compute

from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.sources.base import TextLayout
from distimvh.sources.formats.text_rows import blocks_of, text_cells
from distimvh.sources.formats.word_vectors import read_words
from distimvh.sources.tables.raw_files import OpenedFile, TableFile, in_pieces
from distimvh.sources.text_blocks import StrayQuoteError
from distimvh.sources.text_layout import TableTop, find_top, top_for

_WORDS_PER_BLOCK = 1 << 16


def id_column(top: TableTop, key: str) -> int | None:
    """Return the column that `key` names, or else the one headed id, a data frame's index, or the only column."""
    headings = [heading.casefold() for heading in top.layout.headings]
    if key.isdecimal() and int(key) < top.layout.width:  # A number, even if some heading spells it.
        return int(key)
    if key or "id" in headings:
        return top.find(key or "id")
    return 0 if headings[:1] == [""] or top.layout.width == 1 else None


def _top_of(file: TableFile) -> TableTop | None:
    """Return the top of a table of items. A file that also holds the vectors is read in their layout."""
    options = file.vectors.options_of(file.location)
    if file.vectors.files and not options.holds_codes and not options.by_column:
        return top_for(file.location, options, file.key)
    known = {"0": {""}, "": {"id", ""}}.get(file.key, set())
    return find_top(file.location, file.key, known=known, by_name=True)


def _with_quotes_settled(location: Location, layout: TextLayout) -> tuple[TextLayout, str]:
    """Return the layout and a warning. Many writers of TSV quote nothing, which a stray quote anywhere shows."""
    try:
        if layout.separator == "\t":
            deque(blocks_of(location, replace(layout, has_quotes=True), is_strict=True), maxlen=0)
    except StrayQuoteError as error:
        cause = str(error).rpartition(";")[0]
        return replace(layout, has_quotes=False), f"{cause}, so every quote in the file is kept as part of its text"
    return layout, ""


def _tables(location: Location, layout: TextLayout, schema: pa.Schema) -> Iterator[pa.Table]:
    for block in blocks_of(location, layout, is_strict=True):
        first, *others = text_cells(block, layout).columns
        if layout.is_spaced:
            others = [compute.utf8_ltrim(column, " ") for column in others]
        if len(first):
            yield pa.table([first, *others], schema=schema)


def open_text_items(file: TableFile) -> OpenedFile:
    """Read a file of delimited text, without the columns that hold its vectors."""
    with file.watched.reading():
        if not (top := _top_of(file)):
            return OpenedFile(in_pieces(iter(()), pa.schema({"id": pa.large_string()}), file.folder), 0)
        if (ids := id_column(top, file.key)) is None:
            raise InputError(
                f"{file.location}: no column is headed id; name the column of ids as {file.location.name}:NAME, or by "
                f"its number from 0, as {file.location.name}:0"
            )
        names = top.layout.headings or [f"column{number}" for number in range(top.layout.width)]
        schema = pa.schema((name, pa.large_string()) for name in names)
        if not top.rows:
            return OpenedFile(in_pieces(iter(()), schema, file.folder), ids)
        layout, warning = _with_quotes_settled(file.location, top.layout)
        tables = _tables(file.location, layout, schema)
        first = next(tables, schema.empty_table())
        left_out = file.vectors.vector_columns(first, ids)
        kept = [number for number in range(len(schema)) if number not in left_out]
        pieces = in_pieces((table.select(kept) for table in chain([first], tables)), schema, file.folder)
    opened = OpenedFile(pieces, kept.index(ids), warning)
    if not layout.headings and len(opened) - 1 == file.vectors.n_rows:
        heading = top.rows[0].cell(ids)
        is_name = heading and not heading.isdecimal()
        raise InputError(
            f"{file.location}: has one row more than the {file.vectors.n_rows:,} vectors; if line {layout.first_line} "
            f"is a header, {f'give {file.location.name}:{heading}' if is_name else 'head the column of ids with id'}"
        )
    return opened


def open_word_items(file: TableFile) -> OpenedFile:
    """Read the words of a GloVe or word2vec file, as ids."""
    with file.watched.reading():
        words = pa.table({"id": read_words(file.location)})
    blocks = (words.slice(start, _WORDS_PER_BLOCK) for start in range(0, len(words), _WORDS_PER_BLOCK))
    return OpenedFile(in_pieces(blocks, words.schema, file.folder), id_column=0)
