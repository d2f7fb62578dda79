"""The deleted rows that segments still hold, as one ascending little-endian int64 file."""

import numpy as np

from distimvh.cache import CACHE
from distimvh.digests import digest_bytes
from distimvh.locations import Location
from distimvh.storage.files import identity, read_checked
from distimvh.storage.manifest import Tombstones


def tombstone_path(tombstones: Tombstones) -> str:
    return f"tombstones/{tombstones.name}"


def read_tombstones(root: Location, tombstones: Tombstones | None) -> np.ndarray:
    if tombstones is None:
        return np.empty(0, np.int64)
    file = root / tombstone_path(tombstones), tombstones.digest
    return CACHE.get(("tombstones", root.url), lambda: read_checked(*file).view("<i8"), version=identity(*file))


def write_tombstones(root: Location, epoch: int, rows: np.ndarray, written: set[str]) -> Tombstones | None:
    if not len(rows):
        return None
    data = rows.astype("<i8")
    digest = digest_bytes(data)
    tombstones = Tombstones(f"{epoch}-{digest}", digest, len(rows))
    written.add(tombstone_path(tombstones))
    (root / tombstone_path(tombstones)).write(data)
    return tombstones


def among(rows: np.ndarray, ascending: np.ndarray) -> np.ndarray:
    """Like `numpy.isin`, without a pass over the second array."""
    return ascending.searchsorted(rows, "right") > ascending.searchsorted(rows)


def between(ascending: np.ndarray, start: int, stop: int) -> np.ndarray:
    return ascending[slice(*ascending.searchsorted([start, stop]))]
