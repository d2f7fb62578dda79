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
from distimvh.sources.tables.beside import IdRule
from distimvh.sources.tables.raw_files import OpenedFile, TableFile, in_pieces
from distimvh.sources.text import TOP_ROWS
from distimvh.sources.text_blocks import StrayQuoteError
from distimvh.sources.text_layout import TableTop, find_top, headed_top, top_for, uncommented
from distimvh.sources.text_separators import first_rows

_WORDS_PER_BLOCK = 1 << 16


def id_column(top: TableTop, key: str, rule: IdRule) -> int | None:
    """Return the column that `key` names, or else the one headed id, a data frame's index, or the only column."""
    headings = [heading.casefold() for heading in top.layout.headings]
    if key.isdecimal() and int(key) < top.layout.width:  # A number, even if some heading spells it.
        return int(key)
    if key or "id" in headings:
        return top.find(key or "id")
    is_only = top.layout.width == 1 and (rule is IdRule.NEEDED or not headings)
    return 0 if rule is not IdRule.NONE and (headings[:1] == [""] or is_only) else None


def _plainly_lacks_ids(top: TableTop, file: TableFile) -> bool:
    """Whether a table's header is one of other columns, and no other line could be a header with `id`."""
    if top.layout.width == 1:
        return file.vectors.is_kept(top.heading(0)) and top.heading(0).casefold() != "id"
    rows, separator, _ = first_rows(file.location, spaces=False)
    lines = [row.line for row in rows[:TOP_ROWS] if "id" in uncommented(row, separator).names]
    is_value = len(lines) > 1 and lines[0] >= top.layout.first_line  # It recurs, as the code of a language may.
    return bool(top.heading(0)) and (not lines or is_value)


def _top_of(file: TableFile) -> TableTop | None:
    """Return the top of a table of items. A file that also holds the vectors is read in their layout."""
    options = file.vectors.options_of(file.location)
    if file.vectors.files and not options.holds_codes and not options.by_column:
        return top_for(file.location, options, file.key)
    headed = None if file.key or file.vectors.ids is IdRule.NEEDED else headed_top(file.location)
    if headed and (file.vectors.ids is IdRule.NONE or _plainly_lacks_ids(headed, file)):
        return headed
    known = {"0": {""}, "": {"id", ""}}.get(file.key, set())
    top = find_top(file.location, file.key, known=known, by_name=True)
    return headed if headed and headed.layout.width > 1 and top and not top.layout.headings else top


def _no_id_heading(file: TableFile) -> InputError:
    name = file.location.name
    advice = f"name the column of ids as {name}:NAME, or by its number from 0, as {name}:0"
    if file.vectors.ids is IdRule.NEEDED:
        return InputError(f"{file.location}: no column is headed id; {advice}")
    advice = "" if file.vectors.ids is IdRule.NONE else f", or {advice}"
    return InputError(f"{file.location}: has no header; give each column a heading that is no number{advice}")


def _check_header(file: TableFile, top: TableTop, ids: int | None, n_rows: int) -> None:
    """Refuse a file whose number of rows shows that its first line was mistaken."""
    if ids is None and n_rows + 1 == file.vectors.n_rows:
        raise _no_id_heading(file)
    if ids is not None and not top.layout.headings and n_rows - 1 == file.vectors.n_rows:
        name, heading = file.location.name, top.rows[0].cell(ids)
        advice = f"give {name}:{heading}" if heading and not heading.isdecimal() else "head the column of ids with id"
        if file.vectors.ids is IdRule.OPTIONAL:
            advice += f", or {name}:- if no column holds ids"
        raise InputError(
            f"{file.location}: has one row more than the {file.vectors.n_rows:,} vectors; if line "
            f"{top.layout.first_line} is a header, {advice}"
        )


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
            return OpenedFile(in_pieces(iter(()), file.schema_if_blank, file.folder))
        ids = id_column(top, file.key, file.vectors.ids)
        if ids is None and (file.vectors.ids is IdRule.NEEDED or not top.layout.headings):
            raise _no_id_heading(file)
        names = top.layout.headings or [f"column{number}" for number in range(top.layout.width)]
        schema = pa.schema((name, pa.large_string()) for name in names)
        if not top.rows:
            return OpenedFile(in_pieces(iter(()), schema, file.folder), ids)
        layout, warning = _with_quotes_settled(file.location, top.layout)
        tables = _tables(file.location, layout, schema)
        first = next(tables, schema.empty_table())
        left_out = file.vectors.vector_columns(first, ids)
        kept = [number for number in range(len(schema)) if number not in left_out]
        if not kept:
            return OpenedFile(in_pieces(iter(()), pa.schema([]), file.folder))
        pieces = in_pieces((table.select(kept) for table in chain([first], tables)), schema, file.folder)
    opened = OpenedFile(pieces, None if ids is None else kept.index(ids), warning)
    _check_header(file, top, ids, len(opened))
    return opened


def open_word_items(file: TableFile) -> OpenedFile:
    """Read the words of a GloVe or word2vec file, as ids."""
    with file.watched.reading():
        words = pa.table({"id": read_words(file.location)})
    blocks = (words.slice(start, _WORDS_PER_BLOCK) for start in range(0, len(words), _WORDS_PER_BLOCK))
    return OpenedFile(in_pieces(blocks, words.schema, file.folder), id_column=0)
