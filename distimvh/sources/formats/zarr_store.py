"""Opening an array through the Zarr library, so that a missing chunk is an error and not a block of zeros."""

from typing import Any

import zarr
from zarr.storage import LocalStore, ObjectStore, StorePath, WrapperStore

from distimvh.locations import Location
from distimvh.sources.base import Options
from distimvh.sources.formats.zarr_errors import missing_chunk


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
    """The same array, but reading a missing chunk raises."""
    path = StorePath(_StrictStore(array.store), array.path)
    return zarr.Array(zarr.AsyncArray(array.metadata, path))


def open_array(location: Location, options: Options) -> zarr.Array:
    """Open an array for reading: strictly, unless the options allow missing chunks."""
    if location.is_local:
        array = zarr.open_array(LocalStore(location.url, read_only=True), mode="r")
    else:
        from distimvh.locations.remote import bucket_and_key

        bucket, key = bucket_and_key(location)
        array = zarr.open_array(ObjectStore(bucket, read_only=True), path=key, mode="r")
    return array if options.allow_missing_chunks else strict(array)
