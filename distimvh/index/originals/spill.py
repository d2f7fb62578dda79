"""Private copies of arrays that were indexed from memory, so that their owner may refill or free them."""

import mmap
import os
import shutil
import tempfile
import threading
import weakref

import numpy as np

from distimvh.locations.local import MAP_FROM
from distimvh.sources.base import MAPPED_TYPES, Source


class Spill:
    """A nameless temporary file of copied arrays, which is freed when nothing refers to it or the process ends."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    @staticmethod
    def has_room(source: Source) -> bool:
        """Return whether a copy of the source would take under a quarter of the free temporary space."""
        return 4 * len(source) * source.row_bytes < shutil.disk_usage(tempfile.gettempdir()).free

    def copy(self, source: Source) -> Source:
        """Append a source's rows to the file, and return a source that reads them from there."""
        with self._lock:
            offset = self._file.seek(self._file.tell() + -self._file.tell() % 64)
            for _, block in source.blocks():
                self._file.write(np.ascontiguousarray(block).data)
            self._file.flush()
        return _Copy(self, offset, source)

    def view(self, start: int, stop: int) -> np.ndarray:
        """Return a range of the file's bytes, mapped if the range is large."""
        if stop - start < MAP_FROM:
            return np.frombuffer(os.pread(self._file.fileno(), stop - start, start), np.uint8)
        skip = start % mmap.ALLOCATIONGRANULARITY
        mapped = mmap.mmap(self._file.fileno(), stop - start + skip, access=mmap.ACCESS_READ, offset=start - skip)
        return np.frombuffer(mapped, np.uint8, offset=skip)


class _Copy(Source):
    """The rows of a source, as a `Spill` holds them from byte `offset` on."""

    def __init__(self, spill: Spill, offset: int, original: Source) -> None:
        self._spill, self._offset = spill, offset
        self.name, self.shape, self.dtype = original.name, original.shape, original.dtype
        self.is_mapped = self.dtype in MAPPED_TYPES

    def read(self, start: int, stop: int) -> np.ndarray:
        data = self._spill.view(self._offset + start * self.row_bytes, self._offset + stop * self.row_bytes)
        return data.view(self.dtype).reshape(stop - start, self.dim)
