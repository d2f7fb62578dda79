"""Text in an encoding that the user names. It becomes UTF-8 as it is read, so that every parser sees only that."""

import codecs
import io
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import IO, Any

from distimvh.errors import InputError
from distimvh.locations import Location

ADVICE = "name the file's encoding with --encoding (encoding=), such as cp1252 or utf-16, or save it as UTF-8"
_STEP_BYTES = 1 << 16


def codec_name(encoding: str | None) -> str | None:
    """Return Python's own name for a text encoding, or None for UTF-8."""
    if encoding is None:
        return None
    try:
        "a".encode(encoding)  # Unlike a lookup, this refuses codecs that are not of text, such as base64.
    except (LookupError, TypeError, ValueError):
        raise InputError(
            f"there is no text encoding {encoding!r}; give --encoding (encoding=) one that Python knows, such as "
            "cp1252 or utf-16"
        ) from None
    name = codecs.lookup(encoding).name
    return None if name in ("utf-8", "utf-8-sig") else name


class _Transcoded(io.RawIOBase):
    def __init__(self, file: IO[bytes], location: Location) -> None:
        self._file, self._location = file, location
        self._decoder = codecs.getincrementaldecoder(str(location.encoding))()
        self._ready, self._line, self._has_ended = io.BytesIO(), 1, False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (size := self._ready.readinto(buffer)) and not self._has_ended:
            data = self._file.read(_STEP_BYTES)
            self._has_ended = not data
            self._ready = io.BytesIO(self._as_utf8(data))
        return size

    def _as_utf8(self, data: bytes) -> bytes:
        state = self._decoder.getstate()
        try:
            content = self._decoder.decode(data, final=not data).encode()
        except UnicodeError:
            self._decoder.setstate(state)
            self._decoder.errors = "replace"
            raise InputError(
                f"{self._location}: line {self._faulty_line(data):,} is not {self._location.encoding} text; {ADVICE}"
            ) from None
        self._line += content.count(b"\n")
        return content

    def _faulty_line(self, data: bytes) -> int:
        try:
            return self._line + self._decoder.decode(data).partition("\ufffd")[0].count("\n")
        except UnicodeError:  # UTF-16 without a byte order mark.
            return self._line


@contextmanager
def transcoded(opening: AbstractContextManager[IO[bytes]], location: Location) -> Iterator[IO[bytes]]:
    """Yield a reader that gives a file in `location.encoding` as UTF-8. The reader goes only forwards."""
    with opening as file, io.BufferedReader(_Transcoded(file, location), _STEP_BYTES) as reader:
        yield reader
