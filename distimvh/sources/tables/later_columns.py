"""An index's schema: the columns of its first table, and then those that later tables have added.

Every table must have the first. A later column is null in the rows of any table that lacks it.
"""

from collections.abc import Sequence

import pyarrow as pa

_N_FIRST = b"first_columns"  # In the schema's metadata, once a column has been added.


def n_first_columns(schema: pa.Schema) -> int:
    return int((schema.metadata or {}).get(_N_FIRST, len(schema)))


def with_columns(schema: pa.Schema, later: Sequence[pa.Field]) -> pa.Schema:
    return pa.schema([*schema, *later], {_N_FIRST: str(n_first_columns(schema))}) if later else schema


def merged(schema: pa.Schema, other: pa.Schema) -> pa.Schema | None:
    """`schema`, and the columns that only `other` has. None if the two give a column different types or spellings."""
    known = {field.name.casefold(): field for field in schema}
    if any(known.get(field.name.casefold(), field) != field for field in other):
        return None
    return with_columns(schema, [field for field in other if field.name.casefold() not in known])
