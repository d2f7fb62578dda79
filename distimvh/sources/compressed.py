"""Compressed text, expanded by pyarrow as it is read. The last extension names the codec."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from distimvh.errors import InputError
from distimvh.limits import MAX_EXPANSION
from distimvh.locations import Location
from distimvh.sources.base import parsing
from distimvh.sources.format_names import CODECS

_FREE_BYTES = 32 << 20
_STEP_BYTES = 1 << 20


class _Expanded(io.RawIOBase):
    """The limit holds for the bytes read so far, so that a file is refused early, whatever its size."""

    def __init__(self, file: IO[bytes], location: Location) -> None:
        import pyarrow as pa

        self._file, self._location, self._codec = file, location, CODECS[location.suffix]
        self._stream = pa.CompressedInputStream(pa.PythonFile(file, "r"), self._codec)
        self._position = 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        with parsing(self._location, f"compressed with {self._codec}"):
            data = self._stream.read(min(len(buffer), _STEP_BYTES))
        self._position += len(data)
        if self._position > _FREE_BYTES + MAX_EXPANSION * self._file.tell():
            raise InputError(
                f"{self._location}: expands to more than {MAX_EXPANSION} times its size, which is the limit for "
                "compressed text; if you trust the file, decompress it first"
            )
        memoryview(buffer).cast("B")[: len(data)] = data
        return len(data)


@contextmanager
def open_compressed(location: Location) -> Iterator[IO[bytes]]:
    """A reader of the expanded bytes, which goes only forwards."""
    with location.open() as file, io.BufferedReader(_Expanded(file, location), 1 << 16) as expanded:
        yield expanded
