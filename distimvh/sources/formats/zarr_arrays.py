"""Zarr v2 and v3 arrays. Uncompressed chunks of whole rows are mapped without going through the library."""

import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from distimvh.errors import InputError, NotFoundError
from distimvh.locations import Location, Stat
from distimvh.locations.retries import retrying_for
from distimvh.sources.base import FileSource, Options, Source, parsing
from distimvh.sources.formats.foreign import foreign_group
from distimvh.sources.formats.raw import RawSource
from distimvh.sources.formats.refused import Refused
from distimvh.sources.formats.zarr_bfloat16 import as_bits
from distimvh.sources.formats.zarr_chunks import ChunkFiles
from distimvh.sources.formats.zarr_errors import missing_chunk, unknown_encoding
from distimvh.sources.formats.zarr_metadata import plain_metadata
from distimvh.sources.formats.zarr_rows import RowLayout, row_layout
from distimvh.sources.narrow_floats import bfloat16
from distimvh.sources.packing import packing_in

MARKERS = {"zarr.json", ".zarray", ".zgroup"}
_MIN_MAPPED_CHUNK = 1 << 14
_UNKNOWN_TO_ZARR = re.compile("Unknown codec|codec not available|No Zarr data type")  # Only its text tells.


def array_metadata(shape: Sequence[int], chunks: Sequence[int], dtype: np.dtype, codecs: list[Any]) -> dict[str, Any]:
    """The zarr.json of a v3 array whose little-endian chunks pass through `codecs`."""
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": shape,
        "data_type": dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunks}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": dtype.type(0).item(),
        "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}, *codecs],
    }


class _ZarrSource(FileSource):
    chunk_files: ChunkFiles
    row_layout: RowLayout | None = None

    def fetch_row(self, row: int) -> np.ndarray:
        values = self.row_layout.fetch(self.chunk_files, row) if self.row_layout else None
        return super().fetch_row(row) if values is None else self._typed(values)

    def _typed(self, values: np.ndarray) -> np.ndarray:
        """bfloat16 has come as its bits."""
        if self.dtype.kind == "V" and values.dtype.kind == "u":
            return values.astype(np.uint16, copy=False).view(self.dtype)
        return values

    def listing(self) -> dict[str, Stat]:
        return self.chunk_files.listing()


class _DecodedZarr(_ZarrSource):
    """An array that is read through the Zarr library."""

    options: Options
    metadata: dict[str, Any]

    def read(self, start: int, stop: int) -> np.ndarray:
        from distimvh.sources.formats.zarr_shards import with_whole_shards
        from distimvh.sources.formats.zarr_store import open_array

        with parsing(f"{self.name}, rows {start:,} to {stop - 1:,}", "a Zarr array"), retrying_for():
            array = open_array(self.chunk_files, self.metadata, self.options)
            if not self.options.allow_missing_chunks:
                array = with_whole_shards(array, self.name)
            return self._typed(array[start:stop].reshape(stop - start, self.dim))


