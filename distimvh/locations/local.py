"""Files on a disk."""

import errno
import mmap
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from distimvh.errors import DistimvhError, NotFoundError, StorageError, TransientStorageError
from distimvh.locations.base import Location, Stat

MAP_FROM = 1 << 18  # Smaller ranges are copied, since each map holds a file descriptor.
_TRANSIENT = {errno.EIO, errno.ESTALE, errno.EAGAIN, errno.ETIMEDOUT}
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


class LocalPath(Location):
    """A file or folder on a mounted file system."""

    is_local = True

    def _failure(self, error: OSError, action: str = "read") -> DistimvhError:
        if action == "read" and error.errno in (errno.ENOENT, errno.ENOTDIR):
            return NotFoundError(f"{self}: no such file; check the path")
        kind = TransientStorageError if error.errno in _TRANSIENT else StorageError
        return kind(f"{self}: cannot {action}: {error.strerror or error}{_REMEDIES.get(error.errno or 0, '')}")

    @contextmanager
    def _explained(self, action: str = "read") -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._failure(error, action) from error

    def stat(self) -> Stat:
        try:  # Every search calls this for every shard, so it does without the context manager.
            result = os.stat(self.url)
        except OSError as error:
            raise self._failure(error) from error
        if stat.S_ISDIR(result.st_mode):
            raise NotFoundError(f"{self}: is a folder, not a file")
        return _describe(result)

    def children(self) -> list[str]:
        with self._explained(), suppress(FileNotFoundError, NotADirectoryError):
            return os.listdir(self.url)
        return []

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

    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        with self.open() as file:
            file.seek(start)
            return file.read(-1 if stop is None else stop - start)

    def view(self, start: int, stop: int, scattered: bool = False) -> np.ndarray:
        with self.open() as file:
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

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with self._explained(), open(self.url, "rb") as file:
            yield file

    def partial(self, mark: str) -> "LocalPath":
        """A hidden neighbour, to be renamed to this when it is complete."""
        return self.parent / f".{self.name}.{mark}.partial"

    @contextmanager
    def _staging(self) -> Iterator[Path]:
        staged = Path(self.partial(os.urandom(6).hex()).url)
        with self._explained("write"):
            _make_folder(self.parent.url)
            try:
                staged.touch()
                yield staged
            finally:
                with suppress(OSError):
                    staged.unlink()

    def _publish(self, staged: Path) -> None:
        _sync(staged)
        self.replace_with(staged)

    def replace_with(self, other: str | Path) -> None:
        with self._explained("write"):
            os.replace(other, self.url)
            _sync(self.parent.url)

    def write(self, *parts: Any, durable: bool = True) -> None:
        with self._staging() as staged:
            with staged.open("r+b") as file:  # Truncating would make ext4 flush on close.
                file.writelines(parts)
            if durable:
                self._publish(staged)
            else:
                os.replace(staged, self.url)

    def create(self, data: bytes) -> bool:
        with self._staging() as staged:
            staged.write_bytes(data)
            _sync(staged)
            try:
                os.link(staged, self.url)
            except FileExistsError:
                return False
            except OSError as error:
                if error.errno in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
                    raise StorageError(
                        f"{self}: this file system has no hard links, which commits need; use another, or a URL"
                    ) from error
                raise
            _sync(self.parent.url)
        return True

    def delete(self) -> None:
        with self._explained("delete"), suppress(FileNotFoundError):
            if os.path.isdir(self.url) and not os.path.islink(self.url):
                for _ in range(3):  # A task that has outlived its job may still be writing here.
                    shutil.rmtree(self.url, ignore_errors=True)
                if os.path.isdir(self.url) and not os.access(self.parent.url, os.W_OK):
                    raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
            else:
                os.unlink(self.url)
