"""Objects in S3, Google Cloud Storage or Azure. Each process takes credentials from its own environment.

A request has 30 s, body included, so a large object moves in parts.

Some tools mark a folder with an empty object: `name/`, `name_$folder$`, or just `name`, as on Azure. obstore drops a
final slash, so every such marker is listed like an empty file. Here a marker is never a file, and never deleted.
"""

import os
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, Self, TypeVar

import numpy as np
import obstore
from obstore import exceptions

from distimvh.errors import (
    NotFoundError,
    SourceChangedError,
    StorageError,
    TransientStorageError,
    UnsupportedStorageError,
)
from distimvh.locations import buckets
from distimvh.locations.base import Entry, Location, Stat
from distimvh.locations.reader import RangeReader, buffered
from distimvh.locations.retries import retried
from distimvh.locations.temporary import private_folder

T = TypeVar("T")
_OTHER_VERSION = (404, 412, 416)  # The object has gone, has another ETag, or has become shorter.
_DOWNLOAD_PART_BYTES = 16 << 20
_UPLOAD_PART_BYTES = 5 << 20  # The least that S3 takes.
_UPLOAD_PARTS_AT_ONCE = 4  # The parts share the bandwidth, so each takes that many times as long.
_MAX_UPLOAD_PARTS = 10_000  # S3's limit.


def _describe(meta: Any) -> Stat:
    modified = meta["last_modified"].timestamp()
    return Stat(meta["size"], (meta["e_tag"] or str(modified)).strip('"'), modified)


def _has_strong_etag(version: Stat) -> bool:
    """Whether `If-Match` can name this version."""
    return version.tag != str(version.modified) and not version.tag.startswith("W/")


def _is_hadoop_marker(meta: Any) -> bool:
    return not meta["size"] and meta["path"].endswith("_$folder$")


