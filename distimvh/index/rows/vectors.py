"""Finding the vectors behind each batch, and making sure that they are still the ones that were encoded."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np

from distimvh.cache import CACHE
from distimvh.errors import InputError, NotFoundError, SourceChangedError
from distimvh.progress import phase
from distimvh.runners import Runner, ThreadRunner
from distimvh.sources.base import Source, stamp_of
from distimvh.sources.codes import as_codes
from distimvh.sources.vectors import as_vectors, reopen
from distimvh.storage.manifest import Batch, Settings
from distimvh.storage.snapshot import Snapshot

_RECHECK_OBJECTS = 256  # A local source with more is checked once per handle, not at every search.
_REMEDY = "if the same vectors are elsewhere, use `distimvh relink` or Index.open(..., sources=)"


@dataclass(frozen=True)
class Link:
    source: Source
    first_row: int
    stamp: str | None

    def block(self, start: int, stop: int) -> np.ndarray:
        """The vectors of a range of the index's rows that lies within one of the source's blocks."""
        span = start - self.first_row, stop - self.first_row
        read = partial(self.source.read_scattered, *span)
        return CACHE.get((self.source.origin, self.stamp, span), read) if self.stamp else read()


@dataclass(frozen=True)
class StoredVectors:
    """The sources of all live rows, in row order."""

    links: tuple[Link, ...]

    @property
    def is_mapped(self) -> bool:
        return all(link.source.is_mapped for link in self.links)

    @property
    def is_stored(self) -> bool:
        """Whether workers can read the vectors for themselves."""
        return all(link.source.origin for link in self.links)

    @cached_property
    def firsts(self) -> np.ndarray:
        return np.array([link.first_row for link in self.links])

    @cached_property
    def edges(self) -> np.ndarray:
        """Every source's block boundaries, as rows of the index."""
        return np.unique(np.concatenate([link.first_row + link.source.edges() for link in self.links]))

    def link_of(self, row: int) -> Link:
        return self.links[self.firsts.searchsorted(row, "right") - 1]

    def take(self, rows: np.ndarray) -> np.ndarray:
        """The float32 vectors of one or more live rows, in any order."""
        distinct, inverse = np.unique(rows, return_inverse=True)
        groups = zip(self.links, np.split(distinct, distinct.searchsorted(self.firsts[1:])), strict=True)
        return np.vstack([link.source.take(group - link.first_row) for link, group in groups])[inverse]


def open_like(settings: Settings, data: Any) -> Source:
    """As vectors or as codes, whichever the index is made from. There may be no rows."""
    return as_vectors(data, allow_empty=True) if settings.model else as_codes(data, settings.n_bits)


def content_of(source: Source, checksum: int) -> str:
    return f"{len(source)}x{source.dim}-{checksum % 2**64:016x}"


def _checksum(source: Source, start: int, stop: int) -> int:
    return source.checksum(start, stop)


def read_content(source: Source, runner: Runner) -> str:
    """A source's content checksum, which takes one pass over it."""
    edges = source.edges().tolist()
    ranges = list(pairwise([*edges[:-1:8], edges[-1]]))
    runner = runner if source.origin or not runner.is_remote else ThreadRunner()
    with phase("checksum", len(source)) as advance:
        tasks = [(source, start, stop) for start, stop in ranges]
        return content_of(
            source, sum(runner.run(_checksum, tasks, done=lambda i, _: advance(tasks[i][2] - tasks[i][1])))
        )


@dataclass
class Links:
    """A handle's sources. Those that the user offers are matched to batches by content, so their order is free."""

    offered: list[Source] = field(default_factory=list)
    _by_content: dict[str, tuple[Source, str | None, bool]] = field(default_factory=dict)

    def _remember(self, content: str, source: Source, expected: str | None) -> None:
        listing = source.listing()
        if expected is not None and stamp_of(listing) != expected:
            raise SourceChangedError(f"{source.name} has changed since it was indexed; {_REMEDY}")
        cheap = source.origin is not None and "://" not in source.origin.url and len(listing) <= _RECHECK_OBJECTS
        self._by_content[content] = source, expected, cheap

    def vectors(self, snapshot: Snapshot, runner: Runner) -> StoredVectors:
        live = [batch for batch in snapshot.manifest.batches if batch.n_deleted < batch.n_rows]
        vectors = StoredVectors(tuple(self.resolve(batch, runner) for batch in live))
        if runner.is_remote and vectors.is_stored:
            runner.check_reach([file for link in vectors.links for file in link.source.some_files()])
        return vectors

    def resolve(self, batch: Batch, runner: Runner) -> Link:
        while self.offered and batch.content not in self._by_content:
            source = self.offered[0]
            stamp = source.stamp() if source.origin else None
            self._remember(read_content(source, runner), source, stamp)
            del self.offered[0]
        try:
            if batch.content in self._by_content:
                source, stamp, recheck = self._by_content[batch.content]
                if recheck and source.stamp() != stamp:
                    del self._by_content[batch.content]
            if batch.content not in self._by_content:
                self._remember(batch.content, self._reopen(batch), batch.stamp)
        except (NotFoundError, InputError) as error:
            self._by_content.pop(batch.content, None)
            cause = str(error).partition(";")[0]
            raise SourceChangedError(
                f"the source of {_rows(batch)} has gone or changed ({cause}); {_REMEDY}"
            ) from error
        source, stamp, _ = self._by_content[batch.content]
        return Link(source, batch.first_row, stamp)

    @staticmethod
    def _reopen(batch: Batch) -> Source:
        if batch.source is None:
            raise SourceChangedError(
                f"{_rows(batch)} came from an array in memory, and no source with the same values is at hand; "
                "pass it as Index.open(..., sources=), or save it and use `distimvh relink`"
            )
        source = reopen(batch.source)
        if not batch.content.startswith(f"{len(source)}x{source.dim}-"):
            raise InputError(f"{source.name} now has shape {source.shape}")
        return source


def _rows(batch: Batch) -> str:
    return f"rows {batch.first_row:,} to {batch.stop_row - 1:,}"
