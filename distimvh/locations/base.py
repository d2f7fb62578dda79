"""What a disk and an object store have in common."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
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

_can_commit: set[Hashable] = set()  # The places that have passed the probe in this process.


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
    """A file or a folder.

    Every write appears whole or not at all, a passing fault is retried, and every failure is a `DistimvhError`.
    """

    url: str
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
        """Describe a file. A folder is not found."""

    @abstractmethod
    def children(self) -> list[str]:
        """The names directly inside a folder; none if this is not one."""

    def entries(self) -> dict[str, Entry]:
        """What lies directly inside a folder, by name. A file comes pinned."""
        return {name: Entry(self / name, (self / name).is_file()) for name in self.children()}

    @abstractmethod
    def files(self) -> dict[str, Stat]:
        """Every file below a folder, by relative name."""

    @abstractmethod
    def read(self, start: int = 0, stop: int | None = None) -> bytes: ...

    @abstractmethod
    def view(self, start: int, stop: int, scattered: bool = False) -> np.ndarray:
        """A range of bytes, mapped if possible. `scattered` says that only parts of it will be touched."""

    @abstractmethod
    def open(self) -> AbstractContextManager[IO[bytes]]:
        """A seekable reader of one version of the file."""

    @abstractmethod
    def write(self, *parts: Any, durable: bool = True, in_batch: bool = False) -> None:
        """Store the buffers, one after another, in place of any file.

        With `in_batch`, the file's name survives a power cut only after `flush_names` of a folder above it.
        """

    def flush_names(self) -> None:  # noqa: B027
        """Finish the writes `in_batch` below this folder. One flush for many files is much quicker than one each."""

    def fingerprint(self) -> Hashable:
        """Changes when `stat` does, and is quicker."""
        return self.stat()

    @abstractmethod
    def create(self, data: bytes) -> bool:
        """Store `data` unless the file exists, and say whether the file holds it.

        Of several racing writers with different data, one gets True, even if the answer to its first try was lost.
        """

    @abstractmethod
    def _probe_commits(self) -> None:
        """Raise `UnsupportedStorageError` unless `create` works in this folder. Leaves nothing behind."""

    @abstractmethod
    def delete(self) -> None:
        """Remove a file or a whole folder, if it is there."""

    @abstractmethod
    def _staging(self) -> AbstractContextManager[Path]:
        """A local file to write, removed afterwards."""

    @abstractmethod
    def _publish(self, staged: Path) -> None: ...

    def _place(self) -> Hashable:
        """All that decides which storage this is."""
        return self.url

    def check_commits(self) -> None:
        """Fail now, and not after the work, if this folder cannot take commits. A place that passes is probed once."""
        if (place := self._place()) in _can_commit:
            return
        try:
            self._probe_commits()
        except (UnsupportedStorageError, StorageTimeoutError):
            raise
        except (StorageError, NotFoundError):
            return  # Nothing can be written here. The first write will say so, and a finished job needs none.
        _can_commit.add(place)

    def pinned(self, seen: Stat | None = None) -> Self:
        """This file at the version `seen`, or as it is now. A disk has no versions, so a path is returned as it is.

        Once an object is replaced or deleted, reading the result or its `stat` raises `SourceChangedError`.
        """
        return self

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
        """Yield a local path, and publish it if the block succeeds. A different file is kept unless `overwrite`."""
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
