"""HDF5 files, and MATLAB v7.3 files, which are HDF5 with every array transposed."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from typing import Any

import h5py
import numpy as np

from distimvh.errors import InputError
from distimvh.locations import Location
from distimvh.sources.base import FileSource, Options, Source, WholeSource, checked_rows, parsing
from distimvh.sources.formats.raw import RawSource
from distimvh.sources.memory import ArraySource

_MAX_DEPTH = 16


@contextmanager
def _opened(location: Location) -> Iterator[h5py.File]:
    with location.open() as file, parsing(location, "an HDF5 file"), h5py.File(file, "r") as opened:
        yield opened


class _Dataset(FileSource):
    """A dataset that is read through h5py."""

    path: str
    flipped = False
    has_holes = False

    def transposed(self) -> Source:
        self.flipped, self.shape, self.chunks = not self.flipped, self.shape[::-1], self.chunks and self.chunks[::-1]
        return self

    def read(self, start: int, stop: int) -> np.ndarray:
        if self.has_holes:
            raise InputError(
                f"{self.name}: parts of it were never written, or lie in other files, and could read as zeros; write "
                "it whole, or pass --allow-missing-chunks"
            )
        with _opened(self.location) as file:
            dataset = file[self.path].asstr() if self.dtype.kind == "T" else file[self.path]
            if self.flipped:
                block = dataset[..., start:stop].T
            elif self.shape:
                block = dataset[start:stop]
            else:
                block = dataset[()]
        return np.asarray(block, self.dtype).reshape(stop - start, self.dim)


class _Sparse(WholeSource):
    """A MATLAB sparse matrix, which is stored by columns."""

    path: str

    def decode(self) -> Any:
        from scipy.sparse import csc_array

        with _opened(self.location) as file:
            values, rows, starts = (file[self.path].get(name, np.empty(0))[:] for name in ("data", "ir", "jc"))
            return checked_rows(csc_array((values, rows.astype(np.int64), starts.astype(np.int64)), self.shape))


def _dataset(location: Location, dataset: h5py.Dataset, options: Options) -> Source:
    """A source for a dataset: mapped in place if its numbers lie in one piece."""
    shape, is_text = dataset.shape or (), h5py.check_string_dtype(dataset.dtype)
    if (offset := dataset.id.get_offset()) and dataset.id.get_storage_size() and dataset.dtype.kind in "iuf":
        return RawSource(location, shape, dataset.dtype, offset)
    source = _Dataset(location, shape, np.dtypes.StringDType() if is_text else dataset.dtype)
    source.path, source.chunks = dataset.name, dataset.chunks
    if dataset.chunks:
        whole = dataset.id.get_num_chunks() >= prod(-(-n // c) for n, c in zip(shape, dataset.chunks, strict=True))
    else:
        whole = not dataset.is_virtual and not dataset.external and dataset.id.get_storage_size() > 0
    source.has_holes = not whole and not options.allow_missing_chunks
    return source


def _matlab_text(cell: h5py.Dataset) -> str:
    return "" if "MATLAB_empty" in cell.attrs else cell[()].astype("<u2").tobytes().decode("utf-16-le")


def _walk(location: Location, node: Any, key: str, options: Options, *, matlab: bool) -> Iterator[tuple[str, Source]]:
    """The arrays at or below `node`, with their keys. Soft and external links are not followed."""
    if key.count("/") > _MAX_DEPTH or (
        matlab and (node.attrs.get("MATLAB_empty") or node.attrs.get("MATLAB_class") == b"char")
    ):
        return
    if "MATLAB_sparse" in node.attrs:
        sparse = _Sparse(
            location, (node.attrs["MATLAB_sparse"], len(node["jc"]) - 1), node.get("data", np.empty(0)).dtype
        )
        sparse.path, sparse.stored_values = node.name, len(node.get("data", ()))
        yield key, sparse
    elif isinstance(node, h5py.Group):
        for name in node:
            if not name.startswith("#") and isinstance(node.get(name, getlink=True), h5py.HardLink):
                yield from _walk(location, node[name], f"{key}/{name}".lstrip("/"), options, matlab=matlab)
    elif isinstance(node, h5py.Dataset) and matlab and node.dtype == h5py.ref_dtype:
        cells = [node.file[reference] for reference in node[()].flat]
        if all(cell.attrs.get("MATLAB_class") == b"char" for cell in cells):
            yield key, ArraySource(np.array([_matlab_text(cell) for cell in cells]), key)
        for number, cell in enumerate(cells):
            yield from _walk(location, cell, f"{key}/{number}", options, matlab=matlab)
    elif isinstance(node, h5py.Dataset):
        source = _dataset(location, node, options)
        yield key, source.transposed() if matlab else source


def arrays(location: Location, options: Options) -> dict[str, Source]:
    """The file's arrays, by their paths inside it."""
    with _opened(location) as file:
        return dict(_walk(location, file, "", options, matlab=location.read(0, 6) == b"MATLAB"))
