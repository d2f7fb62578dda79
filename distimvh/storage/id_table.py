"""A segment's (id hash, row) pairs, ordered by hash.

A hash's top bits choose a piece of the table, which one task writes. Its next bits choose a bucket, so that a lookup
reads only a few pages. A table never changes, so it may name rows that have since been dropped.
"""

from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from distimvh.locations import Location
from distimvh.ranges import concatenated
from distimvh.storage.ragged import SUMS, Ragged, flatten, open_ragged, write_ragged

ENTRY = np.dtype([("hash", "<u8"), ("row", "<i8")])
_NAME = "id-table"
_BUCKET_ENTRIES = 16
_LOOKUPS_AT_ONCE = 1 << 16


def hash_ids(ids: pa.Array) -> np.ndarray:
    raw = ids.view(pa.large_binary())
    chunks = (raw.slice(start, 1 << 16).to_numpy(zero_copy_only=False) for start in range(0, len(raw), 1 << 16))
    values = chain.from_iterable(chunks)
    return np.fromiter(map(xxh3_64_intdigest, values), np.uint64, len(raw))


def sorted_entries(hashes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the (hash, row) pairs in the order of their hashes. Equal hashes stay in the order given."""
    entries, order = np.empty(len(hashes), ENTRY), np.argsort(hashes, kind="stable")
    entries["hash"], entries["row"] = hashes[order], rows[order]
    return entries


def cuts_by_piece(hashes: np.ndarray, n_pieces: int) -> list[int]:
    """Return where each piece begins among ascending hashes, and the end. `n_pieces` is a power of two."""
    if n_pieces == 1:
        return [0, len(hashes)]
    firsts = np.array([piece * 2**64 // n_pieces for piece in range(n_pieces)], np.uint64)
    return [*hashes.searchsorted(firsts).tolist(), len(hashes)]


def _buckets(hashes: np.ndarray, n_pieces: int, n_buckets: int) -> np.ndarray:
    within_piece = hashes << np.uint64(n_pieces.bit_length() - 1)
    return (within_piece >> np.uint64(65 - n_buckets.bit_length())).astype(np.int64)


def _piece_name(piece: int, n_pieces: int) -> str:
    return _NAME if n_pieces == 1 else f"{_NAME}-{piece}"


def write_piece(folder: Location, piece: int, n_pieces: int, entries: np.ndarray) -> dict[str, str]:
    """Store one piece of a table from its sorted entries, and return its files' names and digests."""
    n_buckets, name = 1 << max(1, (len(entries) // _BUCKET_ENTRIES).bit_length()), _piece_name(piece, n_pieces)
    counts = np.bincount(_buckets(entries["hash"], n_pieces, n_buckets), minlength=n_buckets)
    offsets = ENTRY.itemsize * np.r_[0, np.cumsum(counts)]
    digests = write_ragged(folder / name, folder / (name + SUMS), offsets, entries.view(np.uint8))
    return dict(zip((name, name + SUMS), digests, strict=True))


@dataclass(frozen=True)
class IdTable:
    """The stored id table of the segment in `folder`."""

    folder: Location
    files: dict[str, str]  # The segment's `files`: digests by name.

    def look_up(self, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions in the ascending `hashes` that match, and the rows. The caller compares the ids."""
        n_pieces = sum(name.startswith(_NAME) for name in self.files) // 2
        cuts, found = cuts_by_piece(hashes, n_pieces), [(np.empty(0, np.int64), np.empty(0, np.int64))]
        for piece in np.flatnonzero(np.diff(cuts)).tolist():
            table, wanted = self._open(_piece_name(piece, n_pieces)), hashes[cuts[piece] : cuts[piece + 1]]
            if 2 * len(wanted) > table.n:  # Then looking the table's hashes up among the wanted is less work.
                positions, rows = _matches(wanted, flatten(table.take())[1].view(ENTRY))
                found.append((cuts[piece] + positions, rows))
                continue
            for start in range(0, len(wanted), _LOOKUPS_AT_ONCE):
                positions, rows = _in_buckets(table, wanted[start : start + _LOOKUPS_AT_ONCE], n_pieces)
                found.append((cuts[piece] + start + positions, rows))
        return np.concatenate([positions for positions, _ in found]), np.concatenate([rows for _, rows in found])

    def _open(self, name: str) -> Ragged:
        return open_ragged(*((self.folder / file, self.files[file]) for file in (name, name + SUMS)))


def _in_buckets(table: Ragged, hashes: np.ndarray, n_pieces: int) -> tuple[np.ndarray, np.ndarray]:
    offsets, payload = flatten(table.take(_buckets(hashes, n_pieces, table.n)))
    entries, asked = payload.view(ENTRY), np.repeat(np.arange(len(hashes)), np.diff(offsets) // ENTRY.itemsize)
    equal = entries["hash"] == hashes[asked]
    return asked[equal], entries["row"][equal]


def _matches(hashes: np.ndarray, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    firsts = hashes.searchsorted(entries["hash"])
    found = np.flatnonzero(hashes.take(firsts, mode="clip") == entries["hash"])
    entries, firsts = entries[found], firsts[found]
    counts = hashes.searchsorted(entries["hash"], "right") - firsts
    return concatenated(firsts, counts), np.repeat(entries["row"], counts)
