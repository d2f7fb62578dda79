"""The arrays in a table of typed columns, whichever format stores it.

Each column is an array under its own name. The columns of numbers together are the array "", where the table has no
better claim to vectors. The arrays that are not secondary are those that the table's path alone may mean.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa

from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.sources import dimension_doubts, hidden_vectors
from distimvh.sources.base import BLOCK_BYTES, FileSource, Options, Source, parsing
from distimvh.sources.dimensions import Dimensions, choose_dimensions, is_outnumbered
from distimvh.sources.format_names import NUMBER_TYPES
from distimvh.sources.formats import arrow_values, dimension_columns
from distimvh.sources.formats.arrow_files import file_version
from distimvh.sources.formats.arrow_values import SAMPLE_ROWS, CellContent, CellForm
from distimvh.sources.formats.encoded_vectors import ByteForm, byte_form_of
from distimvh.sources.formats.raw import RawSource, no_rows
from distimvh.sources.formats.vector_cells import Refusal, refusal
from distimvh.sources.headings import is_like_a_vector
from distimvh.sources.tables.kinds import is_bytes, is_text

_BATCH_BYTES = 2 << 20
_LEAST_WIDE_ROWS = 4096  # In a batch with a column per dimension, since each column of it has a fixed cost.
_cursor = threading.local()  # A group decodes only from its start, so each thread goes on from its last read.


def ends_early(location: Location, row: int) -> InputError:
    return InputError(f"{location}: ends at row {row:,}, before its footer says; copy or write it again")


class TypedTable(ABC):
    """A file of typed columns, in groups of rows. It holds no open handle and no data."""

    location: Location
    groups: np.ndarray  # Where each group starts, and the end.
    kind: str  # What errors call such a file.
    has_small_groups = False  # Whether a group is decoded whole, and so makes a good block.

    def version(self) -> Hashable:
        """Changes when the file does."""
        return file_version(self.location)

    @abstractmethod
    def batches(self, first_group: int, columns: list[str], rows: int) -> Iterator[tuple[int, list[pa.Array]]]:
        """From a group to the end: each batch's first row, and its columns. `rows` is the preferred length."""

    def first_rows(self, column: str, n_rows: int) -> pa.Array:
        """Up to `n_rows` cells from the top of a table that has rows."""
        for _, (values,) in self.batches(0, [column], n_rows):
            if len(values):
                values[:n_rows].validate(full=True)
                return values[:n_rows]
        raise ends_early(self.location, 0)

    def first_cells(self, column: str) -> list[object]:
        """A column's first few cells as Python values, if their type could hide a vector."""
        with parsing(self.location, self.kind):
            return dimension_columns.python_cells(self.first_rows(column, dimension_doubts.SAMPLE_CELLS))

    def form_of(self, column: str, kind: pa.DataType) -> CellForm:
        return arrow_values.form_of(kind, lambda n_rows: self.first_rows(column, n_rows))


