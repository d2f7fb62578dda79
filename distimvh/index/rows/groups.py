"""The group of each row, from its value in one item column.

A group is two int64 words that any task can compute from one shard, so groups compare across shards with no shared
table. A number or a time is its own bits, text or bytes their 128-bit digest, and a missing value its row's number.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import xxhash

from distimvh.cache import CACHE
from distimvh.errors import InputError
from distimvh.index.rows.fetch import find_field, item_schema
from distimvh.kernels.jit import frozen
from distimvh.storage.items import items_key, read_column
from distimvh.storage.segment import StoredShard
from distimvh.storage.snapshot import Snapshot

_NUMBER, MISSING = 0, 1  # The second word of groups that are not digests.


@dataclass(frozen=True)
class Grouping:
    """Rows with equal values of `field` are one group. A null or a NaN equals nothing."""

    field: pa.Field

    def key(self, shard: StoredShard) -> tuple[object, ...]:
        """Return the cache key of a shard's groups."""
        return "groups", self.field.name, shard.key, items_key(shard)

    def of(self, shard: StoredShard) -> np.ndarray:
        """The group at each of a shard's positions: int64, (n, 2)."""
        return CACHE.get(self.key(shard), lambda: groups_of(read_column(shard, self.field, None), shard.rows()))


def comparable_field(snapshot: Snapshot, name: str, option: str) -> pa.Field:
    """Return the field of the column that the user gave to `option`, which compares rows by their values there."""
    field = find_field(item_schema(snapshot), name)
    if pa.types.is_nested(getattr(field.type, "storage_type", field.type)):
        raise InputError(
            f"column {field.name!r} holds {field.type} values, which cannot be compared; give "
            f"--{option.replace('_', '-')} ({option}=) a column with one number, text or time in each row"
        )
    return field


def make_grouping(snapshot: Snapshot, column: str) -> Grouping | None:
    """The grouping by a column. None for the id, which makes each row a group of its own."""
    if not isinstance(column, str):
        raise InputError(f"per must be the name of one column, not {column!r:.80}")
    field = comparable_field(snapshot, column, "per")
    return None if field.name == "id" else Grouping(field)


def groups_of(column: pa.Array, rows: np.ndarray) -> np.ndarray:
    """Return the group of each value. `rows` are the numbers that stand for missing values."""
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if pa.types.is_primitive(column.type):
        groups = np.column_stack([_bits(column), np.full(len(column), _NUMBER)])
    else:
        groups = _digests(column)
    missing = column.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
    groups[missing, 0], groups[missing, 1] = rows[missing], MISSING
    return frozen(groups, np.int64)


def _bits(column: pa.Array) -> np.ndarray:
    """Return an int64 for each number, truth value or time. Equal values, and no others, give equal integers."""
    if pa.types.is_floating(column.type):
        values = column.to_numpy(zero_copy_only=False).astype(np.float64)
        return np.where(values == 0, 0, values.view(np.int64))  # −0.0 has other bits than 0.0.
    if pa.types.is_boolean(column.type):
        column = column.cast(pa.int8())
    integers = column.view(pa.type_for_alias(f"int{column.type.bit_width}"))
    return integers.fill_null(0).to_numpy().astype(np.int64, copy=False)


def _digests(column: pa.Array) -> np.ndarray:
    """Two int64 for each text, byte string or decimal. Each distinct value is hashed once."""
    if pa.types.is_decimal(column.type):
        column = column.view(pa.binary(column.type.byte_width))
    encoded = column.cast(pa.large_binary()).fill_null(b"").dictionary_encode()
    digests = b"".join(map(xxhash.xxh3_128_digest, encoded.dictionary.to_pylist()))
    return np.frombuffer(digests, "<i8").reshape(-1, 2).take(encoded.indices.to_numpy(), axis=0)
