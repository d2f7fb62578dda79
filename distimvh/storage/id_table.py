"""A segment's (id hash, row) pairs, in buckets by the hash's top bits, so that a lookup reads only a few pages."""

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from distimvh.locations import Location
from distimvh.storage.ragged import SUMS, Ragged, flatten, open_ragged, write_ragged

NAME = "id-table"
ENTRY = np.dtype([("hash", "<u8"), ("row", "<i8")])


def hash_ids(ids: pa.Array) -> np.ndarray:
    raw = ids.view(pa.large_binary())
    values = (value for start in range(0, len(raw), 1 << 16) for value in raw.slice(start, 1 << 16).to_pylist())
    return np.fromiter(map(xxh3_64_intdigest, values), np.uint64, len(raw))


def sorted_entries(hashes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    entries, order = np.empty(len(hashes), ENTRY), np.argsort(hashes, kind="stable")
    entries["hash"], entries["row"] = hashes[order], rows[order]
    return entries


def _buckets(hashes: np.ndarray, n_buckets: int) -> np.ndarray:
    return (hashes >> np.uint64(65 - n_buckets.bit_length())).astype(np.int64)


def write_id_table(folder: Location, entries: np.ndarray) -> dict[str, str]:
    n_buckets = 1 << max(1, (len(entries) // 16).bit_length())
    offsets = np.r_[0, np.cumsum(np.bincount(_buckets(entries["hash"], n_buckets), minlength=n_buckets))]
    digests = write_ragged(folder / NAME, folder / (NAME + SUMS), ENTRY.itemsize * offsets, entries.view(np.uint8))
    return dict(zip((NAME, NAME + SUMS), digests, strict=True))


def open_id_table(folder: Location, files: dict[str, str]) -> Ragged:
    return open_ragged((folder / NAME, files[NAME]), (folder / (NAME + SUMS), files[NAME + SUMS]))


def all_entries(table: Ragged) -> np.ndarray:
    return flatten(table.take())[1].view(ENTRY)


def look_up(table: Ragged, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each (position in `hashes`, row) with an equal hash. The caller must still compare the ids."""
    offsets, payload = flatten(table.take(_buckets(hashes, table.n)))
    entries, asked = payload.view(ENTRY), np.repeat(np.arange(len(hashes)), np.diff(offsets) // ENTRY.itemsize)
    equal = entries["hash"] == hashes[asked]
    return asked[equal], entries["row"][equal]