class _TypedColumns(FileSource):
    """Some columns of a table as one array."""

    def __init__(self, table: TypedTable, columns: list[str]) -> None:
        self.location, self.name = table.location, str(table.location)
        self.table, self.columns = table, columns

    def __len__(self) -> int:
        return int(self.table.groups[-1])

    @abstractmethod
    def _rows(self, columns: list[pa.Array], refuse: Refusal) -> np.ndarray:
        """Return the cells of `self.columns`, for one or more rows, as (n, dim)."""

    @cached_property
    def chunks(self) -> tuple[int, ...]:  # type: ignore[override]
        return int(np.diff(self.table.groups).max(initial=1)), *self.shape[1:]

    @property
    def block_rows(self) -> int:
        return max(1, BLOCK_BYTES // 2 // max(self.row_bytes, 1))

    @property
    def _batch_rows(self) -> int:
        return max(1, _BATCH_BYTES // max(self.row_bytes, 8))

    def edges(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        edges = super().edges(start, stop)
        return np.union1d(edges, self.table.groups.clip(start, edges[-1])) if self.table.has_small_groups else edges

    def read(self, start: int, stop: int) -> np.ndarray:
        key = self.location.url, self.columns, self.table.version()
        group = int(self.table.groups.searchsorted(start, "right")) - 1
        last, batches, row, end, columns = vars(_cursor).pop("state", (None, None, 0, 0, []))
        if last != key or start < row or end < self.table.groups[group]:
            batches, row, end = self.table.batches(group, self.columns, self._batch_rows), 0, 0
        pieces, done = [np.empty((0, self.dim), self.dtype)], start
        while done < stop:
            if end <= done:
                row, columns = next(batches, (stop, []))
                if row > done:
                    raise ends_early(self.location, done)
                end = row + len(columns[0])
                continue
            high = min(stop, end)
            wanted = [values[done - row : high - row] for values in columns]
            with parsing(self.location, self.table.kind):
                pieces.append(self._rows(wanted, refusal(self.name, done)))
            done = high
        if stop < len(self):
            _cursor.state = key, batches, row, end, columns
        return np.concatenate(pieces)


class _OneColumn(_TypedColumns):
    """One column. Its cells are looked at only once its shape is asked for, since that may take a request."""

    def __init__(self, table: TypedTable, field: pa.Field, read_as: str | None) -> None:
        super().__init__(table, [field.name])
        self.type, self._read_as = arrow_values.plain_type(field.type), read_as

    @cached_property
    def byte_form(self) -> ByteForm | None:
        """How the cells hold vectors as bytes or base64, if they do and the user has named the numbers' type."""
        if self._read_as not in NUMBER_TYPES or not (is_text(self.type) or is_bytes(self.type)):
            return None
        return byte_form_of(self.table.first_cells(self.columns[0]), self._read_as)

    def nested_advice(self, least_dim: int = 2) -> str:
        """Which path leads to vectors inside the cells. Empty if none does."""
        if arrow_values.is_vector_type(self.type) or not (self.type.num_fields or is_text(self.type)):
            return ""
        cells = self.table.first_cells(self.columns[0])
        return hidden_vectors.nested_advice(self.location, self.columns[0], cells, least_dim)

    def advice(self) -> str:
        if self.dtype.kind in "biuf":
            return ""
        heading, cells = self.columns[0], self.table.first_cells(self.columns[0])
        return self.nested_advice() or dimension_doubts.about_unread_cells(self.location, heading, cells)

    @cached_property
    def form(self) -> CellForm:
        if self.byte_form:
            return CellForm(CellContent.VECTOR, self.byte_form.dtype, (self.byte_form.dim,))
        with parsing(self.location, self.table.kind):
            return self.table.form_of(self.columns[0], self.type)

    @cached_property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return len(self), *self.form.row_shape

    @cached_property
    def dtype(self) -> np.dtype:  # type: ignore[override]
        return self.form.dtype

    def is_ragged_list_of_integers(self) -> bool:
        """As tokens and classes are."""
        if pa.types.is_fixed_size_list(self.type) or not pa.types.is_integer(arrow_values.list_levels(self.type)[1]):
            return False
        with parsing(self.location, self.table.kind):
            return len(set(arrow_values.cell_lengths(self.table.first_rows(self.columns[0], SAMPLE_ROWS)))) > 1

    def _rows(self, columns: list[pa.Array], refuse: Refusal) -> np.ndarray:
        if self.byte_form:
            columns[0].validate(full=True)
            return self.byte_form.rows(columns[0], refuse)
        return arrow_values.rows_of(columns[0], self.form, refuse)


class _ColumnPerDimension(_TypedColumns):
    """Columns of numbers, side by side."""

    def __init__(self, table: TypedTable, schema: pa.Schema, chosen: Dimensions) -> None:
        super().__init__(table, [chosen.header.headings[column] for column in chosen.columns])
        self._chosen, self._types = chosen, [arrow_values.plain_type(schema.field(n).type) for n in chosen.columns]
        self.shape, self.dimensions = (len(self), len(chosen.columns)), chosen.names
        self.dtype = np.result_type(*map(arrow_values.number_type, set(self._types)))
        self.doubt = dimension_doubts.about_other_series(chosen)
        self.warning = dimension_doubts.warning_on_choice(chosen, set(chosen.numbers) - set(chosen.columns))

    @cached_property
    def doubt_of_width(self) -> str:  # type: ignore[override]
        """Found only when it is asked for, since that takes a read."""

        def first_rows() -> np.ndarray:
            return self.load(0, min(len(self), dimension_doubts.SAMPLE_ROWS))

        def first_cells(column: int) -> list[object]:
            return self.table.first_cells(self._chosen.header.headings[column])

        return dimension_doubts.about_dimensions(self._chosen, first_rows, first_cells, self._types)

    @property
    def _batch_rows(self) -> int:
        return max(super()._batch_rows, min(_LEAST_WIDE_ROWS, self.block_rows))

    def _rows(self, columns: list[pa.Array], refuse: Refusal) -> np.ndarray:
        by_column = np.empty((self.dim, len(columns[0])), self.dtype)
        for out, name, values in zip(by_column, self.columns, columns, strict=True):
            values.validate(full=True)
            out[:] = arrow_values.numbers_in(values, 1, refuse, f" in column {name!r}")
        return np.ascontiguousarray(by_column.T)


def _vector_columns(columns: list[_OneColumn], names_of_rows: set[str]) -> list[_OneColumn]:
    """Return the columns with a type of vectors. Flat lists are preferred, labels come last, and tokens never count."""
    typed = [column for column in columns if arrow_values.is_vector_type(column.type)]
    typed = [column for column in typed if column.columns[0] not in names_of_rows] or typed
    if sum(column.columns[0] not in names_of_rows for column in columns) > 1:
        typed = [column for column in typed if not column.is_ragged_list_of_integers()]
    return [column for column in typed if len(arrow_values.list_levels(column.type)[0]) == 1] or typed


def _text_vector_columns(columns: list[_OneColumn], least_dim: int) -> list[_OneColumn]:
    texts = [column for column in columns if is_text(column.type) and not column.byte_form]
    return [column for column in texts if column.form.cells is CellContent.VECTOR and column.dim >= least_dim]


def _encoded_columns(table: TypedTable, columns: list[_OneColumn], number_type: str | None) -> list[_OneColumn]:
    """Return the columns that hold vectors of `number_type` as bytes or base64."""
    headings = {number: column.columns[0] for number, column in enumerate(columns) if column.byte_form}
    found = hidden_vectors.encoded_columns(headings, lambda number: table.first_cells(headings[number]), number_type)
    return [columns[number] for number in found]


def _doubt_about_nested(main: _OneColumn, others: list[_OneColumn]) -> str:
    """A short list, such as a box, is not the vector if a longer one lies inside another column."""
    heading = main.columns[0]
    nested = [] if is_like_a_vector(heading) else [column for column in others if column.type.num_fields]
    advice = next(filter(None, (column.nested_advice(main.dim + 1) for column in nested)), "")
    return advice and f"has lists in column {heading!r}, and longer ones; {advice}, or take these as FILE:{heading}"


def one_column(table: TypedTable, field: pa.Field, options: Options) -> Source:
    """Return one column of a table that has rows."""
    return _OneColumn(table, field, options.format)


def _without_rows(location: Location, schema: pa.Schema) -> dict[str, Source]:
    """An empty table's types are whatever its writer made of no values, so any column may be the vectors."""
    found: dict[str, Source] = {}
    for field in schema:
        levels, inner = arrow_values.list_levels(field.type)
        dtype = arrow_values.number_type(inner) if arrow_values.is_number(inner) else np.float32
        dim = getattr(levels[-1], "list_size", 0) if levels else 0
        found[field.name] = RawSource(location, (0, dim), dtype, 0)
        found[field.name].is_secondary = not arrow_values.is_vector_type(field.type)
    return found or {"": no_rows(location)}


def arrays_in(table: TypedTable, schema: pa.Schema, options: Options) -> dict[str, Source]:
    """Each array by its key."""
    if not table.groups[-1]:
        return _without_rows(table.location, schema)
    columns = {field.name: _OneColumn(table, field, options.format) for field in schema if field.name}
    header = dimension_columns.header_of(schema, options, table.location)
    skipped = {header.headings[column] for column in header.skipped}
    names_of_rows = {header.headings[column] for column in header.names_of_rows}
    wanted = [column for name, column in columns.items() if name not in skipped]
    contents = [column for column in wanted if column.columns[0] not in names_of_rows]
    numbers = [column for column in dimension_columns.numeric_columns(schema) if column not in header.excluded]

    lists = _vector_columns(wanted, names_of_rows)
    has_named_lists = any(is_like_a_vector(column.columns[0]) for column in lists)
    main = lists if has_named_lists else _encoded_columns(table, contents, options.format) or lists
    main = main or _text_vector_columns(contents, max(len(numbers), 1))
    if len(main) == 1 and is_outnumbered(header, numbers, main[0].columns[0], main[0].dim):
        main = []
    found: dict[str, Source] = {}
    if not main and len(numbers) > 1:
        found[""] = _ColumnPerDimension(table, schema, choose_dimensions(header, numbers))
    elif not main:
        main = [column for column in contents if arrow_values.is_vector_type(column.type)] or contents
    elif len(main) == 1:
        number = header.headings.index(main[0].columns[0])
        main[0].doubt = dimension_columns.doubt_about_lists(schema, header, number, main[0].dim)
        if not options.by_position:
            main[0].doubt = _doubt_about_nested(main[0], contents) or main[0].doubt
    for column in columns.values():
        column.is_secondary = column not in main
    return found | columns
