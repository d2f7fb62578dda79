"""Chunks that are missing inside a Zarr shard. The store sees only whole shards, and the library fills in the rest.

A value that was stored does not depend on the fill value. So rows are read with an unusual one, and if a chunk seems
to hold nothing else, again with another: what differs was never written.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import zarr
from zarr.codecs import ShardingCodec

from distimvh.sources.formats.zarr_errors import missing_chunk

_UNUSUAL = 93  # Every integer and float type holds it exactly.


def _has_shards(codecs: Sequence[Any]) -> bool:
    return any(isinstance(codec, ShardingCodec) for codec in codecs)


def _with_fill_value(array: zarr.Array, number: int) -> zarr.Array:
    fill_value = np.array(number).astype(array.dtype)[()]
    return zarr.Array(zarr.AsyncArray(replace(array.metadata, fill_value=fill_value), array.store_path))


class _WholeShards:
    """A sharded array, sliced by a range of rows, in which a missing chunk raises."""

    def __init__(self, array: zarr.Array, name: str) -> None:
        self.shape, self.ndim, self.dtype, self.chunks = array.shape, array.ndim, array.dtype, array.chunks
        self._array, self._name = _with_fill_value(array, _UNUSUAL), name

    def __getitem__(self, rows: slice) -> np.ndarray:
        block, start = self._array[rows], rows.start or 0
        if block.size and self._may_lack_a_chunk(block, start):
            is_nan = block != block
            filled_in = (block != _with_fill_value(self._array, 0)[rows]) & ~is_nan
            if filled_in.any():
                row = start + int(np.unravel_index(filled_in.argmax(), block.shape)[0])
                raise missing_chunk(self._name, f"at row {row:,}, inside a shard,")
        return block

    def _may_lack_a_chunk(self, block: np.ndarray, start: int) -> bool:
        """Whether some chunk's first row in the block is all fill value."""
        codecs = self._array.metadata.codecs
        if len(codecs) > 1 or _has_shards(codecs[0].codecs):
            return True  # The shards are nested or transformed, so `chunks` is not the shape of what can be missing.
        height = self.chunks[0]
        first_rows = np.r_[0, np.arange(height - start % height, len(block), height)]
        is_fill = block[first_rows] == self._array.fill_value
        for axis in range(1, self.ndim):
            is_fill = np.logical_and.reduceat(is_fill, np.arange(0, self.shape[axis], self.chunks[axis]), axis)
        return bool(is_fill.any())


def with_whole_shards(array: zarr.Array, name: str) -> Any:
    """Return a view of `array` that raises on reading a chunk which its shard lacks."""
    is_sharded = array.ndim and _has_shards(getattr(array.metadata, "codecs", ()))
    return _WholeShards(array, name) if is_sharded else array
