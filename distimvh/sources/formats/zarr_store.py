"""Opening an array through the Zarr library, so that a missing chunk is an error and not a block of zeros."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, NoReturn

import zarr
from zarr.abc.store import OffsetByteRequest, RangeByteRequest, Store
from zarr.storage import StorePath, WrapperStore

from distimvh.errors import NotFoundError
from distimvh.sources.base import Options
from distimvh.sources.formats.zarr_chunks import ChunkFiles
from distimvh.sources.formats.zarr_errors import missing_chunk


class _ChunkStore(Store):
    """An array's chunks, read as any file of ours: retried, of one version, and with errors that name their cause."""

    supports_writes = supports_deletes = supports_listing = False

    def __init__(self, files: ChunkFiles) -> None:
        super().__init__(read_only=True)
        self._files = files
        # Zarr's shared pool is sized by the cores, which is too few for requests that mostly wait.
        self._pool = None if files.folder.is_local else ThreadPoolExecutor(zarr.config.get("async.concurrency"))

    def __str__(self) -> str:
        return str(self._files.folder)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ChunkStore) and other._files == self._files

    def _read(self, key: str, byte_range: Any) -> bytes:
        chunk = self._files.chunk(key)
        if byte_range is None:
            return chunk.read()
        if isinstance(byte_range, RangeByteRequest):
            return chunk.read(int(byte_range.start), int(byte_range.end))
        if isinstance(byte_range, OffsetByteRequest):
            return chunk.read(byte_range.offset)
        return chunk.read(max(0, chunk.size() - byte_range.suffix))

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        loop = asyncio.get_running_loop()
        try:
            data = await loop.run_in_executor(self._pool, copy_context().run, self._read, key, byte_range)
        except NotFoundError:
            return None
        return prototype.buffer.from_bytes(data)

    async def get_partial_values(self, prototype: Any, key_ranges: Any) -> list[Any]:
        return await asyncio.gather(*(self.get(key, prototype, byte_range) for key, byte_range in key_ranges))

    def _refuse(self, *args: Any) -> NoReturn:
        raise NotImplementedError("this store only reads chunks")

    exists = set = delete = list = list_prefix = list_dir = _refuse


class _StrictStore(WrapperStore):
    """Zarr 3.1 ignores `read_missing_chunks`."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        value = await self._store.get(key, prototype, byte_range)
        if value is None or not len(value):  # Zarr takes an empty shard for a missing one.
            raise missing_chunk(self._store, key)
        return value

    @property
    def _supports_sync_io(self) -> bool:
        return False  # Later releases would read around `get`.


def strict(array: zarr.Array) -> zarr.Array:
    """Return a view of `array` that raises on reading a missing chunk."""
    path = StorePath(_StrictStore(array.store), array.path)
    return zarr.Array(zarr.AsyncArray(array.metadata, path))


def open_array(files: ChunkFiles, metadata: dict[str, Any], options: Options) -> zarr.Array:
    """The array that `metadata` describes, for reading: strictly, unless the options allow missing chunks."""
    array = zarr.Array.from_dict(StorePath(_ChunkStore(files)), metadata)
    return array if options.allow_missing_chunks else strict(array)
