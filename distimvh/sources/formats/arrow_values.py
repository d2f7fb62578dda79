"""From an Arrow column to NumPy rows.

A cell holds a vector as a list of numbers, as Spark's struct, or as text; and a code as bytes. Any other column is a
one-dimensional array.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from math import prod

import numpy as np
import pyarrow as pa
from pyarrow import compute

from distimvh.errors import InputError
from distimvh.sources.base import RAW_BYTE
from distimvh.sources.formats.spark_vectors import first_size, is_spark_vector, spark_rows
from distimvh.sources.formats.vector_cells import Refusal, as_numbers, holds_vector_cells, refusal, vectors_in
from distimvh.sources.tables.kinds import decoded, is_bytes, is_list, is_text

SAMPLE_ROWS = 100  # How many of a column's first cells tell what it holds.
_REMEDY = "remove that row, or correct it"
_TEXT = np.dtypes.StringDType()


class CellContent(Enum):
    """What each cell of a column holds."""

    VECTOR = auto()
    BYTES = auto()
    VALUE = auto()


@dataclass(frozen=True)
class CellForm:
    """How a column reads as an array."""

    cells: CellContent
    dtype: np.dtype
    lengths: tuple[int, ...] = ()  # Of a cell's nested lists, from the outermost.
    is_mean: bool = False  # Whether the length is a footer's mean, and not the first row's.

    @property
    def row_shape(self) -> tuple[int, ...]:
        """Without leftover axes of length one."""
        return tuple(length for length in self.lengths if length != 1) or self.lengths[:1]


def plain_type(kind: pa.DataType) -> pa.DataType:
    """The type of the values themselves, under any extension or dictionary type."""
    return decoded(getattr(kind, "storage_type", kind))


def plain_values(values: pa.Array) -> pa.Array:
    """The values themselves, under any extension type or encoding."""
    values = getattr(values, "storage", values)
    if pa.types.is_run_end_encoded(values.type):
        return compute.run_end_decode(values)
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def is_number(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(kind) for test in tests)


def number_type(kind: pa.DataType) -> np.dtype:
    """Decimals are read as floats."""
    if pa.types.is_decimal(kind) or pa.types.is_null(kind):
        return np.dtype(np.float64)
    return pa.array([], kind).to_numpy(zero_copy_only=False).dtype


def list_levels(kind: pa.DataType) -> tuple[list[pa.DataType], pa.DataType]:
    """The types of a column's nested lists from the outermost, and that of their values."""
    levels, kind = [], plain_type(kind)
    while is_list(kind):
        levels.append(kind)
        kind = plain_type(kind.value_type)
    return levels, kind


def is_vector_type(kind: pa.DataType) -> bool:
    levels, inner = list_levels(kind)
    return is_number(inner) if levels else is_spark_vector(inner)


def cell_lengths(values: pa.Array) -> np.ndarray:
    """The lengths of those lists that are not null."""
    return compute.list_value_length(plain_values(values)).drop_null().to_numpy()


def _first_lengths(values: pa.Array, depth: int) -> tuple[int, ...]:
    """Return the first cell's length at each level of lists: at least 1, so that reading an empty cell names it."""
    lengths = []
    for _ in range(depth):
        values = plain_values(values)[:1].flatten()
        lengths.append(max(1, len(values)))
    return tuple(lengths)


def _text_form(sample: pa.Array) -> CellForm:
    if not holds_vector_cells(sample):
        return CellForm(CellContent.VALUE, _TEXT)
    try:
        dim = vectors_in(sample[:1], refusal("", 0)).shape[1]
    except InputError:
        cell = sample[0].as_py() or ""  # Reading the first row will say what is wrong with it.
        dim = max(1, len(cell.split("," if "," in cell else None)))
    return CellForm(CellContent.VECTOR, np.dtype(np.float64), (dim,))


def _bytes_form(sample: pa.Array) -> CellForm:
    """Some writers store text as bytes. Packed codes are as good as never all digits."""
    cells = sample.drop_null().cast(pa.large_binary())
    if not compute.match_substring_regex(cells, r"^\s*(0[xX]|-)?[0-9a-fA-F]*\s*$").false_count:
        return CellForm(CellContent.VALUE, _TEXT)
    return CellForm(CellContent.BYTES, RAW_BYTE, (max(1, len(cells[0].as_py())),))


