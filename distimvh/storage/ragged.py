"""A file of numbered byte strings, of which a few can be read and checked without touching the rest.

The file holds little-endian int64s (the count n, then n + 1 offsets) and then the bytes. A second file holds a checksum
for each page, and the segment records that file's digest.
"""

import mmap

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from distimvh.cache import CACHE
from distimvh.locations import Location
from distimvh.sources.tables.values import as_arrow
from distimvh.storage.files import identity, mismatch, read_checked, write_file

_PAGE = 4096
SUMS = "-sums"
_FETCH_GAP = 256  # Pages; fetching this many unwanted pages costs less than another request.


def _page_sums(data: np.ndarray, pages: np.ndarray) -> np.ndarray:
    view = data.data
    return np.array([xxh3_64_intdigest(view[at : at + _PAGE]) for at in (pages * _PAGE).tolist()], "<u8")


def write_ragged(location: Location, sums: Location, offsets: np.ndarray, payload: np.ndarray) -> tuple[str, str]:
    """Store the strings and their pages' checksums, and return the digests of both files."""
    data = np.concatenate([np.r_[len(offsets) - 1, offsets].astype("<i8").view(np.uint8), payload])
    return write_file(location, data), write_file(sums, _page_sums(data, np.arange(-(-len(data) // _PAGE))))


class Ragged:
    """An open ragged file. Each page is fetched and checked when it is first needed."""

    def __init__(self, location: Location, sums: np.ndarray) -> None:
        self._location, self._sums, self.nbytes = location, sums, location.stat().size
        if -(-self.nbytes // _PAGE) != len(sums):
            raise mismatch(location)
        if location.is_local:
            self._data = location.view(0, self.nbytes)
        else:  # Takes memory only where pages are fetched into it.
            self._data = np.frombuffer(mmap.mmap(-1, self.nbytes), np.uint8)
        self._checked = np.zeros(len(sums), bool)
        self._require(np.array([0, len(sums) * _PAGE - 1]), np.array([1, len(sums) * _PAGE]))
        self.n = int(self._data[:8].view("<i8")[0])
        self._start = 8 * (self.n + 2)
        self._offsets = self._data[8 : self._start].view("<i8")

    def _require(self, starts: np.ndarray, stops: np.ndarray) -> None:
        """Fetch and check the pages that hold these ranges of bytes."""
        if self._checked.all():
            return
        opened = np.bincount(starts // _PAGE, minlength=len(self._sums) + 1)
        closed = np.bincount(-(-stops // _PAGE), minlength=len(self._sums) + 1)
        pages = np.flatnonzero((np.cumsum(opened - closed)[:-1] > 0) & ~self._checked)
        if len(pages) and not self._location.is_local:
            for run in np.split(pages, np.flatnonzero(np.diff(pages) > _FETCH_GAP) + 1):
                start, stop = int(run[0]) * _PAGE, min((int(run[-1]) + 1) * _PAGE, self.nbytes)
                fetched = self._location.view(start, stop)
                for at in (run * _PAGE).tolist():
                    self._data[at : at + _PAGE] = fetched[at - start : at - start + _PAGE]
        if not np.array_equal(_page_sums(self._data, pages), self._sums[pages]):
            raise mismatch(self._location)
        self._checked[pages] = True

    def take(self, numbers: np.ndarray | None = None) -> pa.LargeBinaryArray:
        """Return the strings with these `numbers`, or all the strings."""
        buffers = [None, pa.py_buffer(self._offsets), pa.py_buffer(self._data[self._start :])]
        if numbers is None:
            self._require(np.array([0]), np.array([self.nbytes]))
            return pa.Array.from_buffers(pa.large_binary(), self.n, buffers)
        entries = 8 + 8 * np.concatenate([[0, self.n - 1], numbers])  # Arrow looks at the first and last offsets.
        self._require(entries, entries + 16)
        self._require(self._start + self._offsets[numbers], self._start + self._offsets[numbers + 1])
        return pa.Array.from_buffers(pa.large_binary(), self.n, buffers).take(as_arrow(numbers))


def open_ragged(file: tuple[Location, str], sums: tuple[Location, str]) -> Ragged:
    return CACHE.get((identity(*file), "ragged"), lambda: Ragged(file[0], read_checked(*sums).view("<u8")))


def flatten(strings: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets, from 0, and the bytes of a large string or binary array."""
    _, offsets, payload = strings.buffers()
    offsets = np.frombuffer(offsets, np.int64)[strings.offset : strings.offset + len(strings) + 1]
    return offsets - offsets[0], np.frombuffer(payload or b"", np.uint8)[offsets[0] : offsets[-1]]
