"""A row's fingerprint: 64 bits that stay the same as long as the row's vector and items do."""

from typing import TYPE_CHECKING

import numpy as np
from xxhash import xxh3_64_intdigest

from distimvh.index.rows.columns import fetch_column
from distimvh.kernels.rows import hash_rows
from distimvh.migrate.manifests import lacks_digests
from distimvh.storage.snapshot import Snapshot

if TYPE_CHECKING:
    import pyarrow as pa


def has_digests(snapshot: Snapshot, row: int) -> bool:
    """Whether the index has a digest of this row's vector. If not, the row's code stands for the vector."""
    return snapshot.manifest.settings.model is not None and not lacks_digests(snapshot.manifest, row)


def fingerprints(vectors: np.ndarray, items: "pa.Table | None") -> np.ndarray:
    """Return the fingerprints of some rows. `vectors` holds a digest for each, or a code.

    Nulls do not count, so a row keeps its fingerprint when the index gains a column.
    """
    hashes = vectors.astype(np.uint64) if vectors.ndim == 1 else hash_rows(vectors)[1]
    if items is None:
        return hashes
    names = sorted(items.column_names, key=str.casefold)
    columns = [_spelled(name.casefold(), items[name]) for name in names]
    texts = map("".join, zip(*columns, strict=True))
    return np.fromiter(map(xxh3_64_intdigest, map(str.encode, texts), hashes.tolist()), np.uint64, len(hashes))


def stored_fingerprints(snapshot: Snapshot, rows: np.ndarray) -> np.ndarray:
    """Return the fingerprints of one or more stored rows, deleted or not. All or none of them must have digests."""
    vectors = fetch_column(snapshot, rows, "digests" if has_digests(snapshot, rows[0]) else "codes")
    if snapshot.manifest.schema is None:
        return fingerprints(vectors, None)
    from distimvh.index.rows.fetch import fetch_items, item_schema

    return fingerprints(vectors, fetch_items(snapshot, rows, list(item_schema(snapshot))))


def _spelled(name: str, column: "pa.ChunkedArray") -> list[str]:
    values = column.cast(_with_times_as_counts(column.type)).to_pylist()
    return ["" if value is None else f"{name}={value!a}," for value in values]


def _with_times_as_counts(kind: "pa.DataType") -> "pa.DataType":
    """Return the type `kind` with integers in place of times.

    Python's own times have a narrower range than Arrow's, and a spelling that depends on what is installed.
    """
    import pyarrow as pa

    from distimvh.sources.tables.kinds import with_members

    if pa.types.is_temporal(kind):
        return pa.int32() if kind.bit_width == 32 else pa.int64()
    return with_members(kind, _with_times_as_counts)
