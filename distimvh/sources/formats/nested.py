"""Paths into nested cells, such as `response.body.data.0.embedding`: names of fields, and places in lists from 0.

A name may hold dots itself, so at each level the longest name that the path starts with is taken.
"""

from collections.abc import Container, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute, types

from distimvh.sources.formats.arrow_values import plain_type, plain_values
from distimvh.sources.tables.kinds import is_list, is_text


def first_step(path: str, names: Container[str]) -> tuple[str, str] | None:
    """Split a path into the longest of `names` that it starts with, and the rest. None if it starts with none."""
    name = path
    while name and name not in names:
        name = name.rpartition(".")[0]
    return (name, path[len(name) + 1 :]) if name else None


def _place(path: str) -> tuple[int, str] | None:
    """Split a path into the place in a list that it starts with, and the rest."""
    step, _, rest = path.partition(".")
    return (int(step), rest) if step.isdecimal() and len(step) < 10 else None


def value_at(value: Any, path: str) -> Any:
    """Return what lies at `path` in parsed JSON, or None if nothing does."""
    while path:
        if isinstance(value, dict) and (field := first_step(path, value)):
            value, path = value[field[0]], field[1]
        elif isinstance(value, list) and (place := _place(path)) and place[0] < len(value):
            value, path = value[place[0]], place[1]
        else:
            return None
    return value


def value_without(value: Any, path: str) -> Any:
    """Return parsed JSON without the field at `path`, in every element of a list. None if nothing is left."""
    if not path:
        return None
    if isinstance(value, dict) and (field := first_step(path, value)):
        name, rest = field
        inner = value_without(value[name], rest)
        others = {key: each for key, each in value.items() if key != name}
        return (others or None) if inner is None else value | {name: inner}
    if isinstance(value, list) and (place := _place(path)):
        elements = [value_without(each, place[1]) for each in value]
        return elements if any(each is not None for each in elements) else None
    return value


def _elements(lists: pa.Array, place: int) -> pa.Array:
    """Each list's element at `place`, or null where a list is too short."""
    lengths = compute.list_value_length(lists).fill_null(0).to_numpy()
    return lists.flatten().take(pa.array(np.cumsum(lengths) - lengths + place, mask=lengths <= place))


def values_at(values: pa.Array, path: str) -> pa.Array | None:
    """Return what lies at `path` in each cell, with nulls where a cell lacks it. None if the type has no such path."""
    while path:
        values = plain_values(values)
        kind = values.type
        if types.is_struct(kind) and (field := first_step(path, kind.names)):
            values, path = compute.struct_field(values, [kind.names.index(field[0])]), field[1]
        elif types.is_map(kind) and is_text(kind.key_type):
            key, _, path = path.partition(".")
            values = compute.map_lookup(values, pa.scalar(key, kind.key_type), "first")
        elif is_list(kind) and (place := _place(path)):
            values, path = _elements(values, place[0]), place[1]
        else:
            return None
    return values


def type_without(kind: pa.DataType, path: str) -> pa.DataType | None:
    """Return a type without the field at `path`, or None if nothing is left. A map goes as a whole."""
    kind = plain_type(kind)
    if not path or types.is_map(kind):
        return None
    if types.is_struct(kind) and (step := first_step(path, kind.names)):
        fields = fields_without(list(kind), *step)
        return pa.struct(fields) if fields else None
    if is_list(kind) and (place := _place(path)):
        inner = type_without(kind.value_type, place[1])
        return None if inner is None else pa.large_list(inner)
    return kind


def fields_without(fields: list[pa.Field], name: str, rest: str) -> list[pa.Field]:
    """Return fields without what lies at the path `rest` inside the field `name`."""
    kinds = [type_without(field.type, rest) if field.name == name else field.type for field in fields]
    return [field.with_type(kind) for field, kind in zip(fields, kinds, strict=True) if kind is not None]


def leaves(value: Any, path: str, n_alike: int = 1) -> Iterator[tuple[str, Any, int]]:
    """Yield the path and the value of each flat list or single value in a nested cell, which lies at `path`.

    Of a list of objects or lists, only the first element is entered. The third value counts the leaves it stands for.
    """
    if isinstance(value, list) and value and isinstance(value[0], tuple):  # An Arrow map.
        value = {str(key): each for key, each in value}
    if isinstance(value, dict):
        for name, each in value.items():
            yield from leaves(each, f"{path}.{name}", n_alike)
    elif isinstance(value, list) and value and isinstance(value[0], dict | list):
        yield from leaves(value[0], f"{path}.0", n_alike * len(value))
    else:
        yield path, value, n_alike
