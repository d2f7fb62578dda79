"""Objects in S3, Google Cloud Storage or Azure. Each process takes credentials from its own environment."""

import os
import tempfile
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any, Self, TypeVar

import numpy as np
import obstore
from obstore import exceptions

from distimvh.errors import NotFoundError, StorageError, TransientStorageError, UnsupportedStorageError
from distimvh.locations import buckets
from distimvh.locations.base import Entry, Location, Stat
from distimvh.locations.reader import RangeReader, buffered
from distimvh.locations.retries import retried

T = TypeVar("T")
_OTHER_VERSION = (404, 412, 416)  # The object has gone, has another ETag, or has become shorter.


def _describe(meta: Any) -> Stat:
    modified = meta["last_modified"].timestamp()
    return Stat(meta["size"], (meta["e_tag"] or str(modified)).strip('"'), modified)


def _has_strong_etag(version: Stat) -> bool:
    """Whether `If-Match` can name this version."""
    return version.tag != str(version.modified) and not version.tag.startswith("W/")


class _Reader(RangeReader):
    """A file over one version of an object.

    `obstore.open_reader` does not serve: NumPy and Arrow refuse it as a file, and it raises a plain OSError both for a
    busy store and for refused credentials, of which only the first is worth another try.
    """

    def __init__(self, location: "ObjectUrl") -> None:
        super().__init__(location.size())
        self._location = location

    def _fill(self, buffer: memoryview, start: int) -> int:
        data = self._location.read(start, start + len(buffer))
        buffer[: len(data)] = data
        return len(data)


@dataclass(frozen=True)
class ObjectUrl(Location):
    """An object, or the objects under a prefix. With a `version`, that version of the object and no other."""

    version: Stat | None = None

    is_local = False

    @retried
    def _request(self, action: str, send: Callable[[Any, str], T]) -> T:
        """`send(obstore client, key)`, which must be safe to repeat. Every request goes through here."""
        scheme, _, rest = self.url.partition("://")
        name, _, key = rest.partition("/")
        bucket = None
        try:
            bucket = buckets.open_bucket(f"{scheme}://{name}")
            answer = send(bucket.client, key)
        except (exceptions.BaseError, OSError, ValueError, NotImplementedError) as error:
            if self.version and (isinstance(error, FileNotFoundError) or buckets.status_of(error) in _OTHER_VERSION):
                raise self.changed() from None
            if isinstance(error, FileNotFoundError):
                raise NotFoundError(f"{self}: no such object or bucket; check the URL") from None
            has_answered = bucket is not None and bucket.has_answered
            raise buckets.failure(error, f"{self}: cannot {action}", has_answered=has_answered) from None
        bucket.has_answered = True
        return answer

    def pinned(self, seen: Stat | None = None) -> Self:
        return self if self.version else replace(self, version=seen or self.stat())

    def _checked(self, meta: Any) -> Stat:
        """What an answer says of the object, which must be our version. Some stores ignore `If-Match`."""
        found = _describe(meta)
        if self.version and (found.size, found.tag) != (self.version.size, self.version.tag):
            raise self.changed()
        return found

    def stat(self) -> Stat:
        def head(client: Any, key: str) -> Any:
            if not key:
                raise FileNotFoundError
            return obstore.head(client, key)

        return self._checked(self._request("read", head))

    def size(self) -> int:
        return (self.version or self.stat()).size

    def is_file(self) -> bool:
        return self.version is not None or super().is_file()

    def children(self) -> list[str]:
        return list(self.entries())

    def entries(self) -> dict[str, Entry]:
        def listing(client: Any, key: str) -> dict[str, Entry]:
            found = obstore.list_with_delimiter(client, key or None)
            entries = {}
            for path in found["common_prefixes"]:
                name = path.rpartition("/")[2]
                entries[name] = Entry(self / name, False)
            for meta in found["objects"]:
                if meta["path"] != key:
                    name = meta["path"].rpartition("/")[2]
                    entries[name] = Entry((self / name).pinned(_describe(meta)), True)
            return entries

        return self._request("list", listing)

    def files(self) -> dict[str, Stat]:
        def listing(client: Any, key: str) -> dict[str, Stat]:
            listed = obstore.list(client, key or None).collect()
            return {meta["path"][len(key) :].lstrip("/"): _describe(meta) for meta in listed if meta["path"] != key}

        return self._request("list", listing)

    def _fetch(self, start: int, stop: int | None) -> Any:
        if stop is not None and stop <= start:
            return b""
        options: Any = {}
        if stop:
            options["range"] = (start, stop)
        elif start:
            options["range"] = {"offset": start}
        if self.version:
            if start >= self.version.size:  # A store refuses such a range, where a disk gives nothing.
                return b""
            if _has_strong_etag(self.version):
                options["if_match"] = f'"{self.version.tag}"'

        def get(client: Any, key: str) -> Any:
            answer = obstore.get(client, key, options=options)
            self._checked(answer.meta)
            return answer.bytes()

        return self._request("read", get)

    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        return bytes(self._fetch(start, stop))

    def view(self, start: int, stop: int, scattered: bool = False) -> np.ndarray:
        data = np.frombuffer(self._fetch(start, stop), np.uint8)
        if len(data) < stop - start:
            raise self.cut_short(start + len(data), stop)
        return data

    def open(self) -> AbstractContextManager[IO[bytes]]:
        return buffered(_Reader(self.pinned()), 1 << 16)

    def write(self, *parts: Any, durable: bool = True, in_batch: bool = False) -> None:
        self._request("write", partial(obstore.put, file=b"".join(parts), use_multipart=False))

    def create(self, data: bytes) -> bool:
        def put_if_absent(client: Any, key: str) -> bool:
            with suppress(exceptions.AlreadyExistsError):
                obstore.put(client, key, data, mode="create")
                return True
            # obstore says the same of our own put whose answer was lost, and of S3's 409, after which nothing is there.
            try:
                return bytes(obstore.get(client, key).bytes()) == data
            except FileNotFoundError:
                raise TransientStorageError(f"{self}: cannot write: it conflicts with another request") from None

        return self._request("write", put_if_absent)

    def _place(self) -> Hashable:
        return self.url, buckets.environment()

    def _probe_commits(self) -> None:
        try:
            is_safe = self._refuses_second_create() or self._refuses_second_create()  # A vacuum may take one probe.
        except UnsupportedStorageError:
            is_safe = False
        if not is_safe:
            raise UnsupportedStorageError(
                f"{self}: this store does not honour create-only puts (If-None-Match), without which commits can be "
                "lost; upgrade it, or use another store or a disk"
            )

    def _refuses_second_create(self) -> bool:
        probe = self / f".probe.{os.urandom(8).hex()}.partial"
        probe.create(b"first")
        try:
            return not probe.create(b"second")
        finally:
            with suppress(NotFoundError, StorageError):  # A writer may not be allowed to delete.
                probe._request("delete", obstore.delete)

    def delete(self) -> None:
        names = [*self.files(), *([""] if self.is_file() else [])]

        def delete_all(client: Any, key: str) -> None:
            obstore.delete(client, [f"{key}/{name}".strip("/") for name in names])

        if names:
            with suppress(NotFoundError):
                self._request("delete", delete_all)

    @contextmanager
    def _staging(self) -> Iterator[Path]:
        with tempfile.NamedTemporaryFile() as staged:
            yield Path(staged.name)

    def _publish(self, staged: Path) -> None:
        self._request("write", partial(obstore.put, file=staged))
