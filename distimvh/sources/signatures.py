"""What a file is, going by its first bytes and its size alone."""

import struct
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePosixPath

import numpy as np

from distimvh.locations import Location

_HEAD_BYTES = 1024
_MAGIC = {
    b"PAR1\x15": "parquet",  # Pages and footers both begin with 0x15, which no text does.
    b"ARROW1\0\0": "arrow",
    b"\x93NUMPY": "npy",
    b"\x89HDF\r\n\x1a\n": "h5",
    b"MATLAB 5.0 MAT-file": "mat",
    b"MATLAB 7.3 MAT-file": "mat",
}
VECS_TYPES = {"fvecs": "<f4", "bvecs": "u1", "ivecs": "<i4"}
BIN_TYPES = {"fbin": "<f4", "f16bin": "<f2", "u8bin": "u1", "i8bin": "i1", "ibin": "<i4"}
_TRUTH_VALUES = 4096  # How much of a row of ground truth is looked at.


@dataclass(frozen=True)
class Head:
    """A file's first bytes, and its whole size."""

    data: bytes
    size: int

    @classmethod
    def of(cls, location: Location) -> "Head":
        size = location.size()  # First, since it is what tells a folder from a file.
        return cls(location.read(0, _HEAD_BYTES) if size else b"", size)

    def bin_shape(self) -> tuple[int, int]:
        """The rows and columns that a big-ann header would give."""
        return struct.unpack("<II", self.data[:8].ljust(8, b"\0"))

    def bin_value_bytes(self) -> int | None:
        """The size of a value, if a big-ann header accounts for the whole file."""
        n, dim = self.bin_shape()
        return next((width for width in (1, 2, 4, 8) if n * dim and self.size == 8 + n * dim * width), None)

    def first_zip_member(self) -> bytes:
        if not self.data.startswith(b"PK\x03\x04"):
            return b""
        return self.data[30 : 30 + int.from_bytes(self.data[26:28], "little")]


def format_by_magic(head: Head) -> str | None:
    """The format that the first bytes announce, if we read it."""
    for magic, kind in _MAGIC.items():
        if head.data.startswith(magic):
            return kind
    if head.first_zip_member().endswith(b".npy"):
        return "npz"
    if head.data[8:10] == b'{"' and int.from_bytes(head.data[:8], "little") <= head.size - 8:
        return "safetensors"
    schema_bytes = int.from_bytes(head.data[4:8], "little")
    if head.data.startswith(b"\xff" * 4) and 0 < schema_bytes <= head.size - 8 and schema_bytes % 8 == 0:
        return "arrow"  # A stream.
    return None


def _format_by_inner_extension(name: str, head: Head) -> str | None:
    """As for base.fbin.crop_nb_300, if the header and the size agree with that extension exactly."""
    for suffix in reversed(PurePosixPath(name.lower()).suffixes):
        kind = suffix[1:]
        if kind in BIN_TYPES and head.bin_value_bytes() == np.dtype(BIN_TYPES[kind]).itemsize:
            return kind
        if kind in VECS_TYPES and (dim := head.bin_shape()[0]):
            return kind if head.size % (4 + dim * np.dtype(VECS_TYPES[kind]).itemsize) == 0 else None
    return None


def _is_ground_truth(location: Location, head: Head) -> bool:
    """Whether a big-ann header is followed by row numbers and then by their distances, and not by float64 values."""
    if head.bin_value_bytes() != 8:
        return False
    n, k = head.bin_shape()
    rows = location.view(8, 8 + 4 * min(n * k, _TRUTH_VALUES)).view("<i4")
    start = 8 + 4 * n * k
    distances = location.view(start, start + 4 * min(k, _TRUTH_VALUES)).view("<f4")
    with np.errstate(invalid="ignore"):
        is_sorted = (distances[1:] >= distances[:-1]).all() or (distances[1:] <= distances[:-1]).all()
    return bool(is_sorted and rows.min() >= -1)


def _format_by_content(location: Location) -> str | None:
    head = Head.of(location)
    kind = format_by_magic(head) or _format_by_inner_extension(location.name, head)
    return kind or ("ibin" if _is_ground_truth(location, head) else None)


_format_of_version = lru_cache(maxsize=1 << 14)(_format_by_content)


def format_by_content(location: Location) -> str | None:
    """The format that a file's bytes settle beyond doubt, if any. One version of a remote file is asked once."""
    return _format_by_content(location) if location.is_local else _format_of_version(location.pinned())
