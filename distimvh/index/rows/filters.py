"""Filters on item columns. A null never passes a comparison, as in SQL.

Ids are stored as text. Where a filter compares them with numbers, they are read as the integers that they spell.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import reduce
from math import ceil, floor
from operator import and_
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import acero, compute

from distimvh.errors import InputError
from distimvh.index.rows.conditions import OPERATORS, read_condition
from distimvh.index.rows.fetch import item_schema
from distimvh.index.rows.filter_values import column_of, instant_of, scalar_of
from distimvh.index.rows.value_paths import ValuePath
from distimvh.sources.tables.casts import ARROW_ERRORS
from distimvh.sources.tables.kinds import is_text
from distimvh.storage.items import read_column, read_items
from distimvh.storage.segment import StoredShard
from distimvh.storage.snapshot import Snapshot

_ISO_DATE = r"^\d{4}-\d\d"
_INTEGER = r"^(0|-?[1-9]\d{0,37})$"
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?")
_ID_TYPES = (pa.int64(), pa.uint64(), pa.decimal128(38))
_LARGEST_ID = 10**38 - 1


@dataclass(frozen=True, eq=False)
class _Test:
    """One condition of a filter: an expression on the stored columns, or on the ids as numbers, or both."""

    fields: tuple[pa.Field, ...]
    expression: compute.Expression | None
    on_numbers: compute.Expression | None = None
    on_instants: compute.Expression | None = None  # Comes first, for text that holds only times with zones.
    shape: str | None = None  # A pattern that all values of a text column must have for `expression` to order them.
    path: ValuePath | None = None  # To the values that the one field stands for, if those lie inside a column.

    def mask(self, shard: StoredShard) -> np.ndarray:
        """Return which rows pass. A row with several values at the path passes if any of them does."""
        if self.path is None:
            return _as_mask(self._passed(read_items(shard, self.fields)))
        column = read_column(shard, self.path.column, None)
        values, owners = self.path.follow(column)
        mask = np.zeros(len(column), bool)
        if len(values):
            mask[owners[_as_mask(self._passed(pa.table({self.fields[0].name: values})))]] = True
        return mask

    def _passed(self, items: pa.Table) -> pa.ChunkedArray:
        if self.on_instants is not None:
            with suppress(pa.ArrowInvalid):
                return _evaluate(self.on_instants, items)
        odd = _first_unlike(items[0], self.shape) if self.shape else None
        if self.expression is not None and odd is None:
            return _evaluate(self.expression, items)
        if self.on_numbers is not None and (odd := _first_unlike(items["id"], _INTEGER)) is None:
            return _with_ids_as_numbers(self.on_numbers, items)
        if self.expression is None:
            raise InputError(
                f"the filter cannot be applied: it takes the ids for numbers, and {odd!r} is none; "
                "compare them with text"
            )
        raise InputError(
            f"column {self.fields[0].name!r} holds text, such as {odd!r}, that < and > would not order as numbers "
            "or dates; store plain numbers, or dates as 2024-01-31"
        )


@dataclass(frozen=True, eq=False)
class Filter:
    """A user's filter: conditions that a row's items must all pass."""

    tests: tuple[_Test, ...]

    def mask(self, shard: StoredShard) -> np.ndarray:
        masks = []
        for test in self.tests:
            try:
                masks.append(test.mask(shard))
            except ARROW_ERRORS as error:
                raise _unusable(error, test.fields) from None
        return reduce(and_, masks)


def _as_mask(passed: pa.ChunkedArray) -> np.ndarray:
    return passed.combine_chunks().fill_null(False).to_numpy(zero_copy_only=False)


def _first_unlike(texts: pa.ChunkedArray, pattern: str) -> str | None:
    row = compute.index(compute.match_substring_regex(texts, pattern), False).as_py()
    return texts[row].as_py() if row >= 0 else None


def _evaluate(expression: compute.Expression, table: pa.Table) -> pa.ChunkedArray:
    source = acero.Declaration("table_source", acero.TableSourceNodeOptions(table))
    return acero.Declaration("project", acero.ProjectNodeOptions([expression]), [source]).to_table(use_threads=False)[0]


def _with_ids_as_numbers(expression: compute.Expression, items: pa.Table) -> pa.ChunkedArray:
    """Evaluate `expression` with the ids cast to the first numeric type in which Arrow can compare them.

    Arrow compares neither uint64 nor decimals with a small int64. Floats come last for that case, being exact near such
    a number.
    """

    def evaluate(kind: pa.DataType) -> pa.ChunkedArray:
        return _evaluate(expression, items.set_column(items.column_names.index("id"), "id", items["id"].cast(kind)))

    for kind in _ID_TYPES:
        with suppress(*ARROW_ERRORS):
            return evaluate(kind)
    return evaluate(pa.float64())


def _unusable(error: Exception, fields: Any) -> InputError:
    columns = ", ".join(f"{field.name} ({field.type})" for field in fields)
    return InputError(f"the filter cannot be applied: {str(error).splitlines()[0]}; the columns are {columns}")


def _from_text(text: Any, schema: pa.Schema) -> _Test:
    column, operator, values = read_condition(text, schema.names)
    path = ValuePath.named(schema, column)
    if operator == "has" and not path.has_lists:
        raise InputError(
            f"column {path.name!r} holds {path.kind} values, not lists; compare it with =, or store it as lists, as "
            "Parquet and JSON Lines can"
        )
    if operator != "has" and path.has_lists:
        raise InputError(f"column {path.name!r} holds lists; write the filter as {path.name} has VALUE")
    if pa.types.is_nested(path.kind):
        raise InputError(f"column {path.name!r} holds {path.kind} values; name one field, as {path.name}.FIELD")
    test = _comparison(pa.field(path.name, path.kind), "=" if operator == "has" else operator, values)
    return replace(test, path=path) if path.steps else test


def _comparison(field: pa.Field, operator: str, values: tuple[str, ...]) -> _Test:
    scalars = []
    kind = getattr(field.type, "storage_type", field.type)
    for value in values:
        try:
            scalar = scalar_of(field, value)
            scalars.append(scalar.cast(kind) if operator == "in" else scalar)
        except ARROW_ERRORS:
            raise InputError(
                f"column {field.name!r} holds {field.type} values, and {value!r} is not one; correct the filter"
            ) from None
    if operator == "in":
        return _checked(_Test((field,), column_of(field).isin(pa.array(scalars, kind))))
    (value,) = values
    test = _checked(_Test((field,), OPERATORS[operator](column_of(field), scalars[0])))
    if not (is_text(field.type) and operator[0] in "<>" and re.match(r"[-+.]?\d", value)):
        return test
    if field.name == "id" and _NUMBER.fullmatch(value):
        test = replace(test, on_numbers=_id_comparison(operator, Decimal(value)))
    if (instant := instant_of(value)) is not None:
        test = replace(test, on_instants=OPERATORS[operator](column_of(field).cast(instant.type), instant))
    # Alphabetical order is right only for ISO dates, and for digits that are padded to one length.
    digits = rf"^\d{{{len(value)}}}$" if value.isdecimal() else r"^\b$"
    return replace(test, shape=_ISO_DATE if re.match(_ISO_DATE, value) else digits)


def _id_comparison(operator: str, value: Decimal) -> compute.Expression:
    """Compare the ids with a whole number in place of `value`. The same ids pass, and none is rounded to a float."""
    bound = ceil(value) if operator in ("<", ">=") else floor(value)
    bound = max(-_LARGEST_ID, min(bound, _LARGEST_ID))
    return OPERATORS[operator](compute.field("id"), pa.scalar(bound, pa.decimal128(38)))


def _from_expression(expression: compute.Expression, schema: pa.Schema) -> _Test:
    """Make the test of a pyarrow expression. Arrow lists no columns, so we find which it cannot bind without."""
    printed = str(expression)
    named = [field for field in schema if field.name in printed]
    for fields in (named, list(schema)):
        for id_type in (pa.large_string(), *_ID_TYPES):
            typed = [field.with_type(id_type) if field.name == "id" else field for field in fields]
            if _binds(expression, typed):
                needed = [
                    field
                    for number, field in enumerate(fields)
                    if not _binds(expression, typed[:number] + typed[number + 1 :])
                ]
                _checked(_Test(tuple(typed), expression))
                chosen = tuple(needed) or (schema.field("id"),)
                return _Test(chosen, expression) if is_text(id_type) else _Test(chosen, None, expression)
    return _checked(_Test(tuple(schema), expression))  # Says why it does not bind.


def _binds(expression: compute.Expression, fields: list[pa.Field]) -> bool:
    try:
        _evaluate(expression, pa.schema(fields).empty_table())
    except ARROW_ERRORS:
        return False
    return True


def _checked(test: _Test) -> _Test:
    try:
        kind = _evaluate(test.expression, pa.schema(test.fields).empty_table()).type
    except ARROW_ERRORS as error:
        raise _unusable(error, test.fields) from None
    if not pa.types.is_boolean(kind):
        raise InputError(f"the filter gives {kind} values, not true or false; compare it with something")
    return test


def make_filter(snapshot: Snapshot, where: Any) -> Filter:
    """Make a filter from a pyarrow expression, a condition as text, or a list of either that must all hold."""
    schema, tests = item_schema(snapshot), []
    for part in where if isinstance(where, list | tuple) else [where]:
        read = _from_expression if isinstance(part, compute.Expression) else _from_text
        tests.append(read(part, schema))
    return Filter(tuple(tests))
