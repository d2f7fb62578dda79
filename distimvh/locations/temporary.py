"""Temporary folders that only their owner can read, and that a later run removes if their process was killed.

A process holds a lock on a file in its folder. The system releases that lock however the process ends.
"""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from distimvh.errors import StorageError
from distimvh.locations.base import Location
from distimvh.locations.local import LocalPath

_PREFIX, _LOCK = "distimvh-temporary-", ".lock"


def _remove(folder: Location) -> None:
    """The lock file goes last, since a later run knows an abandoned folder by it."""
    for name in folder.children():
        if name != _LOCK:
            (folder / name).delete()
    folder.delete()


def _remove_abandoned(parent: Path) -> None:
    """Remove this user's temporary folders whose lock no process holds."""
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError, StorageError):
            if folder.lstat().st_uid == os.getuid() and not folder.is_symlink():
                with (folder / _LOCK).open("r+b") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _remove(LocalPath(str(folder)))


def _lock(folder: Path) -> IO[bytes]:
    """Lock a new folder. The lock file gets its name only once held, so the folder never looks abandoned."""
    lock = (folder / f"{_LOCK}.new").open("wb")
    with suppress(OSError):  # On a file system without locks, the folder is never taken for abandoned.
        fcntl.flock(lock, fcntl.LOCK_EX)
        os.rename(lock.name, folder / _LOCK)
    return lock


@contextmanager
def private_folder(parent: Location | None = None) -> Iterator[Location]:
    """Yield a new folder in `parent`, by default the system's temporary folder, and remove it at the end.

    An object store has neither permissions nor locks, so there the folder is only removed at the end.
    """
    lock = None
    if parent is None or parent.is_local:
        path = Path(parent.url if parent else tempfile.gettempdir())
        try:
            path.mkdir(parents=True, exist_ok=True)
            _remove_abandoned(path)
            folder: Location = LocalPath(tempfile.mkdtemp(prefix=_PREFIX, dir=path))
            lock = _lock(Path(folder.url))
        except OSError as error:
            raise StorageError(f"{path}: cannot make a temporary folder: {error.strerror or error}") from error
    else:
        folder = parent / f"{_PREFIX}{os.urandom(8).hex()}"
    try:
        yield folder
    finally:
        if lock:
            lock.close()  # First, since NFS cannot remove a folder that holds an open file.
        _remove(folder)
