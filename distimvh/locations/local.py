"""Files on a disk."""

import errno
import fcntl
import glob
import io
import mmap
import os
import shutil
import stat
import sys
from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from distimvh.errors import (
    DistimvhError,
    FullDiskError,
    NotFoundError,
    StorageError,
    TransientStorageError,
    UnsupportedStorageError,
)
from distimvh.locations.base import Location, Stat
from distimvh.locations.reader import RangeReader, buffered
from distimvh.locations.retries import retried

MAP_FROM = 1 << 18  # Smaller ranges are copied, since each map holds a file descriptor.
_TRANSIENT = {errno.EIO, errno.ESTALE, errno.EAGAIN, errno.ETIMEDOUT}
_NO_HARD_LINKS = {errno.EPERM, errno.ENOTSUP, errno.ENOSYS, errno.EMLINK, errno.EXDEV}
_REMEDIES = {
    errno.ENOSPC: "; free some space and run the command again",
    errno.EDQUOT: "; free some space and run the command again",
    errno.EROFS: "; write somewhere else",
    errno.EACCES: "; check its permissions",
}


def _describe(result: os.stat_result) -> Stat:
    return Stat(result.st_size, str(result.st_mtime_ns), result.st_mtime, (result.st_ino, result.st_ctime_ns))


