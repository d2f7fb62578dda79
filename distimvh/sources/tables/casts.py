"""Giving a table the types of another, without changing any value.

Arrow's "safe" cast turns 7 into true, 1e300 into infinity and a time into its day. Here a cast stands only if the two
types hold the same sort of thing, and casting back gives the values that went in.
"""

from decimal import Decimal
from uuid import UUID

import numpy as np
import pyarrow as pa
from pyarrow import compute, types

from distimvh.errors import InputError
from distimvh.sources.tables.kinds import is_bytes, is_list, is_text, is_uuid, stored_type
from distimvh.sources.tables.values import python_values

ARROW_ERRORS = (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError)
_EXACT_INTEGERS = 2.0**53  # Below this, float64 holds every whole number.


def plain(column: pa.ChunkedArray) -> pa.Array:
    """A column as one array, in the type that an index would keep it in."""
    kind = stored_type(column.type)
    return pa.chunked_array([_cast(chunk, kind) for chunk in column.chunks], kind).combine_chunks()


def uuid_text(values: pa.Array) -> pa.Array:
    """UUIDs in their usual spelling, 8-4-4-4-12."""
    storage = values.storage
    digits = storage.buffers()[1].to_pybytes()[16 * storage.offset : 16 * (storage.offset + len(storage))].hex()
    rows = np.insert(np.frombuffer(digits.encode(), np.uint8).reshape(-1, 32), [8, 12, 16, 20], ord("-"), axis=1)
    spelled = pa.Array.from_buffers(pa.binary(36), len(rows), [None, pa.py_buffer(np.ascontiguousarray(rows))])
    return compute.if_else(storage.is_null(), None, spelled.cast(pa.large_string()))


def cast_table(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table's columns, by name, in the order and types of `schema`. A value that would change is an error.

    Each value is judged alone, so a table may be cast in pieces.
    """
    columns = []
    for field in schema:
        try:
            chunks = [_cast(chunk, field.type) for chunk in table[field.name].chunks]
        except ARROW_ERRORS as error:
            raise _refusal(field, error) from None
        columns.append(pa.chunked_array(chunks, field.type))
    return pa.table(columns, schema=schema)


def parse_cells(cells: pa.Array, field: pa.Field) -> pa.Array:
    """Cells of a text file as values of the field's type. One that the type cannot hold as written is an error."""
    try:
        values = cells.cast(field.type)
        if types.is_integer(field.type) or types.is_floating(field.type) or types.is_decimal(field.type):
            _check_unchanged(cells, values, compute.match_substring_regex(cells, r"^[-+]?0[\dxX]"))
        if types.is_floating(field.type):
            _check_digits(cells, values)
    except ARROW_ERRORS as error:
        raise _refusal(field, error) from None
    return values


def _refusal(field: pa.Field, cause: Exception) -> InputError:
    return InputError(f"column {field.name!r} must hold {field.type} values ({cause}); correct them, or their type")


def _cast(values: pa.Array, kind: pa.DataType) -> pa.Array:
    if values.type == kind:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), kind)
    if types.is_dictionary(values.type):
        if types.is_string_view(values.type.value_type) or types.is_binary_view(values.type.value_type):
            return _cast(plain(pa.chunked_array([values.dictionary])).take(values.indices), kind)
        return _cast(values.dictionary_decode(), kind)
    if types.is_run_end_encoded(values.type):
        return _cast(compute.run_end_decode(values), kind)
    if is_uuid(values.type) and is_text(kind):
        return uuid_text(values).cast(kind)
    if is_uuid(kind) and is_text(values.type):
        return pa.ExtensionArray.from_storage(kind, _uuid_bytes(values))
    if types.is_dictionary(kind):
        return _cast(values, kind.value_type).dictionary_encode().cast(kind)
    if isinstance(values.type, pa.BaseExtensionType):
        return _cast(values.storage, kind)
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, _cast(values, kind.storage_type))
    if _sort_of(values.type) != _sort_of(kind):
        raise pa.ArrowTypeError(f"these are {values.type}")
    if is_list(kind) and is_list(values.type):
        return _cast_lists(values, kind)
    if types.is_struct(kind):
        return _cast_structs(values, kind)
    if types.is_nested(kind):
        _check_members(values, kind)
        return values.cast(kind)
    cast = _converted(values, kind, safe=True)
    if _sort_of(kind) != "text":  # Between text and bytes, Arrow changes nothing or refuses.
        _check_unchanged(values, cast, _differs(values, _converted(cast, values.type, safe=False)))
    return cast


