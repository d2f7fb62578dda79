"""Checksums of a source's values, as a whole and file by file. They depend on neither its format nor its sharding."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from distimvh.kernels.rows import checksum_of
from distimvh.progress import phase
from distimvh.ranges import pieces_touched
from distimvh.runners import Runner
from distimvh.sources.base import Source
from distimvh.sources.codes import as_codes
from distimvh.sources.vectors import as_vectors
from distimvh.storage.manifest import Part, Settings

_TASK_BLOCKS = 8


class Contents(NamedTuple):
    """The content of a source and of each of its files. A content is a shape and a checksum of the values."""

    whole: str
    files: list[str]  # Each file's content as a source of its own.


class Stretch(NamedTuple):
    """A range of a source's rows, with the number of the first file in the range and the first row of each file."""

    start: int
    stop: int
    first_file: int
    file_starts: tuple[int, ...]

    def checksums(self, hashes: np.ndarray) -> tuple[int, ...]:
        """From the hashes of the stretch's rows, return its share of the source's checksum, then of each file's."""
        whole = checksum_of(hashes, self.start)
        if self.file_starts == (0,):
            return whole, whole
        shares = [whole]
        for first, following in pairwise([*self.file_starts, self.stop]):
            low = max(first, self.start)
            shares.append(checksum_of(hashes[low - self.start : following - self.start], low - first))
        return tuple(shares)

    def read_checksums(self, source: Source) -> tuple[int, ...]:
        """Read the stretch's rows, and return its `checksums`."""
        return self.checksums(read_hashes(source, self.start, self.stop))


def read_hashes(source: Source, start: int, stop: int) -> np.ndarray:
    """Check the values of a range of a source's rows, and return a hash of each row."""
    return np.concatenate([source.check_block(first, block) for first, block in source.blocks(start, stop)])


def stretches(source: Source, edges: Sequence[int]) -> list[Stretch]:
    """Cut a source into stretches at the row numbers `edges`."""
    starts = np.cumsum([0, *map(len, source.files())])
    found = []
    for start, stop in pairwise(edges):
        files = pieces_touched(starts, start, stop)
        found.append(Stretch(start, stop, files.start, tuple(starts[files].tolist())))
    return found


def add_up(source: Source, covering: Sequence[Stretch], checksums: Sequence[Sequence[int]]) -> Contents:
    """Return the contents of a source, given the `checksums` of stretches that cover it."""
    files = source.files()
    totals = [0] * len(files)
    for stretch, shares in zip(covering, checksums, strict=True):
        for number, share in enumerate(shares[1:], stretch.first_file):
            totals[number] += share
    whole = sum(shares[0] for shares in checksums)
    return Contents(_content(source, whole), [_content(*pair) for pair in zip(files, totals, strict=True)])


def _content(source: Source, checksum: int) -> str:
    return f"{len(source)}x{source.dim}-{checksum % 2**64:016x}"


def read_contents(source: Source, runner: Runner) -> Contents:
    """Return the contents of a source and of its files, in one pass over the source."""
    edges = source.edges().tolist()
    covering = stretches(source, [*edges[:-1:_TASK_BLOCKS], edges[-1]] if len(source) else [])
    runner = runner if source.origin or source.is_lazy else runner.in_process()
    tasks = [(each, runner.portion(source, each.start, each.stop)) for each in covering]
    with phase("checksum", len(source)) as advance:
        checksums = runner.run(
            Stretch.read_checksums, tasks, done=lambda i, _: advance(covering[i].stop - covering[i].start)
        )
    return add_up(source, covering, checksums)


def read_content(source: Source, runner: Runner) -> str:
    """Read a source, and return its content as a whole."""
    return read_contents(source, runner).whole


def unread_part(file: Source) -> Part:
    """Return a file's part without its content and items. Call this before reading, so that a change shows."""
    if file.origin is None:
        return Part(len(file), None)
    return Part(len(file), None, None, file.origin, file.stamp(), file.version())


def open_like(settings: Settings, data: Any) -> Source:
    """Open `data` as vectors or as codes, whichever an index with these settings takes. It may have no rows."""
    return as_vectors(data, allow_empty=True) if settings.model else as_codes(data, settings.n_bits)