class _PlainZarr(_ZarrSource):
    """An array whose chunks are uncompressed whole rows, each read as a raw file."""

    chunks: tuple[int, ...]
    key_format: str

    @property
    def block_rows(self) -> int:
        return min(self.chunks[0], super().block_rows)

    def edges(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        edges, rows = super().edges(start, stop), self.chunks[0]
        return np.union1d(edges, np.arange(start + -start % rows, edges[-1], rows))

    def mapped_file(self, row: int) -> Location | None:
        return self.location / self.key_format.format(row // self.chunks[0]) if self.location.is_local else None

    def _chunk(self, row: int) -> tuple[RawSource, int]:
        number, inside = divmod(row, self.chunks[0])
        key = self.key_format.format(number)
        try:
            chunk = RawSource(self.chunk_files.chunk(key), self.chunks, self.dtype, 0)
            size = chunk.location.size()
        except NotFoundError:
            raise missing_chunk(self.name, key) from None
        if size != chunk.end:
            raise InputError(f"{chunk.location}: has {size:,} bytes, not the {chunk.end:,} of a chunk; write it again")
        return chunk, inside

    def read(self, start: int, stop: int) -> np.ndarray:
        chunk, inside = self._chunk(start)
        return chunk.read(inside, inside + stop - start)

    def read_scattered(self, start: int, stop: int) -> np.ndarray:
        chunk, inside = self._chunk(start)
        return chunk.read_scattered(inside, inside + stop - start)


def _plain_layout(metadata: dict[str, Any]) -> tuple[list[int], np.dtype, str] | None:
    """The chunk shape, type and key format, if a chunk is nothing but its rows."""
    if metadata["zarr_format"] == 2:
        if metadata["compressor"] or metadata.get("filters") or metadata["order"] != "C":
            return None
        return (
            metadata["chunks"],
            np.dtype(metadata["dtype"]),
            "{}" + (metadata.get("dimension_separator") or ".") + "0",
        )
    codecs, keys = metadata["codecs"], metadata["chunk_key_encoding"]
    simple = metadata["chunk_grid"]["name"] == "regular" and not metadata.get("storage_transformers")
    if not simple or [codec["name"] for codec in codecs] != ["bytes"] or keys["name"] != "default":
        return None
    if not isinstance(metadata["data_type"], str) or not metadata["data_type"].startswith(("float", "int", "uint")):
        return None
    order: Any = ">" if codecs[0].get("configuration", {}).get("endian") == "big" else "<"
    key_format = keys.get("configuration", {}).get("separator", "/").join(["c", "{}", "0"])
    chunks = metadata["chunk_grid"]["configuration"]["chunk_shape"]
    return chunks, np.dtype(metadata["data_type"]).newbyteorder(order), key_format


def _plain(files: ChunkFiles, metadata: dict[str, Any], options: Options) -> _ZarrSource | None:
    """A plain source if the chunks allow it and are large enough to repay mapping."""
    shape = tuple(metadata["shape"])
    layout = _plain_layout(metadata) if len(shape) == 2 and not options.allow_missing_chunks else None
    if not layout or layout[0][1] != shape[1] or layout[0][0] * shape[1] < _MIN_MAPPED_CHUNK:
        return None
    plain = _PlainZarr(files.folder, shape, layout[1])
    plain.chunks, plain.key_format = tuple(layout[0]), layout[2]
    plain.is_mapped = RawSource(files.folder, shape, plain.dtype, 0).is_mapped
    return plain


def _decoded(files: ChunkFiles, metadata: dict[str, Any], options: Options) -> _ZarrSource:
    from distimvh.sources.formats.zarr_store import open_array

    try:
        array = open_array(files, metadata, options)
    except ValueError as error:
        if _UNKNOWN_TO_ZARR.search(str(error)):
            raise unknown_encoding(files.folder, error) from error
        raise
    decoded = _DecodedZarr(files.folder, tuple(metadata["shape"]), array.dtype)
    decoded.chunks, decoded.options, decoded.metadata = tuple(array.chunks), options, metadata | {"attributes": {}}
    return decoded


def _open(location: Location, marker: str, options: Options) -> Source:
    files = ChunkFiles.as_of_now(location)
    metadata = json.loads((location / marker).read())  # After the listing, so that no newer chunk is read by it.
    metadata = plain_metadata(location, metadata)
    bits = as_bits(metadata)
    metadata = bits or metadata
    source = _plain(files, metadata, options)
    if source is None or (bits and not source.dtype.isnative):
        source = _decoded(files, metadata, options)
    source.chunk_files = files
    if not location.is_local:
        source.row_layout = row_layout(metadata, source.dtype)
        source.fetches_rows = source.row_layout is not None
    if bits:
        source.dtype = bfloat16()
    return source


def _attributes(location: Location, metadata: dict[str, Any], names: set[str]) -> dict[str, Any]:
    """An array's attributes. In Zarr v2, xarray keeps _FillValue as the array's own fill value, whose default is 0."""
    if metadata["zarr_format"] != 2:
        return metadata.get("attributes") or {}
    attributes = json.loads((location / ".zattrs").read()) if ".zattrs" in names else {}
    has_fill = "_ARRAY_DIMENSIONS" in attributes and metadata.get("fill_value")
    return {"_FillValue": metadata["fill_value"]} | attributes if has_fill else attributes


def _member(root: Location, key: str, options: Options) -> dict[str, Source]:
    """The arrays of a group's member. One that cannot be opened does not hide the others."""
    try:
        return arrays(root, options, key)
    except InputError as reason:
        return {"": Refused(root / key, reason)}


def arrays(root: Location, options: Options, key: str = "") -> dict[str, Source]:
    """The array at `key` below `root`, or those in the group there. Consolidated metadata goes stale, and is unread."""
    location = root / key if key else root
    names = set(location.children())
    metadata: dict[str, Any] = {"zarr_format": 2}
    with parsing(location, "a Zarr array"):
        for marker in sorted(names & {"zarr.json", ".zarray"}, reverse=True):
            metadata = json.loads((location / marker).read())
            if metadata.get("node_type") != "group":
                source = _open(location, marker, options)
                source.packing = packing_in(_attributes(location, metadata, names))
                return {"": source}
        if not names & MARKERS:
            return {}
        foreign = foreign_group(root, key, _attributes(location, metadata, names), is_zarr=True) if key else None
    found = {} if foreign is None else {"": foreign}
    for name in sorted(names - MARKERS):
        members = _member(root, f"{key}/{name}".lstrip("/"), options)
        found |= {f"{name}/{inner}".rstrip("/"): source for inner, source in members.items()}
    return found
