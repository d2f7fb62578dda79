"""A folder or a glob of parts, read as one array in natural order."""

import re
from collections.abc import Iterator, Sequence
from copy import copy
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from distimvh.errors import InputError
from distimvh.locations import Location, Stat
from distimvh.sources.base import Source
from distimvh.sources.formats.zarr_arrays import MARKERS
from distimvh.sources.table_formats import refuse_table_formats


def is_pattern(location: Location) -> bool:
    return any(character in location.url for character in "*?[")


def fixed_prefix(url: str) -> str:
    """The folder below which all that a path or a pattern names must lie."""
    return re.split(r"/[^/]*[*?[]", url)[0]


def is_zarr(location: Location) -> bool:
    return not MARKERS.isdisjoint(location.children())


def _natural(name: str) -> tuple[list[Any], str]:
    """A sort key that puts part-2 before part-10."""
    pieces: list[Any] = re.split(r"(\d+)", name.casefold())
    pieces[1::2] = map(int, pieces[1::2])
    return pieces, name


def _visible(folder: Location) -> list[str]:
    """A folder's names in natural order, without hidden files and other tools' markers."""
    names = folder.children()
    return sorted(
        (n for n in names if not n.startswith((".", "_")) and not n.endswith((".crc", "$folder$"))), key=_natural
    )


def _below(location: Location) -> Iterator[Location]:
    """Every file and Zarr array at or below a location."""
    if location.is_file() or is_zarr(location):
        yield location
    else:
        for name in _visible(location):
            yield from _below(location / name)


def _matches(pattern: Location) -> Iterator[Location]:
    """What a glob matches. A name that exists is taken literally."""
    if not is_pattern(pattern) or pattern.exists():
        yield pattern
        return
    for folder in _matches(pattern.parent):
        if pattern.name == "**":
            yield folder
        for name in _visible(folder):
            if pattern.name == "**":
                yield from _matches(folder / name / "**") if (folder / name).children() else ()
            elif fnmatchcase(name, pattern.name):
                yield folder / name


def find_parts(location: Location) -> list[Location]:
    """The files and Zarr arrays in a folder, or that match a pattern, without hidden files and markers."""
    parts = list(dict.fromkeys(part for match in _matches(location) for part in _below(match)))
    refuse_table_formats(location, parts)
    if odd := next((part for part in parts if part.suffix != parts[0].suffix), None):
        raise InputError(
            f"{location}: mixes {parts[0].name} with {odd.name}; choose the parts with a pattern, such as '*.npy'"
        )
    return parts


class PartsSource(Source):
    """Equally wide sources, one below another."""

    is_folder = True

    def __init__(self, parts: list[Source]) -> None:
        self.parts = [part for part in parts if len(part)] or parts[:1]
        self._empty = {url for part in parts for url in part.empty_files()}
        self.starts = np.cumsum([0, *map(len, self.parts)])
        if not parts:
            self.shape, self.dtype = (0, 0), np.dtype(np.float32)
            return
        first = self.parts[0]
        for part in self.parts:
            if part.shape[1:] != first.shape[1:] or (part.dtype.kind in "biuf") != (first.dtype.kind in "biuf"):
                raise InputError(
                    f"{part.name} is {part.shape} {part.dtype}, but {first.name} is {first.shape} {first.dtype}; "
                    "all parts must be equally wide, so remove or correct it"
                )
        self.shape = (int(self.starts[-1]), *first.shape[1:])
        self.dtype = np.result_type(*{part.dtype for part in self.parts})
        self.is_mapped = all(part.is_mapped and part.dtype == self.dtype for part in self.parts)

    def listing(self) -> dict[str, Stat]:
        return {f"{i}/{name}": stat for i, part in enumerate(self.parts) for name, stat in part.listing().items()}

    def files(self) -> list[Source]:
        return [part for part in self.parts if len(part)]

    def empty_files(self) -> set[str]:
        return self._empty

    def only(self, numbers: Sequence[int]) -> Source:
        chosen = PartsSource([self.parts[number] for number in numbers])
        chosen.name, chosen.origin = self.name, self.origin
        return chosen

    def some_files(self) -> list[Location]:
        return self.parts[0].some_files() if self.parts else []

    def _holding(self, start: int, stop: int) -> slice:
        return slice(int(self.starts.searchsorted(start, "right")) - 1, int(self.starts.searchsorted(stop)))

    def _find(self, row: int) -> tuple[Source, int]:
        number = self._holding(row, row).start
        return self.parts[number], int(self.starts[number])

    def part(self, start: int, stop: int) -> Source:
        narrow, span = copy(self), self._holding(start, stop)
        narrow.parts, narrow.starts = self.parts[span], self.starts[span.start : span.stop + 1]
        return narrow

    def edges(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        stop = len(self) if stop is None else stop
        span = self._holding(start, stop)
        firsts = self.starts[span].tolist()
        inner = (
            f + p.edges(max(start - f, 0), min(stop - f, len(p)))
            for p, f in zip(self.parts[span], firsts, strict=False)
        )
        return np.unique(np.concatenate([[start, stop], *inner]))

    def read(self, start: int, stop: int) -> np.ndarray:
        part, first = self._find(start)
        return part.read(start - first, stop - first).astype(self.dtype, copy=False)

    def read_scattered(self, start: int, stop: int) -> np.ndarray:
        part, first = self._find(start)
        return part.read_scattered(start - first, stop - first).astype(self.dtype, copy=False)

    def bad_row(self, row: int, values: np.ndarray) -> InputError:
        part, first = self._find(row)
        return part.bad_row(row - first, values)
