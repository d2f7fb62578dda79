"""Files in this process's memory, for an index that has no path. Threads can reach them, and workers cannot."""

import io
import os
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from itertools import count
from pathlib import Path
from typing import IO, Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from distimvh.errors import NotFoundError
from distimvh.locations.base import Location, Stat
from distimvh.locations.temporary import private_folder

_SCHEME = "memory://"
_stores: "WeakValueDictionary[str, MemoryStore]" = WeakValueDictionary()  # By the URL of the root.
_write_numbers = count()


class _File(NamedTuple):
    data: bytes
    stat: Stat

    @classmethod
    def of(cls, data: bytes) -> "_File":
        return cls(data, Stat(len(data), str(next(_write_numbers)), time.time()))


class MemoryStore:
    """Holds the files below `root` for as long as it lives. A pickled store has the same files below a new root."""

    def __init__(self, contents: Mapping[str, bytes] | None = None) -> None:
        self.root = MemoryPath(_SCHEME + os.urandom(8).hex())
        self.files = {(self.root / name).url: _File.of(data) for name, data in (contents or {}).items()}
        self.lock = threading.Lock()
        _stores[self.root.url] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return MemoryStore, ({name: (self.root / name).read() for name in self.root.files()},)


class MemoryPath(Location):
    """A file or folder in a `MemoryStore`."""

    is_local = False

    @property
    def _store(self) -> MemoryStore:
        return _stores[_SCHEME + self.url.removeprefix(_SCHEME).partition("/")[0]]

    def _file(self) -> _File:
        if (file := self._store.files.get(self.url)) is None:
            raise NotFoundError(f"{self}: no such file")
        return file

    def stat(self) -> Stat:
        return self._file().stat

    def children(self) -> list[str]:
        return sorted({name.partition("/")[0] for name in self.files()})

    def files(self) -> dict[str, Stat]:
        store, prefix = self._store, f"{self.url}/"
        with store.lock:
            return {url.removeprefix(prefix): file.stat for url, file in store.files.items() if url.startswith(prefix)}

    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        return self._file().data[start:stop]

    def view(self, start: int, stop: int, scattered: bool = False) -> np.ndarray:
        data = self._file().data
        if len(data) < stop:
            raise self.cut_short(len(data), stop)
        return np.frombuffer(data, np.uint8)[start:stop]

    def open(self) -> AbstractContextManager[IO[bytes]]:
        return io.BytesIO(self._file().data)

    def write(self, *parts: Any, durable: bool = True, in_batch: bool = False) -> None:
        store, file = self._store, _File.of(b"".join(parts))
        with store.lock:
            store.files[self.url] = file

    def create(self, data: bytes) -> bool:
        store = self._store
        with store.lock:
            return store.files.setdefault(self.url, _File.of(data)).data == data

    def delete(self) -> None:
        store = self._store
        with store.lock:
            for url in [url for url in store.files if url == self.url or url.startswith(f"{self.url}/")]:
                del store.files[url]

    def check_commits(self) -> None:
        """Memory always takes commits, so there is nothing to try or to remember."""

    def _try_commit(self) -> None:
        pass

    @contextmanager
    def _staging(self) -> Iterator[Path]:
        with private_folder() as folder:
            yield Path(folder.url, self.name)

    def _publish(self, staged: Path) -> None:
        self.write(staged.read_bytes())
