"""Labels as people save them: a column, a row, lists of labels, or a 0/1 column for each class."""

import re
import unicodedata
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from distimvh.errors import InputError
from distimvh.locations import Location, PathLike
from distimvh.progress import log
from distimvh.sources import text
from distimvh.sources.files import is_path, split_key
from distimvh.sources.format_names import TEXT, extension_of
from distimvh.sources.headings import LABEL_HEADINGS, find_column
from distimvh.sources.tables.labels import Labels, from_array, from_matrix, from_sets
from distimvh.sources.text_layout import find_top
from distimvh.sources.vectors import as_array

_ROW_NAMES = {"", "id", "index", "row", "unnamed: 0"}
_WHOLE_NUMBER = re.compile(r"[+-]?\d+(\.0*|\.?\d*e[+-]\d+)", re.IGNORECASE)
_FLAGS = {"1": 1, "true": 1, "0": 0, "-1": 0, "false": 0}


def _canonical(label: str) -> str:
    """NumPy and data frames write class 3 as 3.0 or 3.0e+00."""
    if label.isdecimal():
        return label if label.isascii() else str(int(label))
    return str(int(float(label))) if _WHOLE_NUMBER.fullmatch(label) and float(label).is_integer() else label


def _split(cell: str) -> list[str]:
    """The labels in one cell, which may be a list such as `a;b` or `['a', 'b']`."""
    cell = cell.strip()
    listed = cell[:1] + cell[-1:] in ("[]", "{}")
    parts = re.split(r"[,;|]", cell[1:-1] if listed else cell)
    if len(parts) == 1 and all(word.isdigit() for word in parts[0].split()):
        parts = parts[0].split()
    quotes = "'\"" if listed else ""
    return [_canonical(part.strip().strip(quotes)) for part in parts]


def _is_spare_header(row: text.TextRow, counts: Counter[str]) -> bool:
    """Whether a first row, above as many rows as there must be labels, can hold no label. `counts` are by cell."""
    is_numbered = len(row.cells) > 2 and row.filled == [str(n) for n in range(len(row.filled))]
    is_unique = counts[row.filled[-1].casefold()] == 1 and not text.is_number(row.filled[0])
    return is_numbered or is_unique or row.filled[-1].casefold() in LABEL_HEADINGS


def _as_flags(cells: list[list[str]]) -> np.ndarray | None:
    """The cells as a 0/1 matrix, or None if they are not one."""
    flags = [[_FLAGS.get(_canonical(cell.strip().casefold()), 2) for cell in row] for row in cells]
    return np.array(flags, np.uint8) if len(set(map(len, flags))) == 1 and max(map(max, flags)) < 2 else None


def _from_table(location: Location, key: str, names: list[str], rows: list[text.TextRow]) -> Labels:
    """Labels from the column that `key` or a heading names, from 0/1 columns, or from a list in each row."""
    width = max(len(row.cells) for row in rows)
    used = [i for i in range(width) if any(row.cell(i) for row in rows)]
    columns = [i for i in used if not (i < len(names) and names[i].casefold() in _ROW_NAMES)]
    headed = [i for i, name in enumerate(names) if name.casefold() in LABEL_HEADINGS]
    cells = [[row.cell(i) for i in columns] for row in rows]
    if not key and len(columns) > 1 and (flags := _as_flags(cells)) is not None and not headed:
        labels, headings = from_matrix(flags, str(location)), [names[i] for i in columns if i < len(names)]
        named = len(set(headings)) == len(columns) and headings != list(labels.names)
        return replace(labels, names=tuple(headings), from_matrix=False) if named else labels
    ragged = len({len(row.filled) for row in rows}) > 1
    if key:
        columns = [find_column(key, names or [str(i) for i in range(width)], location)]
    elif len(headed) == 1 and len(names) > 1:
        columns = headed
    elif len(columns) != 1 and not (ragged and len(names) <= 1):  # Ragged rows are lists of labels.
        raise InputError(
            f"{location}: has {len(used)} columns, and which holds the labels is unclear; name it as "
            f"{location.name}:NAME, or by its number from 0, as {location.name}:{width - 1}"
        )
    if len(names) > 1 and (long := next((row for row in rows if "".join(row.cells[len(names) :]).strip()), None)):
        raise InputError(
            f"{location}: line {long.line:,} has more cells than the header; quote a cell with several labels"
        )
    return from_sets([label for i in columns if i < len(row.cells) for label in _split(row.cells[i])] for row in rows)


