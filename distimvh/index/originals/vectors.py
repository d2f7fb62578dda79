"""Reading the vectors behind an index's rows. A vector is checked against its row's digest whenever it is used."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from distimvh.cache import CACHE
from distimvh.errors import InputError, NotFoundError, SourceChangedError
from distimvh.index.kinds import Kind
from distimvh.index.originals.original import Opened, Original
from distimvh.index.rows.columns import count_live
from distimvh.kernels.rows import digests_of, hash_rows
from distimvh.locations import Location, Stat, locate
from distimvh.runners import Runner
from distimvh.sources.base import check_fits
from distimvh.sources.fetching import is_worth_fetching, overlapped
from distimvh.sources.memory import ArraySource
from distimvh.storage.snapshot import Snapshot

T = TypeVar("T")


class _Unusable(SourceChangedError):
    """Reading an original failed in a way that opening its file again may mend."""

    def __init__(self, original: Original, cause: object) -> None:
        super().__init__(str(cause))
        self.original = original


class SourceBlock(NamedTuple):
    """The index's rows from `start` to `stop`, which one read of their source gives."""

    original: Original
    opened: Opened
    start: int
    stop: int

    def takes_singly(self, rows: np.ndarray) -> bool:
        """Decide whether to fetch these rows one by one. Once fetching has cost as much as the block, read it whole."""
        source, fetched = self.opened.source, self.opened.fetched
        if not source.fetches_rows and not source.is_on_workers:
            return False
        fetched[self.start] += len(np.unique(rows))
        if source.is_on_workers:
            return fetched[self.start] <= self.stop - self.start
        return is_worth_fetching(fetched[self.start], self.stop - self.start)

    def changed(self, row: int) -> SourceChangedError:
        """Return the error for a row of the index whose vector disagrees with its digest."""
        name = self.opened.source.name
        return _Unusable(
            self.original, f"{name}: row {row - self.original.first_row:,} has changed since it was indexed"
        )


class SourceBlocks:
    """The blocks of some originals. Block i lies between `edges[i]` and `edges[i + 1]`, unless that is a gap."""

    def __init__(self, opened: list[tuple[Original, Opened]]) -> None:
        self._opened = opened
        self._owners = [owner for owner, (_, each) in enumerate(opened) for _ in range(len(each.edges))]
        self.edges = np.concatenate([original.first_row + each.edges for original, each in opened])
        self._edges: list[int] = self.edges.tolist()

    def __getitem__(self, number: int) -> SourceBlock:
        return SourceBlock(*self._opened[self._owners[number]], self._edges[number], self._edges[number + 1])


