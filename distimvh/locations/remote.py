"""Objects in S3, Google Cloud Storage or Azure. Each process takes credentials from its own environment."""

import io
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import numpy as np
import obstore
from obstore import exceptions

from distimvh.errors import DistimvhError, NotFoundError, StorageError, TransientStorageError
from distimvh.locations.base import Location, Stat

_PREFIXES = ("AWS_", "GOOGLE_", "AZURE_")
_SECRET = re.compile("KEY|SECRET|TOKEN|PASSWORD")
_RETRIES: Any = {"max_retries": 4, "retry_timeout": timedelta(seconds=60)}


@lru_cache(maxsize=16)
def _bucket(url: str, environment: tuple[Any, ...]) -> Any:
    """A client for a bucket. `environment` is only part of the cache's key, so that new credentials take effect."""
    return obstore.store.from_url(url, retry_config=_RETRIES)


def _environment() -> tuple[tuple[str, str], ...]:
    """The environment variables that configure an object store."""
    return tuple(sorted(item for item in os.environ.items() if item[0].startswith(_PREFIXES)))


def bucket_and_key(location: Location) -> tuple[Any, str]:
    """The obstore client for a location's bucket, and its key there."""
    scheme, _, rest = location.url.partition("://")
    bucket, _, key = rest.partition("/")
    return _bucket(f"{scheme}://{bucket}", _environment()), key


def _cause(error: Exception) -> str:
    """The error's summary, without anything that could be a credential."""
    text = re.sub(r"\?\S*", "", str(error).partition("\n\n")[0])
    for name, value in _environment():
        if _SECRET.search(name) and len(value) > 3:
            text = text.replace(value, "***")
    return " ".join(text.split())[:400]


def _describe(meta: Any) -> Stat:
    modified = meta["last_modified"].timestamp()
    return Stat(meta["size"], (meta["e_tag"] or str(modified)).strip('"'), modified)


class _Reader(io.RawIOBase):
    """A seekable file over ranged reads.

    `obstore.open_reader` does not serve: NumPy and Arrow refuse it as a file, and it raises a plain OSError both for a
    busy store and for refused credentials, of which only the first is worth another try.
    """

    def __init__(self, location: "ObjectUrl") -> None:
        self._location, self._size, self._position = location, location.stat().size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._location.read(self._position, min(self._position + len(buffer), self._size))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


class ObjectUrl(Location):
    """An object, or the objects under a prefix."""

    is_local = False

    @contextmanager
    def _explained(self, action: str = "read") -> Iterator[tuple[Any, str]]:
        try:
            yield bucket_and_key(self)
        except DistimvhError:
            raise
        except FileNotFoundError:
            raise NotFoundError(f"{self}: no such object or bucket; check the URL") from None
        except (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError) as error:
            raise StorageError(f"{self}: cannot {action}: {_cause(error)}; check the credentials") from None
        except (exceptions.BaseError, OSError, ValueError) as error:
            lasting = re.search(r"status code: 4(?!08|29)|NoSuchBucket", str(error))
            kind = TransientStorageError if isinstance(error, exceptions.GenericError) and not lasting else StorageError
            raise kind(f"{self}: cannot {action}: {_cause(error)}") from None

    def stat(self) -> Stat:
        with self._explained() as (bucket, key):
            if not key:
                raise FileNotFoundError
            return _describe(obstore.head(bucket, key))

    def children(self) -> list[str]:
        with self._explained("list") as (bucket, key):
            found = obstore.list_with_delimiter(bucket, key or None)
            paths = [*found["common_prefixes"], *(meta["path"] for meta in found["objects"])]
            return [path.rpartition("/")[2] for path in paths if path != key]

    def files(self) -> dict[str, Stat]:
        with self._explained("list") as (bucket, key):
            listed = obstore.list(bucket, key or None).collect()
            return {meta["path"][len(key) :].lstrip("/"): _describe(meta) for meta in listed if meta["path"] != key}

    def _fetch(self, start: int, stop: int | None) -> Any:
        if stop is not None and stop <= start:
            return b""
        options: Any = None
        if stop:
            options = {"range": (start, stop)}
        elif start:
            options = {"range": {"offset": start}}
        with self._explained() as (bucket, key):
            return obstore.get(bucket, key, options=options).bytes()

    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        return bytes(self._fetch(start, stop))

    def view(self, start: int, stop: int, scattered: bool = False) -> np.ndarray:
        data = np.frombuffer(self._fetch(start, stop), np.uint8)
        if len(data) < stop - start:
            raise self.cut_short(start + len(data), stop)
        return data

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        yield io.BufferedReader(_Reader(self), 1 << 16)

    def write(self, *parts: Any, durable: bool = True) -> None:
        with self._explained("write") as (bucket, key):
            obstore.put(bucket, key, b"".join(parts), use_multipart=False)

    def create(self, data: bytes) -> bool:
        with self._explained("write") as (bucket, key), suppress(exceptions.AlreadyExistsError):
            obstore.put(bucket, key, data, mode="create")
            return True
        return False

    def delete(self) -> None:
        names = [*self.files(), *([""] if self.is_file() else [])]
        with suppress(NotFoundError), self._explained("delete") as (bucket, key):
            if names:
                obstore.delete(bucket, [f"{key}/{name}".strip("/") for name in names])

    @contextmanager
    def _staging(self) -> Iterator[Path]:
        with tempfile.NamedTemporaryFile() as staged:
            yield Path(staged.name)

    def _publish(self, staged: Path) -> None:
        with self._explained("write") as (bucket, key):
            obstore.put(bucket, key, staged)
