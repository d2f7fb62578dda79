"""The deleted rows that segments still hold: a compressed bitmap for each span of rows that has any.

A commit writes the bitmaps that it changes, one after another in one file, and goes on referring to the others.
"""

import zlib
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from distimvh.cache import CACHE
from distimvh.digests import digest_bytes
from distimvh.errors import InputError, NotFoundError
from distimvh.locations import Location
from distimvh.storage.files import identity, mismatch, missing
from distimvh.storage.manifest import Tombstones
from distimvh.storage.row_set import RowSet, count_bits, spans_of


def tombstone_path(tombstones: Tombstones) -> str:
    return f"tombstones/{tombstones.name}"


def read_stored(root: Location, tombstones: Tombstones) -> np.ndarray:
    """Return the bytes that `tombstones` refers to, checked."""
    location = root / tombstone_path(tombstones)
    try:
        data = location.view(tombstones.start, tombstones.stop)
    except NotFoundError:
        raise missing(location) from None
    except InputError:
        raise mismatch(location) from None
    if digest_bytes(data) != tombstones.digest:
        raise mismatch(location)
    return data


def _load(root: Location, tombstones: Tombstones) -> RowSet:
    def load() -> RowSet:
        return tombstones.decode(read_stored(root, tombstones))

    version = identity(root / tombstone_path(tombstones), tombstones.digest)
    return CACHE.get(("tombstones", root.url, tombstones.span), load, version=version)


class _Bitmaps(Mapping[int, np.ndarray]):
    """The bitmaps of some tombstones by span, each read when it is first needed."""

    def __init__(self, root: Location, tombstones: Sequence[Tombstones]) -> None:
        self._root, self._stored = root, tombstones_by_span(tombstones)
        self._loaded: dict[int, np.ndarray] = {}

    def __getitem__(self, span: int) -> np.ndarray:
        if span not in self._loaded:
            self._loaded[span] = _load(self._root, self._stored[span]).bitmaps[span]
        return self._loaded[span]

    def __contains__(self, span: object) -> bool:
        return span in self._stored

    def __iter__(self) -> Iterator[int]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)


def read_tombstones(root: Location, tombstones: Sequence[Tombstones]) -> RowSet:
    """Return the rows that these tombstones delete. Each span is read when it is first needed."""
    return RowSet(_Bitmaps(root, tombstones))


def tombstones_by_span(tombstones: Sequence[Tombstones]) -> dict[int, Tombstones]:
    return {span: piece for piece in tombstones for span in piece.spans}


def covering(by_span: Mapping[int, Tombstones], start: int, stop: int) -> tuple[Tombstones, ...]:
    """Return the tombstones that tell which rows of a range are deleted."""
    return tuple(by_span[span] for span in spans_of(start, stop) if span in by_span)


class TombstoneWriter:
    """Stores bitmaps and remembers them, so that a change which lost a race writes only what the winner touched."""

    def __init__(self, root: Location, written: set[str]) -> None:
        self._root, self._written = root, written
        self._stored: dict[tuple[int, str], Tombstones] = {}

    def changed(
        self, epoch: int, old: Sequence[Tombstones], *, added: RowSet, removed: RowSet
    ) -> tuple[Tombstones, ...]:
        """Return the tombstones of `old` with the rows `added` and without those `removed`, storing what changed."""
        before = read_tombstones(self._root, old).bitmaps
        touched = {*added.bitmaps, *removed.bitmaps}
        kept = [piece for piece in old if piece.is_reusable and piece.span not in touched]
        spans = before.keys() - {piece.span for piece in kept}
        after = (RowSet({span: before[span] for span in spans}) | added) - removed
        return tuple(sorted([*kept, *self._store(epoch, after)], key=lambda piece: piece.span))

    def _store(self, epoch: int, rows: RowSet) -> list[Tombstones]:
        bitmaps = {(span, digest_bytes(bitmap)): bitmap for span, bitmap in rows.bitmaps.items()}
        new = {key: _compressed(bitmap) for key, bitmap in bitmaps.items() if key not in self._stored}
        name, start = f"{epoch}-{digest_bytes(*new.values())}", 0
        pieces = {}
        for key, data in new.items():
            n_rows, stop = count_bits(bitmaps[key]), start + len(data)
            pieces[key] = Tombstones(name, digest_bytes(data), n_rows, key[0], start, stop)
            start = stop
        if new:
            self._written.add(f"tombstones/{name}")
            (self._root / f"tombstones/{name}").write(*new.values())
            self._stored |= pieces
        return [self._stored[key] for key in bitmaps]


def _compressed(bitmap: np.ndarray) -> bytes:
    """Deletions are scattered or come in runs, so looking for other repeats would only take time."""
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)
    return compressor.compress(bitmap.data) + compressor.flush()