@dataclass(frozen=True)
class StoredVectors:
    """Reads the checked vectors of one version of an index.

    `originals` are in row order, and cover every live row. A file is opened only when one of its rows is needed.
    """

    snapshot: Snapshot
    kind: Kind
    originals: tuple[Original, ...]

    @cached_property
    def is_stored(self) -> bool:
        """Whether workers can read the vectors for themselves."""
        return not any(original.held for original in self.originals)

    def runner_for(self, runner: Runner) -> Runner:
        """Return the runner for tasks that read these vectors: `runner`, or threads if only this process has them."""
        return runner if self.is_stored else runner.in_process()

    @cached_property
    def firsts(self) -> np.ndarray:
        """The first row of each original."""
        return np.array([original.first_row for original in self.originals])

    def main_source(self) -> Opened | None:
        """Open the source with the most rows, to stand for all. Return None if that source cannot be opened."""
        try:
            return self._open(self._largest) if self.originals else None
        except SourceChangedError:
            return None

    @cached_property
    def _largest(self) -> Original:
        """The original with the most rows. Rows that a sync or a restore has taken away have no source."""
        return max(self.originals, key=lambda each: (bool(each.content or each.origin), each.n_rows))

    def live_originals(self) -> list[Original]:
        """Return the originals that hold at least one live row."""
        return [
            original
            for original in self.originals
            if count_live(self.snapshot, original.first_row, original.first_row + original.n_rows)
        ]

    def first_problem(self) -> SourceChangedError | None:
        """Return the error of the first source of live rows that cannot be opened, or None if all can."""
        for original in self.live_originals():
            try:
                if original.origin and not locate(original.origin.url).exists():
                    original.close()
                self._open(original)
            except SourceChangedError as error:
                return error
        return None

    def checked(self, read: Callable[[], T]) -> T:
        """Return `read()`. A file that makes it fail is opened afresh, once, in case a copy has taken its place."""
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
        """Open the originals that hold one or more `rows`, and return their blocks."""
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

    def load(self, block: SourceBlock, seen: dict[Location, Stat]) -> tuple[np.ndarray, np.ndarray]:
        """Return a block's cached vectors, and the digests that the caller must check them against.

        Call this within `checked`. `seen` spares a second look at a file during one pass over the blocks.
        """
        original, opened, start, stop = block
        source, low, high = opened.source, start - original.first_row, stop - original.first_row
        try:
            if original.held and isinstance(source, ArraySource):
                matrix = source.read_scattered(low, high)
            else:
                # A map of a file that has been cut short would kill the process, so a changed file is mapped again.
                if (file := source.mapped_file(low)) and file not in seen:
                    seen[file] = file.stat()
                matrix = CACHE.get(
                    (original.key, start, stop),
                    lambda: source.read_scattered(low, high),
                    version=(opened, file and seen[file]),
                )
            digests = CACHE.get(
                ("digests", self.snapshot.root.url, start, stop),
                lambda: original.digests_between(self.snapshot, source, start, stop),
                version=self.snapshot.manifest.commit,
            )
        except (NotFoundError, InputError, SourceChangedError) as error:
            raise _Unusable(original, error) from error
        return matrix, digests

    def in_blocks(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield ascending live `rows` with their checked float32 vectors, about a block of a source at a time."""
        if not len(rows):
            return
        for low, high in pairwise(np.unique(rows.searchsorted(self.blocks(rows).edges)).tolist()):
            yield rows[low:high], self.checked(lambda some=rows[low:high]: self._take(some))  # type: ignore[misc]

    def fetch(self, rows: np.ndarray) -> np.ndarray:
        """Return the checked vectors of a few ascending rows, from all files at once. Call this within `checked`."""
        by_original = np.split(rows, rows.searchsorted(self.firsts))
        return np.vstack(overlapped(self._take, [some for some in by_original if len(some)]))

    def gather(self, rows: np.ndarray) -> np.ndarray:
        """Return the checked float32 vectors of one or more ascending rows, and cache their blocks for searches."""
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
        return out

    def _from_cache(self, block: SourceBlock, rows: np.ndarray, seen: dict[Location, Stat]) -> np.ndarray:
        """Return a checked copy of some rows of a block."""
        matrix, digests = self.load(block, seen)
        copied, expected = matrix[rows - block.start], digests[rows - block.start]
        unusable, hashes = hash_rows(copied)
        if unusable >= 0:
            raise block.changed(int(rows[unusable]))
        if len(wrong := np.flatnonzero(expected != digests_of(hashes))):
            raise block.changed(int(rows[wrong[0]]))
        return copied

    def _take(self, rows: np.ndarray, *, as_stored: bool = False) -> np.ndarray:
        """Return the checked vectors of ascending rows that lie in one original, without caching them."""
        original = self.originals[self.firsts.searchsorted(rows[0], "right") - 1]
        block = SourceBlock(original, self._open(original), int(rows[0]), int(rows[-1]) + 1)
        source = block.opened.source
        try:
            matrix = (source.take_as_stored if as_stored else source.take)(rows - original.first_row)
            expected = original.digests_of(self.snapshot, source, rows)
        except (NotFoundError, InputError, SourceChangedError) as error:
            raise _Unusable(original, error) from error
        unusable, hashes = hash_rows(matrix)
        if unusable >= 0:
            raise block.changed(int(rows[unusable]))
        if len(wrong := np.flatnonzero(expected != digests_of(hashes))):
            raise block.changed(int(rows[wrong[0]]))
        return matrix

    def dtype(self, rows: np.ndarray | None = None) -> np.dtype:
        """Return the type that holds the values of the sources of `rows`, by default of all live rows."""
        if rows is None:
            originals = self.live_originals()
        else:
            originals = [self.originals[number] for number in np.unique(self.firsts.searchsorted(rows, "right") - 1)]
        types = {self._open(original).source.dtype for original in originals}
        return np.result_type(*types or [np.float32]).newbyteorder("=")

    def as_stored(self, rows: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """Return the checked vectors of live rows, in any order, with their source's values and the type `dtype`."""
        dim, (distinct, inverse) = self.kind.encoder().dim, np.unique(rows, return_inverse=True)
        check_fits(f"{len(rows):,} stored rows", 3 * len(rows) * dim * dtype.itemsize, "take fewer at a time")
        out = np.empty((len(distinct), dim), dtype)
        for low, high in pairwise(np.unique([*distinct.searchsorted(self.firsts), len(distinct)]).tolist()):
            out[low:high] = self.checked(partial(self._take, distinct[low:high], as_stored=True))
        return out[inverse]

    def take(self, rows: np.ndarray) -> np.ndarray:
        """Return the checked float32 vectors of one or more live rows, which may come in any order."""
        check_fits(f"{len(rows):,} stored rows", 12 * len(rows) * self.kind.encoder().dim, "take a smaller sample")
        distinct, inverse = np.unique(rows, return_inverse=True)
        return np.vstack([matrix for _, matrix in self.in_blocks(distinct)])[inverse]