def form_of(kind: pa.DataType, first_rows: Callable[[int], pa.Array]) -> CellForm:
    """How a column reads. `first_rows` gives up to so many cells, and is called only if the type leaves it open."""
    levels, inner = list_levels(kind)
    if levels and is_number(inner):
        if all(map(pa.types.is_fixed_size_list, levels)):
            return CellForm(CellContent.VECTOR, number_type(inner), tuple(level.list_size for level in levels))
        return CellForm(CellContent.VECTOR, number_type(inner), _first_lengths(first_rows(1), len(levels)))
    if levels or (inner.num_fields and not is_spark_vector(inner)):
        return CellForm(CellContent.VALUE, np.dtype(object))
    if is_spark_vector(inner):
        return CellForm(CellContent.VECTOR, np.dtype(np.float64), (max(1, first_size(plain_values(first_rows(1)))),))
    if is_text(inner):
        return _text_form(plain_values(first_rows(SAMPLE_ROWS)).cast(pa.large_string()))
    if is_bytes(inner):
        return _bytes_form(plain_values(first_rows(SAMPLE_ROWS)))
    if is_number(inner) and not pa.types.is_decimal(inner):
        return CellForm(CellContent.VALUE, number_type(inner))
    return CellForm(CellContent.VALUE, _TEXT)  # Decimals too, since floats would round a 64-bit code.


def _refuse_nulls(values: pa.Array, per_row: int, problem: str, refuse: Refusal) -> None:
    if values.null_count:
        raise refuse(compute.index(values.is_null(), True).as_py() // per_row, f"{problem}; {_REMEDY}")


def numbers_in(values: pa.Array, per_row: int, refuse: Refusal, place: str = "") -> np.ndarray:
    """Numbers, of which `per_row` belong to each row, as a flat array. `place` says where in a row they lie."""
    values = plain_values(values)
    _refuse_nulls(values, per_row, f"holds a null{place}", refuse)
    if pa.types.is_decimal(values.type):
        values = values.cast(pa.string())  # The direct cast does not give the nearest float.
    if is_text(values.type):
        return as_numbers(values, per_row, refuse).ravel()
    if not is_number(values.type):
        raise refuse(0, f"holds something other than a number{place}; {_REMEDY}")
    return values.to_numpy(zero_copy_only=False)


def _list_rows(values: pa.Array, form: CellForm, refuse: Refusal) -> np.ndarray:
    per_row = 1
    for length in form.lengths:
        values = plain_values(values)
        _refuse_nulls(values, per_row, "holds a null", refuse)
        if not is_list(values.type):
            raise refuse(0, f"is not a vector like those in the rows before it; {_REMEDY}")
        found = cell_lengths(values)
        if len(odd := np.flatnonzero(found != length)):
            row, count = int(odd[0]) // per_row, found[odd[0]]
            usual = f"the rows have {length:,} on average" if form.is_mean else f"row 0 has {length:,}"
            raise refuse(row, f"has {count:,} values, but {usual}; {_REMEDY}" if count else f"is empty; {_REMEDY}")
        values, per_row = values.flatten(), per_row * length
    return numbers_in(values, per_row, refuse)


def _byte_rows(values: pa.Array, width: int, refuse: Refusal) -> np.ndarray:
    values = values.cast(pa.large_binary())
    found = compute.binary_length(values).to_numpy()
    if len(odd := np.flatnonzero(found != width)):
        raise refuse(int(odd[0]), f"has {found[odd[0]]:,} bytes, but row 0 has {width:,}; {_REMEDY}")
    _, offsets, data = values.buffers()
    start = int(np.frombuffer(offsets, np.int64, 1, 8 * values.offset)[0])
    return np.frombuffer(data, RAW_BYTE, len(values) * width, start)


def _single_values(values: pa.Array, dtype: np.dtype, refuse: Refusal) -> np.ndarray:
    if dtype.kind in "biuf":
        return numbers_in(values, 1, refuse)
    if is_bytes(values.type):
        return np.array([cell.decode(errors="replace") for cell in values.to_pylist()], dtype)
    return values.to_numpy(zero_copy_only=False)


def rows_of(values: pa.Array, form: CellForm, refuse: Refusal) -> np.ndarray:
    """Return one or more cells as rows, (n, dim). In JSON, the cells' type may differ from that which gave `form`."""
    values.validate(full=True)  # An Arrow file's offsets are otherwise trusted.
    values, dim = plain_values(values), prod(form.lengths)
    _refuse_nulls(values, 1, "is null", refuse)
    if form.cells is CellContent.VALUE:
        rows = _single_values(values, form.dtype, refuse)
    elif form.cells is CellContent.BYTES:
        rows = _byte_rows(values, dim, refuse)
    elif is_text(values.type):
        rows = vectors_in(values, refuse, dim)
    elif is_spark_vector(values.type):
        rows = spark_rows(values, dim, refuse)
    else:
        rows = _list_rows(values, form, refuse)
    return rows.astype(form.dtype, copy=False).reshape(len(values), dim)
