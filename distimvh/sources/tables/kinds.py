"""Arrow types, apart from how a writer chose to store them."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import pyarrow as pa
from pyarrow import types


def is_text(kind: pa.DataType) -> bool:
    return types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind)


def is_bytes(kind: pa.DataType) -> bool:
    tests = (types.is_binary, types.is_large_binary, types.is_binary_view, types.is_fixed_size_binary)
    return any(test(kind) for test in tests)


def is_number(kind: pa.DataType) -> bool:
    return types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)


def is_list(kind: pa.DataType) -> bool:
    return types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind) or _is_list_view(kind)


def _is_list_view(kind: pa.DataType) -> bool:
    return types.is_list_view(kind) or types.is_large_list_view(kind)


def is_uuid(kind: pa.DataType) -> bool:
    return getattr(kind, "extension_name", "") == "arrow.uuid"


def decoded(kind: pa.DataType) -> pa.DataType:
    """The type of the values of a dictionary or of runs; any other type as it is."""
    return kind.value_type if types.is_dictionary(kind) or types.is_run_end_encoded(kind) else kind


def with_members(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """A list, struct or map with the types of its members changed; any other type as it is."""
    if types.is_struct(kind):
        return pa.struct(field.with_type(change(field.type)) for field in kind)
    if types.is_map(kind):
        members = change(kind.key_type), change(kind.item_type)
        return kind if members == (kind.key_type, kind.item_type) else pa.map_(*members)
    if not is_list(kind):
        return kind
    member = kind.value_field.with_type(change(kind.value_type))
    if types.is_fixed_size_list(kind):
        return pa.list_(member, kind.list_size)
    return pa.list_(member) if types.is_list(kind) else pa.large_list(member)


def stored_type(kind: pa.DataType) -> pa.DataType:
    """The type in which an index keeps a column: one for all text, and one for all signed integers."""
    kind = _selectable(kind)
    if is_text(kind):
        return pa.large_string()
    return pa.int64() if types.is_signed_integer(kind) else kind


def _selectable(kind: pa.DataType) -> pa.DataType:
    """Without views and encodings, of which Arrow cannot always take rows. Nulls alone are taken for text."""
    kind = decoded(kind)
    if types.is_string_view(kind) or types.is_null(kind):
        return pa.large_string()
    return pa.large_binary() if types.is_binary_view(kind) else with_members(kind, _selectable)


def _widest(kind: pa.DataType) -> pa.DataType:
    """One type for all the ways to store a kind of value."""
    kind = decoded(getattr(kind, "storage_type", kind))
    if is_text(kind):
        return pa.large_string()
    if is_bytes(kind):
        return pa.large_binary()
    if is_list(kind):
        return pa.large_list(_widest(kind.value_type))
    if types.is_timestamp(kind) and kind.tz:
        return pa.timestamp(kind.unit, "UTC")
    return with_members(kind, _widest)


def _unified(name: str, kinds: Sequence[pa.DataType]) -> pa.DataType:
    return pa.unify_schemas([pa.schema({name: kind}) for kind in kinds], promote_options="permissive").types[0]


def common_type(name: str, kinds: Sequence[pa.DataType]) -> pa.DataType:
    """A type for a column that has these types in different parts. If there is none, Arrow's error says why."""
    kinds = [kind for kind in kinds if not types.is_null(kind)] or kinds
    if set(kinds) == {pa.int64(), pa.uint64()}:
        return pa.decimal128(20)
    if any(map(is_uuid, kinds)):
        if all(is_uuid(kind) or is_bytes(kind) for kind in kinds):
            return next(filter(is_uuid, kinds))
        kinds = [pa.large_string() if is_uuid(kind) else kind for kind in kinds]
    with suppress(pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError):
        return _unified(name, kinds)
    return _unified(name, [_widest(kind) for kind in kinds])
