"""Reading the vectors behind an index's rows. Each must be the one that was indexed, or the read fails.

A row is checked against its digest whenever it is used. Rows from format 1 have none, so their file is proved again
whenever its version changes, and some of them are encoded again and compared with their codes.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from distimvh.cache import CACHE
from distimvh.errors import InputError, NotFoundError, SourceChangedError
from distimvh.index.kinds import Kind
from distimvh.index.originals.original import Opened, Original
from distimvh.index.rows.columns import count_live, digests_between, fetch_column
from distimvh.kernels.rows import digests_of, hash_rows
from distimvh.locations import Location, Stat, locate
from distimvh.runners import Runner
from distimvh.sources.base import check_fits
from distimvh.sources.fetching import is_worth_fetching, overlapped
from distimvh.sources.memory import ArraySource
from distimvh.storage.snapshot import Snapshot

T = TypeVar("T")
_ENCODED_AGAIN = 64  # Rows of a block, each time that it is loaded.


class _Unusable(SourceChangedError):
    """A link failed in a way that opening its file again may mend."""

    def __init__(self, original: Original, cause: object) -> None:
        super().__init__(str(cause))
        self.original = original


class SourceBlock(NamedTuple):
    """The rows from `start` to `stop`, which one read of a source gives."""

    original: Original
    opened: Opened
    start: int
    stop: int

    def takes_singly(self, rows: np.ndarray) -> bool:
        """Decide whether to fetch these rows one by one. Once that has cost as much as the block, the block is kept."""
        if not self.opened.source.fetches_rows:
            return False
        self.opened.fetched[self.start] += len(np.unique(rows))
        return is_worth_fetching(self.opened.fetched[self.start], self.stop - self.start)

    def changed(self, row: int) -> SourceChangedError:
        name = self.opened.source.name
        return _Unusable(
            self.original, f"{name}: row {row - self.original.first_row:,} has changed since it was indexed"
        )


class SourceBlocks:
    """The blocks of some links. Block i lies between `edges[i]` and `edges[i + 1]`, unless that is a gap."""

    def __init__(self, opened: list[tuple[Original, Opened]]) -> None:
        self._opened = opened
        self._owners = [owner for owner, (_, each) in enumerate(opened) for _ in range(len(each.edges))]
        self.edges = np.concatenate([original.first_row + each.edges for original, each in opened])
        self._edges: list[int] = self.edges.tolist()

    def __getitem__(self, number: int) -> SourceBlock:
        return SourceBlock(*self._opened[self._owners[number]], self._edges[number], self._edges[number + 1])


@dataclass(frozen=True)
class StoredVectors:
    """`originals` are in row order, and cover every live row. A file is opened only when one of its rows is needed."""

    snapshot: Snapshot
    kind: Kind
    originals: tuple[Original, ...]

    @cached_property
    def is_stored(self) -> bool:
        """Whether workers can read the vectors for themselves."""
        return not any(original.held for original in self.originals)

    def runner_for(self, runner: Runner) -> Runner:
        """Where tasks that read these vectors can run: on `runner`, or else on this process's threads."""
        return runner if self.is_stored else runner.in_process()

    @cached_property
    def firsts(self) -> np.ndarray:
        return np.array([original.first_row for original in self.originals])

    def main_source(self) -> Opened | None:
        """That of the most rows, to stand for all. None if it cannot be opened, which may not matter."""
        try:
            return self._open(self._largest) if self.originals else None
        except SourceChangedError:
            return None

    @cached_property
    def _largest(self) -> Original:
        return max(self.originals, key=lambda original: original.n_rows)

    def live_originals(self) -> list[Original]:
        return [
            original
            for original in self.originals
            if count_live(self.snapshot, original.first_row, original.first_row + original.n_rows)
        ]

    def first_problem(self) -> SourceChangedError | None:
        """Why some live row's source cannot be opened, if that is so."""
        for original in self.live_originals():
            try:
                if original.origin and not locate(original.origin.url).exists():
                    original.close()
                self._open(original)
            except SourceChangedError as error:
                return error
        return None

    def checked(self, read: Callable[[], T]) -> T:
        """Call `read`. A file that fails it is opened afresh, once: it may have been replaced by an equal one."""
        reopened = set()
        while True:
            try:
                return read()
            except _Unusable as failure:
                if failure.original.first_row in reopened:
                    raise failure.original.unusable(failure) from None
                reopened.add(failure.original.first_row)
                failure.original.close()

    def blocks(self, rows: np.ndarray) -> SourceBlocks:
        """Of the links that hold some of `rows`. There must be one or more."""
        touched = self.originals
        if len(touched) > 1:
            counts = np.bincount(self.firsts.searchsorted(rows, "right") - 1)
            touched = tuple(self.originals[number] for number in np.flatnonzero(counts).tolist())
        if len(touched) > 1 and any(original.is_remote and not original.is_open for original in touched):
            return SourceBlocks(list(zip(touched, overlapped(self._open, touched), strict=True)))
        return SourceBlocks([(original, self._open(original)) for original in touched])

    def _open(self, original: Original) -> Opened:
        try:
            return original.open(self.kind.settings)
        except (NotFoundError, InputError) as error:
            raise original.unusable(error) from error

    def load(self, block: SourceBlock, wanted: np.ndarray, seen: dict[Location, Stat]) -> tuple[np.ndarray, np.ndarray]:
        """A block's vectors, cached, and their digests, which the caller must check. Call it within `checked`.

        `seen` spares a second look at a file during one pass over the blocks.
        """
        original, opened, start, stop = block
        low, high = start - original.first_row, stop - original.first_row

        lacks_digests = start < self.snapshot.manifest.digests_from

        def read() -> np.ndarray:
            with original.proving(opened, self.kind.settings):
                matrix = opened.source.read_scattered(low, high)
            if lacks_digests:
                some = wanted[:: -(-len(wanted) // _ENCODED_AGAIN)]
                self._check_codes(block, some, matrix[some - start])
            return matrix

        try:
            if original.held and isinstance(opened.source, ArraySource):
                matrix = read()
            else:
                # A map of a file that has been cut short would kill the process, so a changed file is mapped again.
                if (file := opened.source.mapped_file(low)) and file not in seen:
                    seen[file] = file.stat()
                matrix = CACHE.get(
                    (original.key, start, stop, lacks_digests), read, version=(opened, file and seen[file])
                )
        except (NotFoundError, InputError, SourceChangedError) as error:
            raise _Unusable(original, error) from error
        key, commit = ("digests", self.snapshot.root.url, start, stop), self.snapshot.manifest.commit
        return matrix, CACHE.get(key, lambda: digests_between(self.snapshot, start, stop), version=commit)

    def check_maps(self, seen: dict[Location, Stat]) -> None:
        """After a pass. A map shows what is written to its file, and rows without digests would not tell."""
        for file, before in seen.items() if self.snapshot.manifest.digests_from else ():
            if file.stat() != before:
                raise SourceChangedError(f"{file} changed while it was being read; search again when it is complete")

    def _check_codes(self, block: SourceBlock, rows: np.ndarray, matrix: np.ndarray) -> None:
        source = block.opened.source
        columns = self.kind.encode(ArraySource(matrix, source.name), 0, len(matrix)).columns
        if len(wrong := np.flatnonzero((columns["codes"] != fetch_column(self.snapshot, rows, "codes")).any(axis=1))):
            raise block.changed(int(rows[wrong[0]]))

    def in_blocks(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Ascending live rows and their float32 vectors, each one checked, about a block of a source at a time."""
        if not len(rows):
            return
        for low, high in pairwise(np.unique(rows.searchsorted(self.blocks(rows).edges)).tolist()):
            yield rows[low:high], self.checked(lambda some=rows[low:high]: self._take(some))  # type: ignore[misc]

    def fetch(self, rows: np.ndarray) -> np.ndarray:
        """The checked vectors of a few ascending rows, from all their files at once. Call it within `checked`."""
        by_original = np.split(rows, rows.searchsorted(self.firsts))
        return np.vstack(overlapped(self._take, [some for some in by_original if len(some)]))

    def gather(self, rows: np.ndarray) -> np.ndarray:
        """The checked float32 vectors of one or more ascending rows. Their blocks stay cached for later searches."""
        return self.checked(lambda: self._gather(rows))

    def _gather(self, rows: np.ndarray) -> np.ndarray:
        blocks, seen = self.blocks(rows), dict[Location, Stat]()
        out, is_lone = np.empty((len(rows), self.kind.encoder().dim), np.float32), np.zeros(len(rows), bool)
        cuts = rows.searchsorted(blocks.edges)
        for number in np.flatnonzero(np.diff(cuts)).tolist():
            block, span = blocks[number], slice(cuts[number], cuts[number + 1])
            if block.takes_singly(rows[span]):
                is_lone[span] = True
            else:
                out[span] = self._from_cache(block, rows[span], seen)
        if is_lone.any():
            out[is_lone] = self.fetch(rows[is_lone])
        self.check_maps(seen)
        return out

    def _from_cache(self, block: SourceBlock, rows: np.ndarray, seen: dict[Location, Stat]) -> np.ndarray:
        """A checked copy of some rows of a block."""
        matrix, digests = self.load(block, rows, seen)
        copied, expected = matrix[rows - block.start], digests[rows - block.start]
        unusable, hashes = hash_rows(copied)
        if unusable >= 0:
            raise block.changed(int(rows[unusable]))
        if len(wrong := np.flatnonzero((expected != 0) & (expected != digests_of(hashes)))):
            raise block.changed(int(rows[wrong[0]]))
        return copied

    def _take(self, rows: np.ndarray) -> np.ndarray:
        """Of rows that lie in one link."""
        original = self.originals[self.firsts.searchsorted(rows[0], "right") - 1]
        block = SourceBlock(original, self._open(original), int(rows[0]), int(rows[-1]) + 1)
        try:
            with original.proving(block.opened, self.kind.settings):
                matrix = block.opened.source.take(rows - original.first_row)
        except (NotFoundError, InputError, SourceChangedError) as error:
            raise _Unusable(original, error) from error
        if block.start < self.snapshot.manifest.digests_from:
            self._check_codes(block, rows, matrix)
            return matrix
        found = digests_of(hash_rows(matrix)[1])
        if len(wrong := np.flatnonzero(found != fetch_column(self.snapshot, rows, "digests"))):
            raise block.changed(int(rows[wrong[0]]))
        return matrix

    def take(self, rows: np.ndarray) -> np.ndarray:
        """The checked float32 vectors of one or more live rows, in any order."""
        check_fits(f"{len(rows):,} stored rows", 12 * len(rows) * self.kind.encoder().dim, "take a smaller sample")
        distinct, inverse = np.unique(rows, return_inverse=True)
        return np.vstack([matrix for _, matrix in self.in_blocks(distinct)])[inverse]
