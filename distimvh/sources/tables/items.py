"""Item tables: an `id` column of text, other columns, or both.

The columns' names and types are settled first. Then each piece is converted, and its values checked, when it is read.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from distimvh.errors import InputError
from distimvh.progress import log
from distimvh.sources.base import Source
from distimvh.sources.files import is_path, split_key
from distimvh.sources.headings import is_like_an_id
from distimvh.sources.tables import cells
from distimvh.sources.tables.beside import SAMPLE_ROWS, Beside, IdRule
from distimvh.sources.tables.casts import ARROW_ERRORS, cast_table, plain
from distimvh.sources.tables.id_text import id_text, warn_of_floats
from distimvh.sources.tables.item_table import ItemTable
from distimvh.sources.tables.kinds import stored_type
from distimvh.sources.tables.later_columns import n_first_columns, with_columns
from distimvh.sources.tables.opening import NO_IDS, open_table
from distimvh.sources.tables.pairing import check_rows
from distimvh.sources.tables.raw import RawTable, Watched
from distimvh.sources.tables.raw_files import HERE, Readers


class _ItemColumn(NamedTuple):
    """Where a column of the items comes from, and what it becomes."""

    number: int | None  # None for a later column of the index that this table lacks.
    field: pa.Field
    is_untyped: bool = False
    decimal_commas: bool = False


@dataclass(frozen=True)
class _ConvertedPiece:
    """`raw` has one piece, which begins at `first_row` of the whole table."""

    name: str
    raw: RawTable
    first_row: int
    columns: dict[str, _ItemColumn]

    def __len__(self) -> int:
        return len(self.raw)

    def slice(self, start: int, stop: int) -> "_ConvertedPiece":
        raw = replace(self.raw, pieces=(self.raw.pieces[0].slice(start, stop),))
        return replace(self, raw=raw, first_row=self.first_row + start)

    def read(self, columns: Sequence[str]) -> pa.Table:
        chosen = [self.columns[name] for name in columns]
        found = iter(self.raw.columns(numbers) if (numbers := _numbers(chosen)) else ())
        converted = [
            pa.nulls(len(self), column.field.type) if column.number is None else self._converted(next(found), column)
            for column in chosen
        ]
        return pa.table(converted, schema=pa.schema(column.field for column in chosen))

    def _converted(self, raw: pa.ChunkedArray, column: _ItemColumn) -> pa.Array | pa.ChunkedArray:
        if column.field.name == "id":
            return id_text(raw, self.name, self.first_row)
        values = plain(raw)
        try:
            if column.is_untyped:
                values = cells.parsed(values, column.field, column.decimal_commas)
            return cast_table(pa.table({column.field.name: values}), pa.schema([column.field]))[0]
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None


def _numbers(columns: Sequence[_ItemColumn]) -> list[int]:
    return [column.number for column in columns if column.number is not None]


def _own_columns(raw: RawTable, id_column: int | None, name: str) -> dict[str, _ItemColumn]:
    """The columns that are kept, by their names in lower case, with any `id` first."""
    columns = {} if id_column is None else {"id": _ItemColumn(id_column, pa.field("id", pa.large_string()))}
    for number, field in enumerate(raw.schema):
        if number != id_column and field.name:  # A column without a heading is a data frame's index, or empty.
            if field.name.casefold() in columns:
                raise InputError(f"{name}: has two columns that would be called {field.name!r}; rename one")
            stored = pa.field(field.name, stored_type(field.type))
            columns[field.name.casefold()] = _ItemColumn(number, stored, field.name in raw.untyped)
    return columns


def _find_marks(raw: RawTable, numbers: list[int]) -> list[cells.Marks]:
    return [cells.marks_in(plain(column)) for column in raw.columns(numbers)]


def _find_evidence(raw: RawTable, numbers: list[int], commas: list[bool]) -> list[cells.Evidence]:
    return list(map(cells.evidence_in, map(plain, raw.columns(numbers)), commas))


def _with_commas(raw: RawTable, columns: list[_ItemColumn], name: str, readers: Readers) -> list[_ItemColumn]:
    """Settle each column's decimal mark. Beside decimal commas, 1.250 may be either of two numbers, and is refused."""
    numbers = _numbers(columns)
    by_piece = readers.run(_find_marks, [(piece, numbers) for piece in raw.split()])
    marks = list(zip(columns, zip(*by_piece, strict=True), strict=True))
    with_commas = [column.field.name for column, its in marks if any(each.comma for each in its)]
    unclear = [column.field.name for column, its in marks if cells.has_unclear_points(its)]
    if with_commas and unclear:
        raise InputError(
            f"{name}: column {with_commas[0]!r} has decimal commas, so the points in column {unclear[0]!r} may divide "
            "thousands; save the table without thousands separators, and with one decimal mark"
        )
    return [column._replace(decimal_commas=cells.has_decimal_commas(its)) for column, its in marks]


