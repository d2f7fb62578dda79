"""What a disk and an object store have in common."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any, ClassVar, NamedTuple, Self

import numpy as np

from distimvh.errors import (
    ExistsError,
    InputError,
    NotFoundError,
    SourceChangedError,
    StorageError,
    StorageTimeoutError,
    UnsupportedStorageError,
)

_can_commit: set[Hashable] = set()  # The places that have passed `check_commits` in this process.


class Stat(NamedTuple):
    """What can be known of a file without reading it."""

    size: int
    tag: str  # The modification time in nanoseconds, or the ETag.
    modified: float
    incarnation: tuple[int, ...] = ()  # On a disk, the inode and its time of change, which no copying can preserve.


class Entry(NamedTuple):
    """A file or a folder that lies directly inside another."""

    location: "Location"
    is_file: bool


@dataclass(frozen=True)
class Location(ABC):
    """A file or a folder, on a disk or in an object store.

    Every write appears whole or not at all, a transient fault is retried, and every failure is a `DistimvhError`.
    """

    url: str
    encoding: str | None = field(default=None, kw_only=True, repr=False)  # Of its text, if that is not UTF-8.
    is_local: ClassVar[bool]

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> Self:
        return type(self)(f"{self.url}/{name}") if name else self

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return type(self)(self.url.rpartition("/")[0] or "/")

    @property
    def suffix(self) -> str:
        return Path(self.name).suffix.lower()

    @abstractmethod
    def stat(self) -> Stat:
        """Describe this file. Raises `NotFoundError` for a folder too."""

    @abstractmethod
    def children(self) -> list[str]:
        """Return the names directly inside this folder; an empty list if this is no folder."""

    def entries(self) -> dict[str, Entry]:
        """Return what lies directly inside this folder, by name. Each file is `pinned` to its listed version."""
        return {name: Entry(self / name, (self / name).is_file()) for name in self.children()}

    @abstractmethod
    def files(self) -> dict[str, Stat]:
        """Every file below a folder, by relative name."""

    @abstractmethod
    def read(self, start: int = 0, stop: int | None = None) -> bytes: ...

    @abstractmethod
    def view(self, start: int, stop: int, scattered: bool = False) -> np.ndarray:
        """Return a range of bytes, mapped if possible. `scattered` says that only parts of it will be read."""

    def uncache(self, stop: int) -> None:  # noqa: B027
        """Advise the system that the bytes before `stop` will not be read again, so that it can reuse their memory."""

    @abstractmethod
    def open(self) -> AbstractContextManager[IO[bytes]]:
        """A seekable reader of one version of the file."""

    @abstractmethod
    def write(self, *parts: Any, durable: bool = True, in_batch: bool = False) -> None:
        """Store the concatenated buffers as this file, replacing any file of this name.

        With `in_batch`, the file's name survives a power cut only after `flush_names` of a folder above the file.
        """

    def flush_names(self) -> None:  # noqa: B027
        """Finish the writes `in_batch` below this folder. One flush for many files is much quicker than one each."""

    def fingerprint(self) -> Hashable:
        """Return a value that changes whenever `stat` does, and that may be quicker to get."""
        return self.stat()

    @abstractmethod
    def create(self, data: bytes) -> bool:
        """Store `data` unless this file exists, and return whether the file now holds `data`.

        Of several racing writers with different data, one gets True, even if the answer to its first try was lost.
        """

    @abstractmethod
    def _try_commit(self) -> None:
        """Raise `UnsupportedStorageError` unless `create` works in this folder. Leaves nothing behind."""

    @abstractmethod
    def delete(self) -> None:
        """Remove a file or a whole folder, if it is there."""

    @abstractmethod
    def _staging(self) -> AbstractContextManager[Path]:
        """Yield a local file to write, which is removed afterwards."""

    @abstractmethod
    def _publish(self, staged: Path) -> None: ...

    def _place(self) -> Hashable:
        """Return a key that identifies this folder's storage, for `check_commits` to remember."""
        return self.url

    def check_commits(self) -> None:
        """Fail now, and not after the work, if this folder cannot take commits. A pass is remembered."""
        if (place := self._place()) in _can_commit:
            return
        try:
            self._try_commit()
        except (UnsupportedStorageError, StorageTimeoutError):
            raise
        except (StorageError, NotFoundError):
            return  # Nothing can be written here. The first write will say so, and a finished job needs none.
        _can_commit.add(place)

    def pinned(self, seen: Stat | None = None) -> Self:
        """Return this file, fixed at the version `seen` or else at its present version.

        Once the object is replaced or deleted, reading the result or its `stat` raises `SourceChangedError`. A disk has
        no versions, so a local path is returned unchanged.
        """
        return self

    def in_encoding(self, encoding: str | None) -> Self:
        """Return this location, with the encoding in which its text is to be read. None leaves it as it is."""
        return replace(self, encoding=encoding) if encoding else self

    def size(self) -> int:
        return self.stat().size

    def is_file(self) -> bool:
        try:
            self.stat()
        except NotFoundError:
            return False
        return True

    def exists(self) -> bool:
        return self.is_file() or bool(self.children())

    def cut_short(self, size: int, needed: int) -> InputError:
        return InputError(f"{self}: is cut off at {size:,} bytes, where {needed:,} are needed; copy or write it again")

    def changed(self) -> SourceChangedError:
        return SourceChangedError(
            f"{self} has changed or gone since it was opened; open it again, or run the command again, when it is "
            "complete"
        )

    def in_the_way(self) -> ExistsError:
        return ExistsError(
            f"{self} already exists and differs; choose another name, or pass --overwrite (overwrite=True)"
        )

    @contextmanager
    def writing(self, overwrite: bool) -> Iterator[Path]:
        """Yield a local path that becomes this file if the block succeeds. A different file needs `overwrite`."""
        if self.children():
            raise ExistsError(f"{self} is a folder; choose another name")
        with self._staging() as staged:
            yield staged
            if overwrite or not self.is_file() or not self.stat().size:
                self._publish(staged)
            elif not self._holds(staged):
                raise self.in_the_way()

    def _holds(self, staged: Path) -> bool:
        if self.stat().size != staged.stat().st_size:
            return False
        with self.open() as theirs, staged.open("rb") as ours:
            return all(block == theirs.read(len(block)) for block in iter(lambda: ours.read(1 << 24), b""))
