"""Filters on item columns. A null never passes a comparison, as in SQL."""

import re
from dataclasses import dataclass
from functools import reduce
from operator import and_
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import acero, compute

from distimvh.errors import InputError
from distimvh.index.rows.conditions import OPERATORS, read_condition, respelled, suggestion
from distimvh.index.rows.fetch import find_field, item_schema
from distimvh.sources.tables.casts import ARROW_ERRORS, is_text
from distimvh.storage.items import read_items
from distimvh.storage.segment import StoredShard
from distimvh.storage.snapshot import Snapshot

_ISO_DATE = r"^\d{4}-\d\d"


@dataclass(frozen=True, eq=False)
class Filter:
    expression: compute.Expression
    fields: tuple[pa.Field, ...]
    shapes: tuple[tuple[str, str], ...] = ()  # Text columns, and a pattern that all their values must have.

    def mask(self, shard: StoredShard) -> np.ndarray:
        items = read_items(shard, self.fields)
        for name, pattern in self.shapes:
            if len(odd := items[name].filter(compute.invert(compute.match_substring_regex(items[name], pattern)))):
                raise InputError(
                    f"column {name!r} holds text, such as {odd[0].as_py()!r}, that < and > would not order as numbers "
                    "or dates; store plain numbers, or dates as 2024-01-31"
                )
        try:
            passed = _evaluate(self.expression, items)
        except ARROW_ERRORS as error:
            raise _unusable(error, self.fields) from None
        return passed.combine_chunks().fill_null(False).to_numpy(zero_copy_only=False)


def _evaluate(expression: compute.Expression, table: pa.Table) -> pa.ChunkedArray:
    source = acero.Declaration("table_source", acero.TableSourceNodeOptions(table))
    return acero.Declaration("project", acero.ProjectNodeOptions([expression]), [source]).to_table(use_threads=False)[0]


def _unusable(error: Exception, fields: Any) -> InputError:
    columns = ", ".join(f"{field.name} ({field.type})" for field in fields)
    return InputError(f"the filter cannot be applied: {str(error).splitlines()[0]}; the columns are {columns}")


def _scalar(field: pa.Field, value: str) -> pa.Scalar:
    """A value in the column's type, except that integers may be compared with a fraction."""
    is_fraction = pa.types.is_integer(field.type) and not re.fullmatch(r"-?\d+", value)
    return pa.scalar(value).cast(pa.float64() if is_fraction else field.type)


def _not_a_value(text: str, value: str, field: pa.Field, schema: pa.Schema) -> InputError:
    meant = respelled(text, schema.names)
    remedy = suggestion(meant) if meant and meant != [read_condition(text, schema.names)] else "correct the filter"
    return InputError(f"column {field.name!r} holds {field.type} values, and {value!r} is not one; {remedy}")


def _parse(text: Any, schema: pa.Schema, shapes: list[tuple[str, str]]) -> compute.Expression:
    if isinstance(text, compute.Expression):
        return text
    column, operator, values = read_condition(text, schema.names)
    field, scalars = find_field(schema, column), []
    for value in values:
        try:
            scalar = _scalar(field, value)
            scalars.append(scalar.cast(field.type) if operator == "in" else scalar)
        except ARROW_ERRORS:
            raise _not_a_value(text, value, field, schema) from None
    if operator == "in":
        return compute.field(field.name).isin(pa.array(scalars, field.type))
    (value,) = values
    if is_text(field.type) and operator[0] in "<>" and re.match(r"[-+.]?\d", value):
        # Alphabetical order is right only for ISO dates, and for digits that are padded to one length.
        digits = rf"^\d{{{len(value)}}}$" if value.isdecimal() else r"^\b$"
        shapes.append((field.name, _ISO_DATE if re.match(_ISO_DATE, value) else digits))
    return OPERATORS[operator](compute.field(field.name), scalars[0])


def _binds(expression: compute.Expression, fields: list[pa.Field]) -> bool:
    try:
        _evaluate(expression, pa.schema(fields).empty_table())
    except ARROW_ERRORS:
        return False
    return True


def make_filter(snapshot: Snapshot, where: Any) -> Filter:
    """From a pyarrow expression, a condition as text, or a list of them that must all hold."""
    schema, shapes = item_schema(snapshot), list[tuple[str, str]]()
    expression = reduce(
        and_, (_parse(part, schema, shapes) for part in (where if isinstance(where, list | tuple) else [where]))
    )
    try:
        kind = _evaluate(expression, schema.empty_table()).type
    except ARROW_ERRORS as error:
        raise _unusable(error, schema) from None
    if not pa.types.is_boolean(kind):
        raise InputError(f"the filter gives {kind} values, not true or false; compare it with something")
    # An expression does not list its columns. It needs those without which it does not bind.
    fields = list(schema)
    needed = [field for field in fields if not _binds(expression, [other for other in fields if other is not field])]
    return Filter(expression, tuple(needed or fields[-1:]), tuple(shapes))
