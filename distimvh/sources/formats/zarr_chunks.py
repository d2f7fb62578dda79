"""The chunk files of a Zarr array, held on an object store to the versions that they had when it was opened."""

from dataclasses import dataclass
from typing import Self

from distimvh.cache import CACHE
from distimvh.errors import NotFoundError
from distimvh.locations import Location, Stat
from distimvh.sources.base import Sized, stamp_of

_BYTES_PER_ENTRY = 400


def chunk_listing(folder: Location) -> dict[str, Stat]:
    """An array's chunk files. Metadata is left out: attributes may change freely, and an index records the shape."""
    return {name: stat for name, stat in folder.files().items() if name != "zarr.json" and not name.startswith(".")}


def _sized(listing: dict[str, Stat]) -> Sized:
    return Sized(listing, len(listing) * _BYTES_PER_ENTRY)


@dataclass(frozen=True)
class ChunkFiles:
    """A Zarr array's chunks at one time. Tasks get only a digest of their versions, which each process lists once."""

    folder: Location
    stamp: str | None  # None on a disk, whose reads cannot name a version.

    @classmethod
    def as_of_now(cls, folder: Location) -> Self:
        if folder.is_local:
            return cls(folder, None)
        listing = chunk_listing(folder)
        files = cls(folder, stamp_of(listing))
        CACHE.get(files, lambda: _sized(listing))
        return files

    def listing(self) -> dict[str, Stat]:
        """List the chunks afresh. On an object store, a change to any is a `SourceChangedError`."""
        listing = chunk_listing(self.folder)
        if self.stamp and stamp_of(listing) != self.stamp:
            raise self.folder.changed()
        return listing

    def chunk(self, key: str) -> Location:
        """A chunk's file. If there is none, either this or reading it raises `NotFoundError`."""
        if self.stamp is None:
            return self.folder / key
        versions = CACHE.get(self, lambda: _sized(self.listing())).array
        if key not in versions:
            raise NotFoundError(f"{self.folder / key}: no such chunk")
        return (self.folder / key).pinned(versions[key])