def _sort_of(kind: pa.DataType) -> str:
    """What a type's values are. Going from one sort to another takes a guess: a unit, a zone or a spelling."""
    if is_text(kind) or is_bytes(kind):
        return "text"
    if types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind) or types.is_boolean(kind):
        return "number"
    if types.is_timestamp(kind) and kind.tz:
        return "instant"
    if types.is_timestamp(kind) or types.is_date(kind):
        return "date and time without a zone"
    if types.is_time(kind):
        return "time of day"
    if types.is_duration(kind):
        return "duration"
    if types.is_struct(kind):
        return "struct"
    return "list" if types.is_nested(kind) and not types.is_union(kind) else str(kind)


def _uuid_bytes(texts: pa.Array) -> pa.Array:
    try:
        return pa.array([None if text is None else UUID(text).bytes for text in texts.to_pylist()], pa.binary(16))
    except ValueError as error:
        raise pa.ArrowInvalid(str(error)) from None


def _cast_lists(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """The lists are made anew, since Arrow cannot cast between all their layouts."""
    lengths = compute.list_value_length(values).fill_null(0).to_numpy()
    members = _cast(values.flatten(), kind.value_type)
    offsets = pa.array(np.r_[0, np.cumsum(lengths)], pa.int64())
    return pa.LargeListArray.from_arrays(offsets, members, mask=values.is_null()).cast(kind)


def _cast_structs(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Fields are matched by name, and null where they are missing."""
    found = {field.name: members for field, members in zip(values.type, values.flatten(), strict=True)}
    cast = [_cast(found.pop(field.name, pa.nulls(len(values))), field.type) for field in kind]
    for name, members in found.items():
        if members.null_count < len(members):
            raise pa.ArrowTypeError(f"their field {name!r} would be dropped")
    return pa.StructArray.from_arrays(cast, fields=list(kind), mask=values.is_null())


def _check_members(values: pa.Array, kind: pa.DataType) -> None:
    """Try the cast on what a map, or a list that becomes one, holds."""
    if types.is_map(values.type):
        entries = values.cast(pa.list_(values.type.field(0))).flatten()
        for members, field in zip(entries.flatten(), kind.field(0).type, strict=False):
            _cast(members, field.type)
    else:
        _cast(values.flatten(), kind.field(0).type)


def _converted(values: pa.Array, kind: pa.DataType, *, safe: bool) -> pa.Array:
    """Arrow's cast, by way of another type where it has no direct one, or one that does not round correctly."""
    if types.is_decimal(values.type) and types.is_floating(kind):
        values = values.cast(pa.string())
    elif types.is_float16(values.type):
        values = values.cast(pa.float64())
    elif types.is_integer(values.type) and types.is_decimal(kind):
        values = values.cast(pa.decimal128(20))
    return values.cast(kind, safe=safe)


def _differs(first: pa.Array, second: pa.Array) -> pa.Array:
    """Where two arrays of one type differ. NaN is the same as NaN."""
    if not types.is_floating(first.type):
        return compute.not_equal(first, second)
    first, second = first.cast(pa.float64()), second.cast(pa.float64())
    return compute.and_not(compute.not_equal(first, second), compute.and_(first.is_nan(), second.is_nan()))


def _check_unchanged(values: pa.Array, cast: pa.Array, changed: pa.Array) -> None:
    if (row := compute.index(changed, True).as_py()) >= 0:
        before, after = (python_values(array[row : row + 1])[0] for array in (values, cast))
        raise pa.ArrowInvalid(f"{before} would become {after}")


def _check_digits(cells: pa.Array, values: pa.Array) -> None:
    """Floats must agree with their cells to the last digit written, or as far as float64 tells fractions apart."""
    wide = cells.cast(pa.float64())
    as_printed = values if types.is_float64(values.type) else values.cast(pa.string()).cast(pa.float64())
    is_huge = compute.greater_equal(compute.abs(wide), _EXACT_INTEGERS)
    underflows = compute.and_(compute.equal(wide, 0), compute.match_substring_regex(cells, r"^[^eE]*[1-9]"))
    doubtful = compute.or_(_differs(wide, as_printed), compute.or_(is_huge, underflows))
    for cell, value in zip(cells.filter(doubtful).to_pylist(), values.filter(doubtful).to_pylist(), strict=True):
        written, stored = Decimal(cell), Decimal(float(value))
        if written == stored:
            continue
        half_a_digit = Decimal("0.5").scaleb(int(written.as_tuple().exponent))
        if abs(written - stored) > half_a_digit:
            raise pa.ArrowInvalid(f"{cell} would become {value}")
