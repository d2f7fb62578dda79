"""From a path, with an optional `:key`, to the array that it names."""

import os
from importlib import import_module

from distimvh.errors import InputError, NotFoundError
from distimvh.locations import Location, PathLike, locate
from distimvh.sources import zarr_arrays
from distimvh.sources.base import Options, Origin, Source

# Extension → the module and function that list a file's arrays. A reader is imported when it is needed.
READERS = {
    ".npy": ("npy", "npy_arrays"),
    ".npz": ("npy", "npz_arrays"),
    ".fvecs": ("vecs", "arrays"),
    ".bvecs": ("vecs", "arrays"),
    ".ivecs": ("vecs", "arrays"),
}


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike | Location)


def split_key(path: PathLike) -> tuple[Location, str]:
    """A colon starts a key, unless the whole text names something that exists."""
    whole = locate(path)
    head, colon, key = (path.url if isinstance(path, Location) else os.fspath(path)).rpartition(":")
    if colon and head and not key.startswith("//") and not whole.exists() and locate(head).exists():
        return locate(head), key
    return whole, ""


def list_arrays(location: Location, options: Options) -> dict[str, Source]:
    """Every array in a file or folder, by key. A lone array has the key ""."""
    if location.is_file():
        if location.suffix not in READERS:
            raise InputError(f"{location}: unknown extension; use a Zarr array or one of {', '.join(READERS)}")
        if not location.stat().size:
            raise InputError(f"{location}: is empty; copy or write it again")
        module, function = READERS[location.suffix]
        found = getattr(import_module(f"distimvh.sources.{module}"), function)(location, options)
    elif zarr_arrays.MARKERS.intersection(location.children()):
        found = zarr_arrays.arrays(location, options)
    else:
        raise NotFoundError(f"{location}: no such file or Zarr array; check the path")
    for key, source in found.items():
        source.origin = Origin(location.url, key, options)
        source.name = str(source.origin)
    return found


def open_file(location: Location, key: str, options: Options) -> Source:
    found = list_arrays(location, options)
    if key.strip("/") in found:
        return found[key.strip("/")]
    if not key and len(found) == 1:
        return next(iter(found.values()))
    if not found:
        raise InputError(f"{location}: holds no arrays")
    choices = "".join(f"\n  {source.name}  {source.shape} {source.dtype}" for source in found.values())
    problem = f"has no array {key!r}" if key else "holds several arrays"
    raise InputError(f"{location}: {problem}; name one of these:{choices}")
