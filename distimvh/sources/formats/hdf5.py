"""HDF5 files, and MATLAB v7.3 files, which are HDF5 with every array transposed."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np

from distimvh.cache import CACHE
from distimvh.errors import InputError, StorageError, TransientStorageError
from distimvh.locations import Location, Stat, locate
from distimvh.sources.base import FileSource, Options, Source, WholeSource, checked_rows, parsing
from distimvh.sources.formats.foreign import foreign_group
from distimvh.sources.formats.hdf5_filters import naming_lacking_plugin
from distimvh.sources.formats.hdf5_links import Node, followed, opened
from distimvh.sources.formats.hdf5_storage import check_descriptors, check_stored, mappings
from distimvh.sources.formats.raw import RawSource
from distimvh.sources.formats.refused import Refused
from distimvh.sources.memory import ArraySource
from distimvh.sources.packing import packing_in

_MAX_DEPTH = 16
_MAX_LINKS = 20_000  # A few links between groups can make more paths than could ever be listed.
_FILES_PER_BLOCK = 64
_Groups = tuple[tuple[str, int], ...]  # Each by its file and its address there.
_SPREAD_READ = threading.Lock()  # One at a time, since each holds its files open.


@contextmanager
def _opened_by_path(location: Location) -> Iterator[h5py.File]:
    """So that the library can find the other files that this one names."""
    with parsing(location, "an HDF5 file"), h5py.File(location.url, "r") as root:
        yield root


class _Dataset(FileSource):
    """A dataset that is read through h5py, which converts its type."""

    path: str
    flipped = False

    @contextmanager
    def _open(self) -> Iterator[h5py.Dataset]:
        with opened(self.location) as file:
            yield file[self.path]

    def transposed(self) -> Source:
        self.flipped, self.shape, self.chunks = not self.flipped, self.shape[::-1], self.chunks and self.chunks[::-1]
        return self

    def read(self, start: int, stop: int) -> np.ndarray:
        with self._open() as stored, naming_lacking_plugin(stored, self.name):
            dataset = stored.asstr() if self.dtype.kind == "T" else stored
            if self.flipped:
                block = dataset[..., start:stop].T
            elif self.shape:
                block = dataset[start:stop]
            else:
                block = dataset[()]
        return np.asarray(block, self.dtype).reshape(stop - start, self.dim)


class _Spread(_Dataset):
    """A virtual or external dataset on a disk, whose values lie in other files."""

    other_files: list[str]
    allow_missing_chunks: bool

    @property
    def block_rows(self) -> int:
        return min(super().block_rows, max(1, len(self) * _FILES_PER_BLOCK // len(self.other_files)))

    def listing(self) -> dict[str, Stat]:
        return super().listing() | {path: locate(path).stat() for path in self.other_files}

    @contextmanager
    def _open(self) -> Iterator[h5py.Dataset]:
        """Each process checks the other files for itself, and again when they change."""
        version = self.allow_missing_chunks, os.getcwd(), self.listing()
        with _SPREAD_READ, _opened_by_path(self.location) as file:
            dataset = file[self.path]
            CACHE.get(
                ("hdf5 storage", self.location.url, self.path),
                lambda: check_stored(dataset, self.name, self.allow_missing_chunks),
                version,
            )
            yield dataset
            check_descriptors(self.name)


class _Sparse(WholeSource):
    """A MATLAB sparse matrix, which is stored by columns."""

    path: str
    allow_missing_chunks: bool

    def decode(self) -> Any:
        from scipy.sparse import csc_array

        with opened(self.location) as file:
            for member in file[self.path].values():
                check_stored(member, self.name, self.allow_missing_chunks)
            values, rows, starts = (file[self.path].get(name, np.empty(0))[:] for name in ("data", "ir", "jc"))
            return checked_rows(csc_array((values, rows.astype(np.int64), starts.astype(np.int64)), self.shape))


def _numpy_type(dataset: h5py.Dataset) -> np.dtype | None:
    """The type that h5py converts the values to, if it has one."""
    try:
        return np.dtypes.StringDType() if h5py.check_string_dtype(dataset.dtype) else dataset.dtype
    except (TypeError, ValueError):
        return None


def _is_raw(dataset: h5py.Dataset) -> bool:
    """Whether the numbers lie in one piece, with just the bits that NumPy would give them.

    `dtype` is only a type that can hold them: for bfloat16 it is float32, and for a 12-bit integer int16.
    """
    if dataset.dtype.kind not in "iuf" or dataset.id.get_type() != h5py.h5t.py_create(dataset.dtype):
        return False
    return not dataset.is_virtual and bool(dataset.id.get_offset() and dataset.id.get_storage_size())


def _readable(location: Location, dataset: h5py.Dataset, options: Options) -> Source:
    """A source that maps the dataset in place if it can, and otherwise reads it through the library."""
    name = f"{location}:{dataset.name.lstrip('/')}"
    if (dtype := _numpy_type(dataset)) is None:
        n_bits = 8 * dataset.id.get_type().get_size()
        raise InputError(f"{name}: holds a {n_bits}-bit type that NumPy lacks; write it again as float32")
    other_files = check_stored(dataset, name, options.allow_missing_chunks)
    shape = dataset.shape or ()
    if other_files:
        spread = _Spread(location, shape, dtype)
        spread.path, spread.other_files = dataset.name, other_files
        spread.allow_missing_chunks = options.allow_missing_chunks
        return spread
    if _is_raw(dataset):
        return RawSource(location, shape, dtype, dataset.id.get_offset())
    source = _Dataset(location, shape, dtype)
    source.path, source.chunks = dataset.name, dataset.chunks
    return source


def _refused(location: Location, dataset: h5py.Dataset, reason: InputError) -> Source:
    # Asked for a virtual dataset's shape, the library would search for its sources, perhaps for ever.
    piece = next(mappings(dataset), None) if dataset.is_virtual else None
    dtype = _numpy_type(dataset)
    shape = piece[0].shape if piece else dataset.shape or ()
    return Refused(location, reason, shape, np.float32 if dtype is None else dtype)


def _dataset(location: Location, dataset: h5py.Dataset, options: Options) -> Source:
    """A source for any dataset. What is wrong with one is said when it is chosen."""
    try:
        if location.is_local and (dataset.is_virtual or dataset.external):
            with _opened_by_path(location) as file:
                return _readable(location, file[dataset.name], options)
        return _readable(location, dataset, options)
    except InputError as reason:
        return _refused(location, dataset, reason)


def _holds_no_matlab_numbers(node: Any) -> bool:
    """An empty array stores its shape, text its characters, and an object (a table, say) a reference."""
    attributes = node.attrs
    is_text = attributes.get("MATLAB_class") == b"char"
    is_reference = isinstance(node, h5py.Dataset) and "MATLAB_object_decode" in attributes
    return bool(attributes.get("MATLAB_empty") or is_text or is_reference)


def _matlab_text(cell: h5py.Dataset) -> str:
    return "" if "MATLAB_empty" in cell.attrs else cell[()].astype("<u2").tobytes().decode("utf-16-le")


def _sparse(location: Location, group: h5py.Group, options: Options) -> Source:
    shape = group.attrs["MATLAB_sparse"], len(group["jc"]) - 1
    sparse = _Sparse(location, shape, group.get("data", np.empty(0)).dtype)
    sparse.path, sparse.stored_values = group.name, len(group.get("data", ()))
    sparse.allow_missing_chunks = options.allow_missing_chunks
    return sparse


class _Walk:
    """One pass over a file, and over what its links lead to."""

    def __init__(self, location: Location, options: Options) -> None:
        self._location, self._options = location, options
        self._is_matlab = location.read(0, 6) == b"MATLAB"
        self._n_links = 0

    def arrays(self, node: Node, key: str, above: _Groups = ()) -> Iterator[tuple[str, Source]]:
        """The arrays at or below `node`, with their keys. `above` are the groups on the way to it."""
        location, value = node
        if key.count("/") > _MAX_DEPTH or (self._is_matlab and _holds_no_matlab_numbers(value)):
            return
        if "MATLAB_sparse" in value.attrs:
            yield key, _sparse(location, value, self._options)
        elif isinstance(value, h5py.Group):
            if key and (foreign := foreign_group(location, value.name.lstrip("/"), value.attrs)) is not None:
                yield key, foreign
            yield from self._in_group(node, key, above)
        elif isinstance(value, h5py.Dataset) and self._is_matlab and _numpy_type(value) == h5py.ref_dtype:
            cells = [value.file[reference] for reference in value[()].flat]
            if all(cell.attrs.get("MATLAB_class") == b"char" for cell in cells):
                yield key, ArraySource(np.array([_matlab_text(cell) for cell in cells]), key)
            for number, cell in enumerate(cells):
                yield from self.arrays(Node(location, cell), f"{key}/{number}", above)
        elif isinstance(value, h5py.Dataset):
            source = _dataset(location, value, self._options)
            source.packing = packing_in(value.attrs)
            yield key, source.transposed() if self._is_matlab else source

    def _in_group(self, node: Node, key: str, above: _Groups) -> Iterator[tuple[str, Source]]:
        location, group = node
        identity = location.url, h5py.h5o.get_info(group.id).addr
        if identity in above:
            return
        for name in group:
            if name.startswith("#"):
                continue
            inner_key = f"{key}/{name}".lstrip("/")
            if isinstance(group.get(name, getlink=True), h5py.HardLink):
                yield from self.arrays(Node(location, group[name]), inner_key, (*above, identity))
            elif self._n_links < _MAX_LINKS:
                self._n_links += 1
                yield from self._linked(node, name, inner_key, (*above, identity)).items()

    def _linked(self, group: Node, name: str, key: str, above: _Groups) -> dict[str, Source]:
        """Return the arrays behind a link. Each is secondary, so that two names do not make one array several."""
        try:
            with followed(group, name) as target:
                found = dict(self.arrays(target, key, above))
        except (InputError, StorageError) as error:
            if isinstance(error, TransientStorageError):
                raise
            found = {key: Refused(self._location, f"{self._location}:{key}: is a link, but {error}")}
        for source in found.values():
            source.is_secondary = True
        return found


def arrays(location: Location, options: Options) -> dict[str, Source]:
    """The file's arrays, by their paths inside it."""
    with opened(location) as file:
        return dict(_Walk(location, options).arrays(Node(location, file), ""))