def _sync(path: str | Path) -> None:
    """Flush a file, or a folder's entries, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _make_folder(path: str) -> None:
    """Make a folder so that it survives a power cut."""
    if not os.path.isdir(path):
        _make_folder(os.path.dirname(path))
        with suppress(FileExistsError):
            os.mkdir(path)
        _sync(os.path.dirname(path))


def _remove_folder(path: str) -> None:
    """Remove as much of a folder as possible. Only a transient fault, or a read-only parent, is an error."""
    for _ in range(2):  # A task that has outlived its job may still be writing here.
        shutil.rmtree(path, ignore_errors=True)
    try:
        shutil.rmtree(path)
    except OSError as error:
        if error.errno in _TRANSIENT or not os.access(os.path.dirname(path), os.W_OK):
            raise


class _FileReader(RangeReader):
    """A file that is opened again after a fault, since a stale handle stays stale."""

    _file: IO[bytes] | None = None

    def __init__(self, location: "LocalPath") -> None:
        self._location = location
        self._file, self._version = location._open_raw()
        super().__init__(self._version.size)

    @retried
    def _fill(self, buffer: memoryview, start: int) -> int:
        if self._file is None:
            self._file, version = self._location._open_raw()
            if (version.size, version.tag) != (self._version.size, self._version.tag):
                raise self._location.changed()
        try:
            return os.preadv(self._file.fileno(), [buffer], start)
        except OSError as error:
            self._drop_handle()
            raise self._location._failure(error) from error

    def _drop_handle(self) -> None:
        if self._file is not None:
            with suppress(OSError):
                self._file.close()
        self._file = None

    def close(self) -> None:
        self._drop_handle()
        super().close()


class LocalPath(Location):
    """A file or folder on a mounted file system."""

    is_local = True

    def _failure(self, error: OSError, action: str = "read") -> DistimvhError:
        if action == "read" and error.errno in (errno.ENOENT, errno.ENOTDIR):
            return NotFoundError(f"{self}: no such file; check the path")
        kind = TransientStorageError if error.errno in _TRANSIENT else StorageError
        kind = FullDiskError if error.errno in (errno.ENOSPC, errno.EDQUOT) else kind
        return kind(f"{self}: cannot {action}: {error.strerror or error}{_REMEDIES.get(error.errno or 0, '')}")

    @contextmanager
    def _explained(self, action: str = "read") -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._failure(error, action) from error

    @retried
    def stat(self) -> Stat:
        try:
            result = os.stat(self.url)
        except OSError as error:
            raise self._failure(error) from error
        if stat.S_ISDIR(result.st_mode):
            raise NotFoundError(f"{self}: is a folder, not a file")
        return _describe(result)

    @retried
    def children(self) -> list[str]:
        with self._explained(), suppress(FileNotFoundError, NotADirectoryError):
            return os.listdir(self.url)
        return []

    @retried
    def files(self) -> dict[str, Stat]:
        found, folders = {}, [""]
        for folder in folders:
            with self._explained(), suppress(FileNotFoundError, NotADirectoryError):
                for entry in list(os.scandir(f"{self.url}/{folder}")):
                    with suppress(FileNotFoundError):
                        if entry.is_dir():
                            folders.append(f"{folder}{entry.name}/")
                        else:
                            found[folder + entry.name] = _describe(entry.stat())
        return found

    @retried
    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        with self._explained(), open(self.url, "rb") as file:
            file.seek(start)
            return file.read(-1 if stop is None else stop - start)

    @retried
    def view(self, start: int, stop: int, scattered: bool = False) -> np.ndarray:
        with self._explained(), open(self.url, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size < stop:
                raise self.cut_short(size, stop)
            if stop - start < MAP_FROM:
                return np.frombuffer(os.pread(file.fileno(), stop - start, start), np.uint8)
            skip = start % mmap.ALLOCATIONGRANULARITY
            mapped = mmap.mmap(file.fileno(), stop - start + skip, access=mmap.ACCESS_READ, offset=start - skip)
            if scattered:
                mapped.madvise(mmap.MADV_RANDOM)
            return np.frombuffer(mapped, np.uint8, offset=skip)

    def uncache(self, stop: int) -> None:
        if sys.platform == "linux" and stop:  # A length of 0 would mean the whole file.
            with suppress(OSError), io.FileIO(self.url) as file:
                os.posix_fadvise(file.fileno(), 0, stop, os.POSIX_FADV_DONTNEED)

    @retried
    def _open_raw(self) -> tuple[IO[bytes], Stat]:
        with self._explained():
            file = io.FileIO(self.url)
            return file, _describe(os.fstat(file.fileno()))

    def open(self) -> AbstractContextManager[IO[bytes]]:
        return buffered(_FileReader(self), io.DEFAULT_BUFFER_SIZE)

    def partial(self, mark: str) -> "LocalPath":
        """Return a hidden file in the same folder, to be renamed to this file when it is complete."""
        return self.parent / f".{self.name}.{mark}.partial"

    @retried
    def _new_partial(self) -> Path:
        staged = Path(self.partial(os.urandom(6).hex()).url)
        with self._explained("write"):
            _make_folder(self.parent.url)
            staged.touch()
        return staged

    @contextmanager
    def _staging(self) -> Iterator[Path]:
        staged = self._new_partial()
        with self._explained("write"):
            try:
                yield staged
            finally:
                with suppress(OSError):
                    staged.unlink()

    @contextmanager
    def writing(self, overwrite: bool) -> Iterator[Path]:
        """Yield a locked partial file to publish, after removing any that killed writers of this file have left."""
        for left in Path(self.parent.url).glob(f".{glob.escape(self.name)}.{'[0-9a-f]' * 12}.partial"):
            with suppress(OSError), left.open("r+b") as file:
                if os.fstat(file.fileno()).st_size:  # An empty file may not have been locked yet.
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    left.unlink()
        with ExitStack() as held, super().writing(overwrite) as staged:
            with suppress(OSError):  # On a file system without locks, nothing is taken for abandoned.
                fcntl.flock(held.enter_context(staged.open("r+b")), fcntl.LOCK_EX)
            yield staged

    def _publish(self, staged: Path) -> None:
        _sync(staged)  # Never retried alone: after a failure, a second flush succeeds though the data is lost.
        self.replace_with(staged)

    def replace_with(self, other: str | Path) -> None:
        self._rename_from(other)
        self._sync_entry()

    @retried
    def _rename_from(self, other: str | Path) -> None:
        with self._explained("write"):
            os.replace(other, self.url)

    @retried
    def _sync_entry(self) -> None:
        with self._explained("write"):
            _sync(self.parent.url)

    @retried
    def write(self, *parts: Any, durable: bool = True, in_batch: bool = False) -> None:
        if in_batch:
            with self._explained("write"):
                os.makedirs(self.parent.url, exist_ok=True)
        with self._staging() as staged:
            with staged.open("r+b") as file:  # Truncating would make ext4 flush on close.
                file.writelines(parts)
            if durable and not in_batch:
                self._publish(staged)
                return
            if durable:
                _sync(staged)
            os.replace(staged, self.url)

    @retried
    def flush_names(self) -> None:
        with self._explained("write"):
            for folder in (*(path for path, _, _ in os.walk(self.url)), self.parent.url, self.parent.parent.url):
                _sync(folder)

    def fingerprint(self) -> Hashable:
        try:
            result = os.stat(self.url)
        except OSError:
            self.stat()  # Retries a transient fault, or raises our own error.
            return self.fingerprint()
        return result.st_size, result.st_mtime_ns, result.st_ino, result.st_ctime_ns

    @retried
    def create(self, data: bytes) -> bool:
        with self._staging() as staged:
            staged.write_bytes(data)
            _sync(staged)
            try:
                self._link_to(staged)
            except FileExistsError:
                if self.read() != data:  # NFS says the same of our own link whose answer was lost.
                    return False
        self._sync_entry()
        return True

    def _link_to(self, staged: Path) -> None:
        try:
            os.link(staged, self.url)
        except OSError as error:
            if error.errno in _NO_HARD_LINKS:
                raise UnsupportedStorageError(
                    f"{self.parent}: this file system has no hard links, which commits need; use another, or a URL"
                ) from error
            raise

    @retried
    def _try_commit(self) -> None:
        folder = self
        while not os.path.isdir(folder.url):  # A folder that is yet to be made will lie on its parent's file system.
            folder = folder.parent
        probe = folder / f".probe.{os.urandom(8).hex()}.partial"
        with probe._staging() as staged:
            try:
                probe._link_to(staged)
            finally:
                probe.delete()

    @retried
    def delete(self) -> None:
        with self._explained("delete"), suppress(FileNotFoundError):
            if stat.S_ISDIR(os.lstat(self.url).st_mode):
                _remove_folder(self.url)
            else:
                os.unlink(self.url)
