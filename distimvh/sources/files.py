"""From a path, with an optional `:key`, to the array that it names."""

import os
from contextlib import suppress
from importlib import import_module

from distimvh.errors import InputError, NotFoundError
from distimvh.locations import Location, PathLike, locate
from distimvh.sources.base import Options, Origin, Source
from distimvh.sources.format_names import READERS, format_of
from distimvh.sources.formats import zarr_arrays
from distimvh.sources.formats.raw import RawSource
from distimvh.sources.parts import PartsSource, find_parts, is_pattern, is_zarr

_HEADERLESS = ("fvecs", "bvecs", "ivecs", "csv", "tsv", "txt", "tab", "list")  # With no rows, these have no bytes.
_MAX_CHOICES = 40


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike | Location)


def _pinned_if_file(location: Location) -> Location:
    with suppress(NotFoundError):
        return location.pinned()
    return location


def split_key(path: PathLike) -> tuple[Location, str]:
    """A colon starts a key, unless the whole text names something that exists. A remote file comes pinned."""
    whole = locate(path)
    written = path.url if isinstance(path, Location) else os.fspath(path)
    head, colon, key = written.rpartition(":")
    if colon and head and not key.startswith("//") and not whole.exists():
        location = locate(head)
        if location.exists() or format_of(location) in READERS:
            return _pinned_if_file(location), key
    return _pinned_if_file(whole), ""


def _in_file(location: Location, options: Options) -> dict[str, Source]:
    """One file's arrays by key, from the reader for its extension."""
    if (kind := format_of(location, options.format)) not in READERS:
        raise InputError(f"{location}: unknown extension; use a Zarr array or one of .{', .'.join(READERS)}")
    location = location.pinned()  # The sources keep it, so all their reads are of the version whose header was read.
    if not location.size():
        if kind in _HEADERLESS:
            return {"": RawSource(location, (0, 0), "f4", 0)}
        raise InputError(f"{location}: is empty; copy or write it again")
    module, function = READERS[kind]
    return getattr(import_module(f"distimvh.sources.formats.{module}"), function)(location, options)


def _named(source: Source, location: Location, key: str, options: Options) -> Source:
    """Record on a source where it came from, so that it can be opened again."""
    source.origin = Origin(location.url, key, options)
    source.name = str(source.origin)
    return source


def _parts(location: Location) -> list[Location] | None:
    """None for a single file or Zarr array."""
    if location.is_file() or is_zarr(location):
        return None
    parts = find_parts(location)
    if not parts and not location.exists() and not os.path.isdir(location.url):
        what = "nothing matches this pattern" if is_pattern(location) else "no such file or folder, or it is empty"
        raise NotFoundError(f"{location}: {what}; check the path")
    if any(part.name.isdigit() for part in parts):
        raise InputError(f"{location}: looks like a Zarr array that has lost its metadata; write it again")
    return parts


def list_arrays(location: Location, options: Options) -> dict[str, Source]:
    """Every array in a file or folder, by key. A lone array has the key ""."""
    if (parts := _parts(location)) is not None:
        keys = list(list_arrays(parts[0], options)) if parts else [""]
        return {key: open_file(location, key, options) for key in keys}
    found = _in_file(location, options) if location.is_file() else zarr_arrays.arrays(location, options)
    for key, source in found.items():
        _named(source, location, key, options)
        if options.by_column and len(source.shape) == 2:
            found[key] = _named(source.transposed(), location, key, options)
    return found


def open_file(location: Location, key: str, options: Options) -> Source:
    """The array that `key` names in a file, folder or glob. Without a key, the only main one."""
    if (parts := _parts(location)) is not None:
        sources = [open_file(part, key, options) for part in parts]
        return _named(PartsSource(sources), location, next((s.origin.key for s in sources if s.origin), key), options)
    found = list_arrays(location, options)
    if key.strip("/") in found:
        return found[key.strip("/")]
    main = [source for source in found.values() if not source.is_secondary] or list(found.values())
    if not key and len(main) == 1:
        return main[0]
    if not found:
        raise InputError(f"{location}: holds no arrays")
    choices = [f"\n  {source.name}  {source.shape} {source.dtype}" for source in found.values()]
    more = "\n  (`distimvh info` lists the rest)" if len(choices) > _MAX_CHOICES else ""
    problem = f"has no array {key!r}" if key else "holds several arrays"
    raise InputError(f"{location}: {problem}; name one of these:{''.join(choices[:_MAX_CHOICES])}{more}")