def _with_inferred_types(raw: RawTable, columns: list[_ItemColumn], name: str, readers: Readers) -> list[_ItemColumn]:
    numbers, commas = _numbers(columns), [column.decimal_commas for column in columns]
    evidence = readers.run(_find_evidence, [(piece, numbers, commas) for piece in raw.split()])
    typed = []
    for column, its in zip(columns, zip(*evidence, strict=True), strict=True):
        kind = cells.inferred_type(its, f"{name}: column {column.field.name!r}")
        typed.append(column._replace(field=column.field.with_type(kind)))
    return typed


def _matched(own: dict[str, _ItemColumn], schema: pa.Schema, name: str) -> dict[str, _ItemColumn]:
    """The columns of an index's schema, and then those that the table adds."""
    first = schema.names[: n_first_columns(schema)]
    if lacking := next((column for column in first if column.casefold() not in own), None):
        raise InputError(
            f"{name}: has columns {', '.join(column.field.name for column in own.values())}, but the index has "
            f"{', '.join(schema.names)}; give it a column {lacking!r}, which may be empty"
        )
    matched = {}
    for field in schema:
        matched[field.name.casefold()] = own.get(field.name.casefold(), _ItemColumn(None, field))._replace(field=field)
    return matched | {folded: column for folded, column in own.items() if folded not in matched}


def _typed(raw: RawTable, columns: list[_ItemColumn], n_settled: int, name: str, readers: Readers) -> list[_ItemColumn]:
    """Return `columns` with a decimal mark for each that came as text, and past the first `n_settled` a type too."""
    found = {column.number: column for column in columns if column.is_untyped}
    if found:
        found = {column.number: column for column in _with_commas(raw, list(found.values()), name, readers)}
    if unsettled := [found[column.number] for column in columns[n_settled:] if column.is_untyped]:
        found |= {column.number: column for column in _with_inferred_types(raw, unsettled, name, readers)}
    return [found.get(column.number, column) for column in columns]


def _warn_of_floats(raw: RawTable, id_column: int | None, name: str) -> None:
    if id_column is not None and raw.schema.field(id_column).name in raw.untyped:
        top = replace(raw, pieces=(raw.pieces[0].slice(0, min(SAMPLE_ROWS, len(raw.pieces[0]))),))
        warn_of_floats(plain(top.columns([id_column])[0]).drop_null(), name)


def _warn_of_unused_ids(columns: dict[str, _ItemColumn], name: str) -> None:
    if like := next((column.field.name for column in columns.values() if is_like_an_id(column.field.name)), None):
        log.warning(
            "%s: no column is headed id, so the rows get no ids; if %r holds them, call it id, or give FILE:%s",
            *(name, like, like),
        )


