"""Finding the parts in a folder, or those that match a glob, in natural order.

On an object store, each folder is listed once, the folders of one depth at the same time, and no file is asked about.
"""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from distimvh.errors import InputError, NotFoundError
from distimvh.locations import Entry, Location
from distimvh.sources.fetching import for_each
from distimvh.sources.format_names import READERS, extension_of, is_compressed, is_text
from distimvh.sources.formats.foreign import refuse_index
from distimvh.sources.formats.zarr_arrays import MARKERS
from distimvh.sources.job_folders import refuse_unfinished
from distimvh.sources.saved_datasets import saved_names
from distimvh.sources.signatures import refuse_lfs_pointer
from distimvh.sources.table_formats import refuse_table_formats


def is_pattern(location: Location) -> bool:
    return any(character in location.url for character in "*?[")


def is_zarr(location: Location) -> bool:
    return not MARKERS.isdisjoint(location.children())


def _natural(name: str) -> tuple[list[Any], str]:
    """A sort key that puts part-2 before part-10."""
    pieces: list[Any] = re.split(r"(\d+)", name.casefold())
    pieces[1::2] = map(int, pieces[1::2])
    return pieces, name


def _is_hidden(name: str) -> bool:
    """Other tools' markers count too. A Hive partition may begin with an underscore, as its column does."""
    is_marker = name.startswith("_") and "=" not in name
    return is_marker or name.startswith(".") or name.endswith((".crc", "$folder$"))


class _Tree:
    """The folders that have been listed so far."""

    def __init__(self) -> None:
        self.listed: dict[Location, dict[str, Entry]] = {}

    def list_all(self, entries: list[Entry]) -> list[Location]:
        """List the folders among these entries, and return them."""
        folders = [entry.location for entry in entries if not entry.is_file]
        unseen = [folder for folder in folders if folder not in self.listed]
        self.listed.update(zip(unseen, for_each(lambda folder: folder.entries(), unseen), strict=True))
        return folders

    def visible(self, folder: Location) -> list[Entry]:
        entries = self.listed[folder]
        return [entries[name] for name in sorted(entries, key=_natural) if not _is_hidden(name)]

    def is_zarr(self, folder: Location) -> bool:
        return not MARKERS.isdisjoint(self.listed[folder])

    def matches(self, pattern: Location) -> list[Entry]:
        """What a glob matches. A name that exists is taken literally."""
        if not is_pattern(pattern) or pattern.exists():
            return [Entry(pattern, pattern.is_file())]
        folders = self.list_all(self.matches(pattern.parent))
        if pattern.name == "**":
            return [Entry(below, False) for folder in folders for below in self._folders_from(folder)]
        entries = (entry for folder in folders for entry in self.visible(folder))
        return [entry for entry in entries if fnmatchcase(entry.location.name, pattern.name)]

    def _folders_from(self, folder: Location) -> Iterator[Location]:
        yield folder
        for inner in self.list_all(self.visible(folder)):
            yield from self._folders_from(inner)

    def parts(self, entries: list[Entry]) -> list[Location]:
        """Every file and Zarr array at or below the entries."""
        while folders := {folder for folder in self.list_all(entries) if not self.is_zarr(folder)}:
            entries = [
                inner for entry in entries for inner in (self._inside(entry) if entry.location in folders else [entry])
            ]
        return list(dict.fromkeys(entry.location for entry in entries))

    def _inside(self, folder: Entry) -> list[Entry]:
        _refuse_broken_link(folder.location)
        refuse_index(folder.location, self.listed[folder.location])
        refuse_unfinished(folder.location, self.listed[folder.location])
        entries = self.visible(folder.location)
        names = saved_names(folder.location, [entry.location.name for entry in entries])
        return entries if names is None else [self.listed[folder.location][name] for name in names]


def has_matches(pattern: Location) -> bool:
    return bool(_Tree().matches(pattern))


def _named_format(part: Location) -> str:
    """The format that a part's name gives, if any. Names such as part.0 and part.1 give none, and so agree."""
    extension = extension_of(part)
    is_readable = extension in READERS and (is_text(extension) or not is_compressed(part))
    return extension if is_readable else ""


def _refuse_mixture(location: Location, parts: list[Location]) -> None:
    if odd := next((part for part in parts if _named_format(part) != _named_format(parts[0])), None):
        pattern = "a narrower pattern" if is_pattern(location) else "a pattern"
        raise InputError(
            f"{location}: mixes {parts[0].name} with {odd.name}; choose the parts with {pattern}, such as "
            "'*.parquet' or '**/*.npy'"
        )


def _refuse_broken_link(folder: Location) -> None:
    """Refuse a link to nothing, which would pass for an empty folder and have its rows left out."""
    if folder.is_local and os.path.islink(folder.url) and not os.path.exists(folder.url):
        raise NotFoundError(f"{folder}: is a link to a missing file; restore that, or remove the link")


def find_parts(location: Location) -> list[Location]:
    """The files and Zarr arrays in a folder, or that match a pattern, without hidden files and markers."""
    tree = _Tree()
    parts = tree.parts(tree.matches(location))
    refuse_table_formats(location, parts, tree.listed)
    _refuse_mixture(location, parts)
    for_each(refuse_lfs_pointer, [part for part in parts if part not in tree.listed])
    return parts
