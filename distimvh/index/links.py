"""Finding the vectors behind each batch, and making sure that they are still the ones that were encoded."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from distimvh.errors import InputError, NotFoundError, SourceChangedError
from distimvh.progress import phase
from distimvh.runners import Runner, ThreadRunner
from distimvh.sources.base import Source, stamp_of
from distimvh.sources.codes import as_codes
from distimvh.sources.vectors import as_vectors, reopen
from distimvh.storage.manifest import Batch, Settings

_RECHECK_OBJECTS = 256  # A local source with more is checked once per handle, not at every search.
_REMEDY = "if the same vectors are elsewhere, use `distimvh relink` or Index.open(..., sources=)"


@dataclass(frozen=True)
class Link:
    source: Source
    first_row: int
    stamp: str | None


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
