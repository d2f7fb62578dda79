"""Dask data frames and series as sources. Each partition is converted where Dask computes it.

A frame is computed once to learn its partitions' lengths, and again whenever its rows are needed. Rows that come in
another order each time would get the wrong ids, so each partition's vectors are checked against the first pass.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any, NamedTuple

import dask
import dask.array
import numpy as np

from distimvh.digests import digest_bytes
from distimvh.errors import InputError, SourceChangedError
from distimvh.sources.arrow_cells import decoded_cells
from distimvh.sources.base import Options
from distimvh.sources.formats.arrow_values import SAMPLE_ROWS
from distimvh.sources.frames import columns_of_frame, items_of_frame, open_frame
from distimvh.sources.memory import ArraySource, DaskFrameSource, DaskSource, FrameSource, as_numpy, frame_headings
from distimvh.sources.tables.dask_tables import Partitions

_PRINTED = re.compile(r"\[\s*[-+.\de]+(\s+[-+.\de]+)+\s*\]")  # An array as NumPy prints it.


class _Found(NamedTuple):
    """What the first pass learns of one partition's vectors."""

    shape: tuple[int, ...]
    dtype: np.dtype
    digest: str


@dataclass(frozen=True)
class _Reader:
    """Takes the vectors from one partition. They lie in `columns`, by number; a series has no `headings`."""

    name: str
    read_as: str | None  # The user's `format`, which may be the type of the numbers in bytes or base64.
    headings: tuple[str, ...] | None = None
    columns: tuple[int, ...] = ()

    def vectors(self, partition: Any) -> np.ndarray:
        if self.headings is None:
            return as_numpy(decoded_cells(partition, self.name, self.read_as), self.name)
        if tuple(frame_headings(partition)) != self.headings:
            raise InputError(f"{self.name}: has other columns than the first; give all partitions the same columns")
        if len(self.columns) == 1:
            return as_numpy(decoded_cells(partition.iloc[:, self.columns[0]], self.name, self.read_as), self.name)
        return as_numpy(partition.iloc[:, list(self.columns)], self.name)

    def survey(self, partition: Any) -> _Found | None:
        """Return the shape, type and digest of a partition's vectors, or None if it has no rows."""
        if not len(partition):
            return None
        vectors = self.vectors(partition)
        return _Found(vectors.shape, vectors.dtype, digest_bytes(vectors.tobytes()))

    def checked(self, found: _Found, partition: Any) -> np.ndarray:
        """Return a partition's vectors, which must be those of the first pass."""
        vectors = self.vectors(partition)
        if digest_bytes(vectors.tobytes()) != found.digest:
            raise SourceChangedError(
                f"{self.name}: has other rows, or another order, than when it was last computed; call persist() on "
                "the Dask data frame, or save it as Parquet and pass the path"
            )
        return vectors

    def block(self, found: _Found, shape: tuple[int, ...], dtype: np.dtype, partition: Any) -> np.ndarray:
        return self.checked(found, partition).reshape(shape).astype(dtype, copy=False)

    def others(self, found: _Found, partition: Any) -> Any:
        """Return the columns beside a partition's vectors."""
        self.checked(found, partition)
        return partition.iloc[:, [column for column in range(partition.shape[1]) if column not in self.columns]]


def _head(partition: Any) -> Any:
    return partition.head(SAMPLE_ROWS).copy()


def _first_rows(partitions: Sequence[Any]) -> Any:
    """Return the top of the first partition that has rows, or an empty partition if none has any."""
    start = 0
    while True:
        heads = dask.compute(*map(dask.delayed(_head), partitions[start : 2 * start + 1]))
        start += len(heads)
        if any(map(len, heads)) or start == len(partitions):
            return next(filter(len, heads), heads[0])


def _warning_on_printed(top: Any, name: str) -> str:
    """Dask turns a column of arrays into text by default. That rounds the values, and loses most of a long array."""
    cells = top.iloc[0] if top.ndim == 2 else top.iloc[:1]
    printed = [cell for cell in cells if isinstance(cell, str) and _PRINTED.fullmatch(cell)]
    remedy = "make the data frame after dask.config.set({'dataframe.convert-string': False})"
    if any("..." in cell for cell in printed):
        raise InputError(f"{name}: Dask has turned its vectors into shortened text; {remedy}")
    return f"{name}: Dask has turned its vectors into text, which rounds them; {remedy}" if printed else ""


def _common_type(pieces: Sequence[tuple[Any, _Reader, _Found]], row_shape: tuple[int, ...]) -> np.dtype:
    """Return the type that holds every partition's values. Each must have rows of the first partition's width."""
    first = pieces[0][2]
    for _, reader, found in pieces:
        if (width := prod(found.shape[1:])) != prod(row_shape):
            raise InputError(
                f"{reader.name}: has {width:,} values in a row, but the first has {prod(row_shape):,}; correct it"
            )
        if (found.dtype.kind in "biuf") != (first.dtype.kind in "biuf"):
            raise InputError(f"{reader.name}: holds {found.dtype}, but the first holds {first.dtype}; correct it")
    return np.result_type(*{found.dtype for _, _, found in pieces})


def open_dask_frame(frame: Any, name: str, options: Options) -> ArraySource | DaskSource:
    """Open a Dask data frame or series. Its first rows tell which columns hold the vectors, as in a pandas frame."""
    table = Partitions.of(frame)
    frame, partitions = table.frame, table.delayed
    head = _first_rows(partitions)
    warning = _warning_on_printed(head, name) if len(head) else ""
    top: ArraySource
    if head.ndim == 2:
        top = open_frame(head, name, options)
        first = _Reader(name, options.format, tuple(frame_headings(head)), tuple(top.columns))
    else:
        first = _Reader(name, options.format)
        top = ArraySource(first.vectors(head), name)
    if not len(head):
        return top
    readers = [replace(first, name=f"partition {number} of {name}") for number in range(len(partitions))]
    surveys = dask.compute(*(dask.delayed(reader.survey)(own) for own, reader in zip(partitions, readers, strict=True)))
    pieces = [piece for piece in zip(partitions, readers, surveys, strict=True) if piece[2]]
    dtype, blocks = _common_type(pieces, top.shape[1:]), []
    for partition, reader, found in pieces:
        shape = (found.shape[0], *top.shape[1:])
        block = dask.delayed(partial(reader.block, found, shape, dtype))(partition)
        blocks.append(dask.array.from_delayed(block, shape, dtype))
    source = DaskFrameSource(dask.array.concatenate(blocks), name, frame, options)
    source.dimensions, source.warning = top.dimensions, top.warning or warning
    source.doubt, source.doubt_of_width = top.doubt, top.doubt_of_width
    if isinstance(top, FrameSource):
        others = Partitions([dask.delayed(partial(reader.others, found))(own) for own, reader, found in pieces])
        source.other_columns = None if columns_of_frame(top) is None else others
        source.items = None if items_of_frame(top) is None else others
    return source
