"""A file object for other libraries' parsers, which keeps a fault of the storage from passing as a damaged file."""

import io
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from distimvh.errors import DistimvhError


class RangeReader(io.RawIOBase):
    """A seekable file of `size` bytes, over reads of ranges."""

    def __init__(self, size: int) -> None:
        self._size, self._position = size, 0
        self.failure: DistimvhError | None = None

    @abstractmethod
    def _fill(self, buffer: memoryview, start: int) -> int:
        """Read from `start` into `buffer`, and return the number of bytes."""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self.failure:
            raise self.failure
        if self._position >= self._size:
            return 0
        try:
            n_bytes = self._fill(memoryview(buffer)[: self._size - self._position], self._position)
        except DistimvhError as error:
            self.failure = error
            raise
        self._position += n_bytes
        return n_bytes

    def readall(self) -> bytes:
        """Return the rest of the file in one read. The base class would make a read for every 8 KiB."""
        blocks = []
        while block := self.read(max(1, self._size - self._position)):
            blocks.append(block)
        return b"".join(blocks)


@contextmanager
def buffered(reader: RangeReader, buffer_bytes: int) -> Iterator[IO[bytes]]:
    """Yield `reader` as a buffered file. If a read fails, raise that failure, whatever a parser has made of it."""
    with io.BufferedReader(reader, buffer_bytes) as file:
        try:
            yield file
        except Exception:
            if reader.failure is None:
                raise
        if reader.failure:
            raise reader.failure