class _ObjectReader(RangeReader):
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
        """Call `send(obstore client, key)`, which must be safe to repeat. Every request goes through here."""
        scheme, _, rest = self.url.partition("://")
        name, _, key = rest.partition("/")
        bucket = client = None
        try:
            bucket = buckets.open_bucket(f"{scheme}://{name}")
            client = bucket.client
            answer = send(client, key)
        except (exceptions.BaseError, OSError, ValueError, NotImplementedError) as error:
            if self.version and (isinstance(error, FileNotFoundError) or buckets.status_of(error) in _OTHER_VERSION):
                raise self.changed() from None
            if isinstance(error, FileNotFoundError) and not buckets.has_passing_code(error):
                raise NotFoundError(f"{self}: no such object or bucket; check the URL") from None
            if bucket is not None:
                bucket.follow_redirect(client, error)
            has_answered = bucket is not None and bucket.has_answered
            raise buckets.failure(error, f"{self}: cannot {action}", has_answered=has_answered) from None
        bucket.has_answered = True
        return answer

    def pinned(self, seen: Stat | None = None) -> Self:
        return self if self.version else replace(self, version=seen or self.stat())

    def _checked(self, meta: Any) -> Stat:
        """Return the `Stat` in an answer, or fail if it is not of the pinned version. Some stores ignore `If-Match`."""
        found = _describe(meta)
        if self.version and (found.size, found.tag) != (self.version.size, self.version.tag):
            raise self.changed()
        return found

    def stat(self) -> Stat:
        def head(client: Any, key: str) -> Any:
            if not key:
                raise FileNotFoundError
            return obstore.get(client, key, options={"head": True})  # `obstore.head` leaves out the attributes.

        answer = self._request("read", head)
        if not answer.meta["size"] and (answer.attributes.get("hdi_isfolder") == "true" or self.children()):
            raise NotFoundError(f"{self}: is a folder, not a file")
        return self._checked(answer.meta)

    def size(self) -> int:
        return (self.version or self.stat()).size

    def is_file(self) -> bool:
        return self.version is not None or super().is_file()

    def children(self) -> list[str]:
        return list(self._listed_entries())

    def entries(self) -> dict[str, Entry]:
        entries = self._listed_entries()
        if "" in entries:  # A bucket has keys that begin with a slash, and would seem to lie inside itself.
            raise buckets.unusable_key(f"{self}: cannot list", "/...")
        return entries

    def _listed_entries(self) -> dict[str, Entry]:
        def listing(client: Any, key: str) -> tuple[list[str], list[Any]]:
            try:
                found = obstore.list_with_delimiter(client, key or None)
            except exceptions.InvalidPathError:  # This may name only a prefix. A full listing fails at the whole key.
                for _ in obstore.list(client, key or None):
                    pass
                raise
            return list(found["common_prefixes"]), [meta for meta in found["objects"] if meta["path"] != key]

        prefixes, objects = self._request("list", listing)
        names = [prefix.rpartition("/")[2] for prefix in prefixes]
        entries = {name: Entry(self / name, False) for name in names}
        for meta in objects:
            name = meta["path"].rpartition("/")[2]
            if _is_hadoop_marker(meta) or (not meta["size"] and name in entries):
                continue
            may_be_empty_folder = not meta["size"] and self.url.startswith("az:")  # Elsewhere that is a prefix.
            if may_be_empty_folder and not (self / name).is_file():
                entries[name] = Entry(self / name, False)
            else:
                entries[name] = Entry((self / name).pinned(_describe(meta)), True)
        return entries

    def files(self) -> dict[str, Stat]:
        def listing(client: Any, key: str) -> dict[str, Stat]:
            listed = obstore.list(client, key or None).collect()
            below = [meta for meta in listed if meta["path"] != key and not _is_hadoop_marker(meta)]
            return {meta["path"][len(key) :].lstrip("/"): _describe(meta) for meta in below}

        found = self._request("list", listing)
        folders = {name.rpartition("/")[0] for name in found}
        # Only the store can tell an empty file from an empty folder.
        return {
            name: stat for name, stat in found.items() if stat.size or (name not in folders and (self / name).is_file())
        }

    def _fetch(self, start: int, stop: int | None) -> Any:
        """A range of bytes, as a buffer."""
        is_large = stop is not None and stop - start > _DOWNLOAD_PART_BYTES
        data = None if is_large else self._fetch_part(start, stop)
        return self._fetch_in_parts(start, stop) if data is None else data

    @retried
    def _fetch_in_parts(self, start: int, stop: int | None) -> bytes:
        """Fetch a range of bytes in several requests, all from one version of the object."""
        file = self.pinned()
        end = file.size() if stop is None else min(stop, file.size())
        firsts = range(start, end, _DOWNLOAD_PART_BYTES)
        try:
            return b"".join(file._fetch_part(first, min(first + _DOWNLOAD_PART_BYTES, end)) for first in firsts)
        except SourceChangedError:
            if self.version:
                raise
            raise TransientStorageError(f"{self}: cannot read: it was replaced between two requests") from None

    def _fetch_part(self, start: int, stop: int | None) -> Any:
        """Fetch a range in one request. Returns None if `stop` is None and the rest is too large for one request."""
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
            if stop is None and self.version.size - start > _DOWNLOAD_PART_BYTES:
                return None
            if _has_strong_etag(self.version):
                options["if_match"] = f'"{self.version.tag}"'

        def get(client: Any, key: str) -> Any:
            answer = obstore.get(client, key, options=options)  # The body is yet to be received.
            size = self._checked(answer.meta).size
            return None if stop is None and size - start > _DOWNLOAD_PART_BYTES else answer.bytes()

        return self._request("read", get)

    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        return bytes(self._fetch(start, stop))

    def view(self, start: int, stop: int, scattered: bool = False) -> np.ndarray:
        data = np.frombuffer(self._fetch(start, stop), np.uint8)
        if len(data) < stop - start:
            raise self.cut_short(start + len(data), stop)
        return data

    def open(self) -> AbstractContextManager[IO[bytes]]:
        return buffered(_ObjectReader(self.pinned()), 1 << 16)

    def _upload(self, content: bytes | Path, size: int) -> None:
        """Upload `content`, in parts if it is large. The object appears when the last part has arrived."""
        part_bytes = max(_UPLOAD_PART_BYTES, -(-size // _MAX_UPLOAD_PARTS))

        def put(client: Any, key: str) -> None:
            obstore.put(client, key, content, chunk_size=part_bytes, max_concurrency=_UPLOAD_PARTS_AT_ONCE)

        self._request("write", put)

    def write(self, *parts: Any, durable: bool = True, in_batch: bool = False) -> None:
        content = b"".join(parts)
        self._upload(content, len(content))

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

    def _try_commit(self) -> None:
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

        try:
            if names:
                self._request("delete", delete_all)
        except NotFoundError:  # Azure and Google stop at an object that has gone already.
            for name in self.files():
                with suppress(NotFoundError):
                    (self / name)._request("delete", obstore.delete)

    @contextmanager
    def _staging(self) -> Iterator[Path]:
        with private_folder() as folder:
            (staged := Path(folder.url, "upload")).touch()
            yield staged

    def _publish(self, staged: Path) -> None:
        self._upload(staged, staged.stat().st_size)