def _from_text(location: Location, key: str, n_rows: int) -> Labels:
    """Labels from delimited text that should describe `n_rows` rows."""
    with text.open_text(location) as file:
        content = text.decode(file.read(), location)
    counts = Counter(map(str.strip, re.split(r'[,;\t\r\n"]', content.casefold())))
    known = [name for name in (*LABEL_HEADINGS, "id") if counts[name] == 1]  # One that recurs is a label, as y is.
    if not (top := find_top(location, key or "0", header=False, known=known)) or not top.rows:
        return from_sets([])
    layout, names = top.layout, list(top.layout.headings)
    lines = list(text.rows_of(content, layout.separator, has_quotes=layout.has_quotes))
    rows = [row for row in lines if row.filled and row.line >= layout.first_line]
    if not key and len(rows) < min(4, n_rows) and len(rows[-1].filled) == n_rows:
        return from_sets(map(_split, rows[-1].filled))  # One row of labels.
    if not names and len(rows) == n_rows + 1 and _is_spare_header(rows[0], counts):
        names = [cell.strip() for cell in rows.pop(0).cells]
    above = max((row.line for row in lines if row.filled and rows and row.line < rows[0].line), default=0)
    with_blanks = [row for row in lines if row.line > above]
    if len(rows) < n_rows == len(with_blanks):
        log.warning("%s: its %s empty rows are taken for rows without a label", location, f"{n_rows - len(rows):,}")
        rows = with_blanks
    return _from_table(location, key, names, rows) if rows else from_sets([])


def _warn_of_similar_names(labels: Labels, location: Location) -> None:
    """Classes that differ only in letter case, Unicode form or a full stop were probably meant as one."""
    spellings: dict[str, str] = {}
    for name in labels.names:
        first = spellings.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
        if first != name:
            log.warning("%s: %r and %r are taken for different classes", location, first, name)


def _read_labels(path: PathLike, n_rows: int) -> Labels:
    """Labels from a text, columnar or array file, with an optional `:key`."""
    from distimvh.sources.tables.columnar import columnar_table

    location, key = split_key(path)
    if extension_of(location) in TEXT:
        labels = _from_text(location, key, n_rows)
        _warn_of_similar_names(labels, location)
        return labels
    if (table := columnar_table(location, key)) is not None:
        names = [name for name in table.column_names if name.casefold() not in _ROW_NAMES]
        headed = [name for name in names if name.casefold() in LABEL_HEADINGS] or names
        if not key and len(headed) != 1:
            raise InputError(f"{location}: has columns {', '.join(names)}; name the labels as {location.name}:COLUMN")
        column = find_column(key or headed[0], table.column_names, location)
        return from_array(table[column].to_pylist(), str(path), n_rows)
    source = as_array(path)
    if source.dtype.kind == "O":
        raise InputError(
            f"{source.name}: holds pickled objects, which are never loaded; save numbers or a string array"
        )
    return from_array(source.load(), source.name, n_rows)


def as_labels(data: Any, n_rows: int, of: str) -> Labels:
    """Labels for the `n_rows` rows of `of`."""
    name = str(data) if is_path(data) else "the labels"
    if is_path(data):
        data = _read_labels(data, n_rows)
    labels = data if isinstance(data, Labels) else from_array(data, name, n_rows)
    if len(labels) != n_rows:
        raise InputError(
            f"{name}: has {len(labels):,} rows, but {of} has {n_rows:,}; "
            "give one per row in the same order, with nothing below them"
        )
    return labels