def open_items(
    data: Any, source: Source, schema: pa.Schema | None = None, readers: Readers = HERE
) -> tuple[ItemTable, tuple[Watched, ...]]:
    """One row for each row of `source`, with any `id` first, and the files.

    With an index's `schema`, the table has its columns and types, and then any that are new. FILE:- has no ids, and may
    turn out to have no columns at all.
    """
    name = str(data) if is_path(data) else "the item table"
    raw, id_column = open_table(data, name, Beside.of(source, schema), readers)
    own, has_no_ids = _own_columns(raw, id_column, name), is_path(data) and split_key(data)[1] == NO_IDS
    if not own and has_no_ids and schema is None:
        return ItemTable(pa.schema([]), ()), ()
    if not own:
        raise InputError(f"{name}: has no id column, and no other column besides any vectors; give a table of items")
    if "id" in own and schema is not None and "id" not in schema.names:
        raise InputError(
            f"{name}: has ids, but the index has none, and an index has ids on all rows or on none; leave them out or "
            "rename their column, or build the index again with ids"
        )
    if "id" in own and has_no_ids:
        raise InputError(f"{name}: has a column id, which is the name of the ids; leave out :-, or rename that column")
    check_rows(raw, source, name)
    _warn_of_floats(raw, id_column, name)
    if "id" not in own and schema is None and not has_no_ids:
        _warn_of_unused_ids(own, name)
    n_settled = 0 if schema is None else len(schema)
    wanted = own if schema is None else _matched(own, schema, name)
    typed = _typed(raw, list(wanted.values()), n_settled, name, readers)
    added = [column.field for column in typed[n_settled:]]
    if schema is not None and added:
        names = ", ".join(repr(field.name) for field in added)
        log.warning("%s: the index gains a column for %s, which is null in earlier rows", name, names)
    columns, pieces, row = {column.field.name: column for column in typed}, [], 0
    for piece in raw.split():
        pieces.append(_ConvertedPiece(name, piece, row, columns))
        row += len(piece)
    return ItemTable(pa.schema(added) if schema is None else with_columns(schema, added), tuple(pieces)), raw.watched


def read_ids(data: Any) -> pa.Array:
    """Ids as text, from a file, a table or a sequence."""
    name = str(data) if is_path(data) else "the ids"
    raw, column = open_table(data, name)
    assert column is not None
    _warn_of_floats(raw, column, name)
    return id_text(raw.columns([column])[0], name)


def read_columns(
    data: Any, inferred: Sequence[str], typed: Mapping[str, pa.DataType]
) -> tuple[pa.Table, pa.Table | None]:
    """Read a table's `id` with the columns `inferred`; and the columns `typed`, if there are any, under those names.

    Names match in any letter case. In a text file, the cells of a `typed` column are parsed as its given type.
    If other columns are asked for, the table needs no ids. Its `id` then has Arrow's null type.
    """
    name = str(data) if is_path(data) else "the query items"
    asked = pa.schema((str(column), pa.null()) for column in [*inferred, *typed])
    raw, id_column = open_table(data, name, Beside(schema=asked, ids=IdRule.OPTIONAL if asked else IdRule.NEEDED))
    _warn_of_floats(raw, id_column, name)
    ids = _ItemColumn(id_column, pa.field("id", pa.null() if id_column is None else pa.large_string()))
    numbers = {heading.casefold(): number for number, heading in enumerate(raw.schema.names)} | {"id": id_column}

    def find(wanted: str, text_type: pa.DataType | None = None) -> _ItemColumn:
        if (number := numbers.get(str(wanted).casefold())) is None:
            raise InputError(f"{name}: has no column {wanted!r}; it has {', '.join(raw.schema.names)}")
        if str(wanted).casefold() == "id":
            return ids
        field = raw.schema.field(number)
        is_untyped = field.name in raw.untyped
        kind = text_type if is_untyped and text_type is not None else stored_type(field.type)
        return _ItemColumn(number, pa.field(field.name, kind), is_untyped)

    def read(columns: list[_ItemColumn], n_settled: int) -> pa.Table:
        by_name = {column.field.name: column for column in _typed(raw, columns, n_settled, name, HERE)}
        return _ConvertedPiece(name, raw, 0, by_name).read([column.field.name for column in columns])

    others = {column.number: column for column in map(find, inferred) if column.number != id_column}
    shown = read([ids, *others.values()], 0)
    used = {wanted: read([find(wanted, kind)], 1)[0] for wanted, kind in typed.items()}
    return shown, pa.table(used) if used else None


def read_row_numbers(path: str) -> np.ndarray:
    """Row numbers from a file: one per line, perhaps under a heading, or an array."""
    lines = read_ids(path)
    headed = len(lines) and lines[0].as_py().strip().casefold() in ("row", "rows")
    try:
        return cells.trimmed(lines[1:] if headed else lines).cast(pa.int64()).to_numpy()
    except ARROW_ERRORS as error:
        raise InputError(f"{path}: rows must be whole numbers ({error}); for ids use --ids") from None
