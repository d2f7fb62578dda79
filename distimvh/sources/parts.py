"""The parts of a folder or a glob, read as one array."""

import re
from collections.abc import Callable, Sequence
from copy import copy
from typing import TypeVar

import numpy as np

from distimvh.errors import InputError
from distimvh.locations import Location, Stat, locate
from distimvh.ranges import pieces_touched
from distimvh.sources.base import Source
from distimvh.sources.fetching import overlapped

R = TypeVar("R")


def fixed_prefix(url: str) -> str:
    """The folder below which all that a path or a pattern names must lie."""
    return re.split(r"/[^/]*[*?[]", url)[0]


def for_each_file(request: Callable[[Source], R], files: Sequence[Source]) -> list[R]:
    """The results for each file's source, in order: overlapped on an object store, and otherwise in turn."""
    if any(file.origin and not locate(file.origin.url).is_local for file in files[:1]):
        return overlapped(request, files)
    return [request(file) for file in files]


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
        self.dimensions = next((part.dimensions for part in self.parts if part.dimensions), ())
        self.dtype = np.result_type(*{part.dtype for part in self.parts})
        self.is_mapped = all(part.is_mapped and part.dtype == self.dtype for part in self.parts)
        self.fetches_rows = all(part.fetches_rows for part in self.parts)

    def listing(self) -> dict[str, Stat]:
        listings = for_each_file(lambda part: part.listing(), self.parts)
        return {f"{i}/{name}": stat for i, listing in enumerate(listings) for name, stat in listing.items()}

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

    def _find(self, row: int) -> tuple[Source, int]:
        number = pieces_touched(self.starts, row, row).start
        return self.parts[number], int(self.starts[number])

    def part(self, start: int, stop: int) -> Source:
        narrow, span = copy(self), pieces_touched(self.starts, start, stop)
        narrow.parts, narrow.starts = self.parts[span], self.starts[span.start : span.stop + 1]
        return narrow

    def edges(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        stop = len(self) if stop is None else stop
        span, edges = pieces_touched(self.starts, start, stop), [np.array([start, stop])]
        for part, first in zip(self.parts[span], self.starts[span].tolist(), strict=False):
            edges.append(first + part.edges(max(start - first, 0), min(stop - first, len(part))))
        return np.unique(np.concatenate(edges))

    def read(self, start: int, stop: int) -> np.ndarray:
        part, first = self._find(start)
        return part.read(start - first, stop - first).astype(self.dtype, copy=False)

    def read_scattered(self, start: int, stop: int) -> np.ndarray:
        part, first = self._find(start)
        return part.read_scattered(start - first, stop - first).astype(self.dtype, copy=False)

    def fetch_row(self, row: int) -> np.ndarray:
        part, first = self._find(row)
        return part.fetch_row(row - first).astype(self.dtype, copy=False)

    def bad_row(self, row: int, values: np.ndarray) -> InputError:
        part, first = self._find(row)
        return part.bad_row(row - first, values)
