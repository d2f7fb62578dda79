"""Reading a stored file only if it has the digest that its manifest or segment records."""

from collections.abc import Callable, Hashable
from typing import TypeVar

import numpy as np

from distimvh.cache import CACHE
from distimvh.digests import digest_bytes
from distimvh.errors import NotFoundError
from distimvh.locations import Location
from distimvh.storage.checked_json import damaged

T = TypeVar("T")
_REMEDY = "run `distimvh verify --repair`, or restore it from a copy"
_verified: set[Hashable] = set()  # Outlives the cache, so that even a larger index is hashed only once.


def read_checked(location: Location, digest: str, trusted: bool = False) -> np.ndarray:
    """Return a file's bytes, after checking their digest unless the file is `trusted`."""
    try:
        data = location.view(0, location.stat().size)
    except NotFoundError:
        raise missing(location) from None
    if not trusted and digest_bytes(data) != digest:
        raise mismatch(location)
    return data


def missing(location: Location) -> Exception:
    return damaged(location, "is missing", _REMEDY)


def mismatch(location: Location) -> Exception:
    return damaged(location, "is damaged: its checksum does not match", _REMEDY)


def identity(location: Location, digest: str) -> Hashable:
    """Return a file's cache key. A memory map shows later changes, so a local key also holds the size and time."""
    if not location.is_local:
        return location.url, digest
    try:
        return location.url, digest, location.fingerprint()
    except NotFoundError:
        raise missing(location) from None


def load_checked(location: Location, digest: str, parse: Callable[[np.ndarray], T], aspect: Hashable = None) -> T:
    """Return `parse` of a file's checked bytes, cached. `aspect` tells apart several uses of one file."""
    key = identity(location, digest)

    def load() -> T:
        data = read_checked(location, digest, trusted=key in _verified)
        if location.is_local:
            if len(_verified) > 1 << 16:
                _verified.clear()
            _verified.add(key)
        return parse(data)

    return CACHE.get((key, aspect), load)


def write_file(location: Location, *parts: object) -> str:
    """Write a file and return its digest. The file is durable once the transaction has flushed its folder."""
    location.write(*parts, in_batch=True)
    return digest_bytes(*parts)
