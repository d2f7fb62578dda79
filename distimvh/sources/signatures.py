"""The format that a file's bytes announce, for files whose names give none, as those of Hive and big-ann."""

from functools import lru_cache

import numpy as np

from distimvh.errors import InputError
from distimvh.locations import Location

_MAGIC = {
    b"PAR1\x15": "parquet",  # Pages and footers both begin with 0x15, which no text does.
    b"ARROW1\0\0": "arrow",
    b"\xff\xff\xff\xff": "arrow",  # A stream.
    b"\x93NUMPY": "npy",
    b"\x89HDF\r\n\x1a\n": "h5",
    b"MATLAB 5.0 MAT-file": "mat",
    b"MATLAB 7.3 MAT-file": "mat",
}
_LFS_START = b"version https://git-lfs.github.com/spec/"
_LFS_SIZES = range(120, 400)
_CHECKED_DISTANCES = 4096


def _is_ground_truth(location: Location, head: bytes, size: int) -> bool:
    """Whether a big-ann header is followed by row numbers and then by sorted distances, and not by float64 values."""
    n, k = int.from_bytes(head[:4], "little"), int.from_bytes(head[4:8], "little")
    if not n * k or size != 8 + 8 * n * k:
        return False
    start = 8 + 4 * n * k
    distances = location.view(start, start + 4 * min(k, _CHECKED_DISTANCES)).view("<f4")
    rows = location.view(8, 8 + 4 * min(n * k, _CHECKED_DISTANCES)).view("<i4")
    in_order = np.sort(distances)
    return rows.min() >= -1 and (np.array_equal(distances, in_order) or np.array_equal(distances, in_order[::-1]))


def _format_by_content(location: Location) -> str | None:
    size = location.size()  # First, since it is what tells a folder from a file.
    head = location.read(0, 1024) if size else b""
    if kind := next((kind for magic, kind in _MAGIC.items() if head.startswith(magic)), None):
        return kind
    if head.startswith(b"PK\x03\x04") and b".npy" in head:
        return "npz"
    if head[8:10] == b'{"' and int.from_bytes(head[:8], "little") < size:
        return "safetensors"
    return "ibin" if _is_ground_truth(location, head, size) else None


_format_of_version = lru_cache(maxsize=1 << 14)(_format_by_content)


def format_by_content(location: Location) -> str | None:
    """Return the format that a file's bytes announce, if any. One version of a remote file is asked once."""
    return _format_by_content(location) if location.is_local else _format_of_version(location.pinned())


def refuse_lfs_pointer(file: Location) -> None:
    """Refuse a Git LFS pointer, which is text, and so could pass for a list of ids."""
    if file.size() in _LFS_SIZES and file.read(0, len(_LFS_START)) == _LFS_START:
        raise InputError(f"{file}: is a Git LFS pointer, not the data; run `git lfs pull` in its repository")
