"""NumPy's .npy and .npz files. Nothing is unpickled."""

import io
import struct
import sys
import threading
import warnings
import zipfile
from math import prod
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.sources.base import Options, Source, WholeSource, checked_rows, parsing
from distimvh.sources.formats.raw import RawSource
from distimvh.sources.formats.refused import Refused

_USUAL_HEADER = 128
_MAX_HEADER = 1 << 14
_CHECKED_BYTES = 1 << 18
_MAX_DEFLATION = 1032  # The best ratio that the format allows.
_QUIET = threading.Lock()  # The filters of warnings belong to the process, and threads would restore each other's.


class _NpyHeader(NamedTuple):
    """What a .npy header says, and the offset at which the values begin."""

    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype
    offset: int

    @property
    def end(self) -> int:
        return self.offset + prod(self.shape) * self.dtype.itemsize


def _read_header(file: IO[bytes]) -> _NpyHeader:
    """Parse the header at the start of `file`. Raises ValueError if it is unusable."""
    head = io.BytesIO(file.read(_MAX_HEADER))  # NumPy would allocate whatever length the header claims.
    major, _ = npy_format.read_magic(head)
    read = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
    with _QUIET, warnings.catch_warnings(action="ignore"):
        shape, fortran, dtype = read(head)
    if not all(0 <= length <= sys.maxsize for length in shape) or dtype.subdtype or not dtype.itemsize:
        raise ValueError(f"its header gives shape {shape} and type {dtype}")
    return _NpyHeader(shape, fortran, dtype, head.tell())


def read_member(archive: zipfile.ZipFile, member: str) -> np.ndarray:
    """One array of a .npz. Memory follows the bytes that are really there, whatever the header claims."""
    with archive.open(member) as file:
        header = _read_header(file)
        file.seek(header.offset)
        data = bytearray()
        while block := file.read(1 << 24):
            data += block
    return np.frombuffer(data, header.dtype).reshape(header.shape, order="F" if header.fortran else "C")


def view_member(data: bytes, archive: zipfile.ZipFile, member: str) -> np.ndarray:
    """One uncompressed array of the .npz that `data` holds. It shares that memory, unless it would be misaligned."""
    info = archive.getinfo(member)
    with archive.open(info) as file:
        header = _read_header(file)
        while file.read(_CHECKED_BYTES):  # The last read checks the CRC.
            pass
    start = _member_start(io.BytesIO(data), info)
    values = np.frombuffer(memoryview(data)[start + header.offset : start + info.file_size], header.dtype)
    return np.require(values.reshape(header.shape, order="F" if header.fortran else "C"), requirements="A")


def _member_start(file: IO[bytes], info: zipfile.ZipInfo) -> int:
    """The offset of a member's bytes, which follow its own header in the archive."""
    file.seek(info.header_offset + 26)
    return info.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))


def _header_bytes(location: Location) -> bytes:
    """The start of a .npy file, up to the length that its header gives itself."""
    head = location.read(0, _USUAL_HEADER)
    start = 10 if head[6:7] == b"\1" else 12
    stop = min(start + int.from_bytes(head[8:start], "little"), _MAX_HEADER)
    return head + location.read(len(head), stop) if stop > len(head) else head


def _pickled(location: Location, name: str, header: _NpyHeader) -> Source:
    """An array of Python objects. One without rows needs no unpickling."""
    if header.shape[:1] == (0,):
        return RawSource(location, header.shape, np.float32, header.offset)
    reason = (
        f"{name}: holds Python objects, which NumPy stores as a pickle, and pickles are never loaded; if you trust it, "
        "load it with allow_pickle=True, and save numpy.stack(array) for vectors or array.astype(str) for ids"
    )
    return Refused(location, reason, header.shape, header.dtype)


def npy_arrays(location: Location, options: Options) -> dict[str, Source]:
    """The one array of a .npy file, whose length must agree with its header."""
    head = _header_bytes(location)
    if not npy_format.MAGIC_PREFIX.startswith(head[:6]):
        raise InputError(
            f"{location}: has no .npy header; write the vectors with numpy.save, or name their format with --as"
        )
    with parsing(location, "a .npy file"):
        header = _read_header(io.BytesIO(head))
    if header.dtype.hasobject:
        return {"": _pickled(location, str(location), header)}
    size = location.size()
    if size < header.end:
        raise location.cut_short(size, header.end)
    if size > header.end:
        raise InputError(
            f"{location}: has {size - header.end:,} bytes after the {header.shape} array that its header describes; "
            "save all the rows as one array"
        )
    return {"": RawSource(location, header.shape, header.dtype, header.offset, fortran=header.fortran)}


class _Compressed(WholeSource):
    """A member of a .npz file that is read whole, because it is compressed or small."""

    member: str

    def decode(self) -> np.ndarray:
        with self.location.open() as file, parsing(self.name, "a .npz file"), zipfile.ZipFile(file) as archive:
            return read_member(archive, self.member)


class _SparseMatrix(WholeSource):
    """A matrix from `scipy.sparse.save_npz`."""

    def decode(self) -> Any:
        from scipy.sparse import load_npz

        with self.location.open() as file, parsing(self.name, "a SciPy sparse matrix"):
            with zipfile.ZipFile(file) as archive:
                for info in archive.infolist():
                    _member(self.location, file, archive, info)  # SciPy would allocate whatever a header claims.
            file.seek(0)
            return checked_rows(load_npz(file))


def _member(location: Location, file: IO[bytes], archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Source:
    """A source for one member of a .npz file: mapped in place if it is large and uncompressed."""
    with archive.open(info) as member:
        header = _read_header(member)
    if header.dtype.hasobject:
        return _pickled(location, f"{location}:{info.filename.removesuffix('.npy')}", header)
    if info.file_size > _MAX_DEFLATION * location.size() or header.end != info.file_size:
        raise ValueError(f"the header of {info.filename} disagrees with its length")
    if info.compress_type != zipfile.ZIP_STORED or info.file_size < 1 << 26:  # Small ones get their CRC checked.
        source = _Compressed(location, header.shape, header.dtype)
        source.member = info.filename
        return source
    start = _member_start(file, info) + header.offset
    return RawSource(location, header.shape, header.dtype, start, fortran=header.fortran)


def npz_arrays(location: Location, options: Options) -> dict[str, Source]:
    """A .npz file's arrays by name, or its one sparse matrix."""
    with location.open() as file, parsing(location, "a .npz file"), zipfile.ZipFile(file) as archive:
        members = [info for info in archive.infolist() if info.filename.endswith(".npy")]
        if {"format.npy", "shape.npy", "data.npy"} <= set(archive.namelist()):
            shape = read_member(archive, "shape.npy").tolist()
            values = _member(location, file, archive, archive.getinfo("data.npy"))
            if len(shape) != 2 or min(shape) < 0:
                raise ValueError(f"its sparse matrix has shape {shape}")
            matrix = _SparseMatrix(location, shape, values.dtype)
            matrix.stored_values = len(values) * values.dim
            return {"": matrix}
        return {info.filename.removesuffix(".npy"): _member(location, file, archive, info) for info in members}
