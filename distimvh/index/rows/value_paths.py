"""The values that a filter names inside a column: a struct's field, a map's value, or the members of lists."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyarrow import compute, types

from distimvh.errors import InputError
from distimvh.index.rows.conditions import leading_name
from distimvh.index.rows.fetch import find_field
from distimvh.sources.tables.kinds import decoded, is_list, is_text


@dataclass(frozen=True)
class ValuePath:
    """The way from a stored column to plain values. `name` is the column's, and then each field's after a dot."""

    column: pa.Field
    name: str
    kind: pa.DataType  # Of the values at the end.
    steps: tuple[int | str | None, ...]  # A struct's field by number, a map's key, or None for the members of a list.

    @classmethod
    def named(cls, schema: pa.Schema, path: str) -> "ValuePath":
        """Find a column, or a path such as meta.lang. At each level the longest name wins, which may hold a dot."""
        number, rest = leading_name(path, schema.names) or (None, "")
        column = find_field(schema, path) if number is None else schema.field(number)
        name, kind = column.name, column.type
        steps: list[int | str | None] = []
        while rest or (is_list(kind) and not types.is_map(kind)):
            fields = [field.name for field in kind] if types.is_struct(kind) else []
            if types.is_map(kind) and is_text(decoded(kind.key_type)):
                steps.append(rest)
                name, kind, rest = f"{name}.{rest}", kind.item_type, ""
            elif is_list(kind) and not types.is_map(kind):
                steps.append(None)
                kind = kind.value_type
            elif found := leading_name(rest, fields):
                steps.append(found[0])
                name, kind, rest = f"{name}.{fields[found[0]]}", kind.field(found[0]).type, found[1]
            else:
                holds = f"its fields are {', '.join(fields):.200}" if fields else f"it holds {kind} values"
                raise InputError(f"column {name!r} has no field {rest!r}; {holds}")
        return cls(column, name, kind, tuple(steps))

    @property
    def has_lists(self) -> bool:
        """Whether a row may have any number of values here."""
        return None in self.steps

    def follow(self, values: pa.Array) -> tuple[pa.Array, np.ndarray]:
        """Return the values at this path in a column, and the position of each one's row."""
        owners = np.arange(len(values))
        for step in self.steps:
            if step is None:
                owners = np.repeat(owners, compute.list_value_length(values).fill_null(0).to_numpy())
                values = compute.list_flatten(values)
            elif isinstance(step, str):
                values = compute.map_lookup(values, pa.scalar(step, values.type.key_type), "last")
            else:
                values = compute.struct_field(values, [step])
        return values, owners
