"""Where a row lies in a Zarr array's uncompressed chunks, so that an object store is asked for its bytes alone.

No checksum of a whole chunk is checked. An index checks each row that it fetches against that row's own digest.
"""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from distimvh.errors import NotFoundError
from distimvh.locations import Location
from distimvh.sources.formats.zarr_chunks import ChunkFiles

_MAX_PIECES = 64  # Of one row. Each takes a request.
_CHECKSUM_BYTES = 4
_ENTRY_BYTES = 16  # In a shard's index: a chunk's offset and its length.


@dataclass(frozen=True)
class Encoding:
    """Values that are stored as they are, perhaps followed by a checksum."""

    byte_order: Any
    trailing_bytes: int = 0


@dataclass(frozen=True)
class Shards:
    """Files that each hold a grid of chunks, and an index of them."""

    grid: tuple[int, ...]
    index: Encoding
    has_index_first: bool

    def find(self, file: Location, place: tuple[int, ...]) -> tuple[int, int]:
        """The offset and the length of the chunk at a place in this file's grid."""
        index_bytes = _ENTRY_BYTES * prod(self.grid) + self.index.trailing_bytes
        start = 0 if self.has_index_first else max(0, file.size() - index_bytes)
        start += _ENTRY_BYTES * int(np.ravel_multi_index(place, self.grid))
        offset, length = file.view(start, start + _ENTRY_BYTES).view(f"{self.index.byte_order}u8").tolist()
        return offset, length


@dataclass(frozen=True)
class RowLayout:
    """Chunks in C order. Only the axis `along` may have more than one of them in a row."""

    chunks: tuple[int, ...]
    dim: int
    along: int
    dtype: np.dtype
    key_prefix: tuple[str, ...]
    separator: str
    trailing_bytes: int = 0
    shards: Shards | None = None

    def _find(self, files: ChunkFiles, place: list[int]) -> tuple[Location, int, int]:
        """The file, offset and length of the chunk at a place in the array's grid."""
        outer, inner = np.divmod(place, self.shards.grid if self.shards else 1)
        file = files.chunk(self.separator.join([*self.key_prefix, *map(str, outer)]))
        offset, length = self.shards.find(file, tuple(inner)) if self.shards else (0, file.size())
        return file, offset, length

    def fetch(self, files: ChunkFiles, row: int) -> np.ndarray | None:
        """A row's values. None if a chunk is missing or of the wrong size, which a whole read will explain."""
        width, size = self.chunks[self.along], self.dtype.itemsize
        place, pieces = [0] * len(self.chunks), []
        place[0], inside = divmod(row, self.chunks[0])
        for first in range(0, self.dim, width):
            place[self.along] = first // width
            try:
                file, offset, length = self._find(files, place)
            except NotFoundError:
                return None
            if length != prod(self.chunks) * size + self.trailing_bytes or offset + length > file.size():
                return None
            start = offset + inside * width * size
            pieces.append(file.view(start, start + min(width, self.dim - first) * size))
        return np.concatenate(pieces).view(self.dtype)


def _encoding(codecs: list[dict[str, Any]]) -> Encoding | None:
    names = [codec["name"] for codec in codecs]
    if names not in (["bytes"], ["bytes", "crc32c"]):
        return None
    is_big = codecs[0].get("configuration", {}).get("endian") == "big"
    return Encoding(">" if is_big else "<", _CHECKSUM_BYTES * names.count("crc32c"))


def _v3_storage(metadata: dict[str, Any]) -> tuple[list[int], Encoding | None, Shards | None]:
    """The shape of a chunk, its encoding if that is plain, and any shards around it."""
    outer, codecs = metadata["chunk_grid"]["configuration"]["chunk_shape"], metadata["codecs"]
    if [codec["name"] for codec in codecs] != ["sharding_indexed"]:
        return outer, _encoding(codecs), None
    sharding = codecs[0]["configuration"]
    chunks = sharding["chunk_shape"]
    if (index := _encoding(sharding["index_codecs"])) is None:
        return chunks, None, None
    grid = tuple(whole // part for whole, part in zip(outer, chunks, strict=True))
    return chunks, _encoding(sharding["codecs"]), Shards(grid, index, sharding.get("index_location") == "start")


def row_layout(metadata: dict[str, Any], dtype: np.dtype) -> RowLayout | None:
    """Return where an array's rows lie, or None unless they are numbers, uncompressed, and each in a few pieces."""
    shape = metadata["shape"]
    if len(shape) < 2 or dtype.kind not in "biufV" or prod(shape[1:]) != max(shape[1:]):
        return None
    if metadata["zarr_format"] == 2:
        is_plain = not metadata["compressor"] and not metadata.get("filters") and metadata["order"] == "C"
        chunks, encoding, shards = metadata["chunks"], Encoding(dtype.byteorder) if is_plain else None, None
        has_prefix, separator = False, metadata.get("dimension_separator") or "."
    elif metadata["chunk_grid"]["name"] == "regular" and not metadata.get("storage_transformers"):
        chunks, encoding, shards = _v3_storage(metadata)
        keys = metadata["chunk_key_encoding"]
        has_prefix = keys["name"] == "default"
        separator = keys.get("configuration", {}).get("separator", "/" if has_prefix else ".")
    else:
        return None
    dim = max(shape[1:])
    along = shape.index(dim, 1)
    if encoding is None or prod(chunks[1:]) != chunks[along] or not 0 < dim <= _MAX_PIECES * chunks[along]:
        return None
    stored, prefix = dtype.newbyteorder(encoding.byte_order), ("c",) if has_prefix else ()
    return RowLayout(tuple(chunks), dim, along, stored, prefix, separator, encoding.trailing_bytes, shards)
