"""Choosing a source for each part of an index: one that the user has offered, or else the recorded file."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from distimvh.errors import InputError, NotFoundError, SourceChangedError
from distimvh.index.links.content import read_content, read_contents
from distimvh.index.links.link import Link, Opened, reopen
from distimvh.index.links.older_batches import parts_by_stamp
from distimvh.index.links.spill import Spill
from distimvh.index.links.vectors import StoredVectors
from distimvh.index.rows.columns import count_live
from distimvh.index.spaces import Space
from distimvh.runners import Runner
from distimvh.sources.base import Source, stamp_of, version_of
from distimvh.sources.memory import ArraySource
from distimvh.storage.manifest import Batch, Part
from distimvh.storage.snapshot import Snapshot

_RECHECK_FILES = 256  # Of sources without digests, so many local files are looked at before each search.


@dataclass
class Links:
    """A handle's sources. Those in `offered` are matched by content, so their order is free."""

    offered: list[Source] = field(default_factory=list)
    _at_hand: dict[str, tuple[Link, ...]] = field(default_factory=dict)  # By content, with rows counted from 0.
    _proved: dict[Part, Link] = field(default_factory=dict)
    _older_parts: dict[Batch, tuple[Part, ...]] = field(default_factory=dict)
    _spill: Spill | None = None
    _vectors: StoredVectors | None = None

    def keep(self, content: str, source: Source, *, copy: bool) -> None:
        """Remember the rows of an array that has no file. Lazy and sparse arrays are never copied."""
        if copy and isinstance(source, ArraySource) and isinstance(source.array, np.ndarray) and Spill.has_room(source):
            self._spill = self._spill or Spill()
            source = self._spill.copy(source)
        self._at_hand[content] = (Link(0, len(source), content, held=Opened(source)),)
        self._vectors = None

    def vectors(self, snapshot: Snapshot, space: Space, runner: Runner) -> StoredVectors:
        vectors = self._vectors
        if vectors is None or vectors.snapshot is not snapshot or self.offered or self._is_outdated(vectors):
            vectors = self._vectors = StoredVectors(snapshot, space, tuple(self.find(snapshot, runner)))
        if runner.is_remote and vectors.is_stored and (main := vectors.main_source()):
            runner.check_reach(main.source.some_files())
        return vectors

    def _is_outdated(self, vectors: StoredVectors) -> bool:
        """Whether a source that has no digests to prove it has changed since it was proved, or may have come back."""
        if not vectors.snapshot.manifest.digests_from:
            return False
        watched = [link for link in vectors.links if link.proved or link.problem][:_RECHECK_FILES]
        for link in watched:
            try:
                if link.problem or link.open(vectors.space.settings).source.version() != link.proved:
                    raise SourceChangedError
            except (NotFoundError, InputError, SourceChangedError):
                self._proved = {part: kept for part, kept in self._proved.items() if kept.origin != link.origin}
                self._older_parts.clear()
                return True
        return False

    def find(self, snapshot: Snapshot, runner: Runner, *, prove: bool = True) -> Iterator[Link]:
        """Links to every live row, in order. Without `prove`: to every row, with sources taken on trust."""
        self._read_offered(runner)
        for batch in snapshot.batches:
            is_older = batch.first_row < snapshot.manifest.digests_from
            if batch.content in self._at_hand:
                yield from self._offered(batch.content, batch.first_row)
                continue
            if not batch.parts:
                if prove and not count_live(snapshot, batch.first_row, batch.stop_row):
                    continue
                try:
                    batch = replace(batch, parts=self._parts_of_older(batch, snapshot, runner))
                except (NotFoundError, InputError) as error:
                    yield Link(batch.first_row, batch.n_rows, batch.content, problem=str(error))
                    continue
            for row, part in batch.placed_parts():
                if part.content in self._at_hand:
                    yield from self._offered(part.content, row)
                elif not (is_older and prove and part.source):
                    yield Link(row, part.n_rows, part.content, part.source, problem=_problem(batch, part))
                elif count_live(snapshot, row, row + part.n_rows):
                    yield replace(self._prove(part, snapshot, runner), first_row=row)

    def _offered(self, content: str, first_row: int) -> list[Link]:
        return [replace(link, first_row=first_row + link.first_row) for link in self._at_hand[content]]

    def _read_offered(self, runner: Runner) -> None:
        while self.offered:
            source = self.offered[0]
            contents = read_contents(source, runner)
            if source.origin is None:
                self.keep(contents.whole, source, copy=False)
            else:
                links, row = [], 0
                for file, content in zip(source.files(), contents.files, strict=True):
                    self._at_hand[content] = (Link(0, len(file), content, file.origin),)
                    links += self._offered(content, row)
                    row += len(file)
                self._at_hand[contents.whole] = tuple(links)
            del self.offered[0]

    def _parts_of_older(self, batch: Batch, snapshot: Snapshot, runner: Runner) -> tuple[Part, ...]:
        if batch.source is None:
            return (Part(batch.n_rows, batch.content),)
        if batch not in self._older_parts:
            self._older_parts[batch] = parts_by_stamp(batch, reopen(batch.source, snapshot.manifest.settings), runner)
        return self._older_parts[batch]

    def _prove(self, part: Part, snapshot: Snapshot, runner: Runner) -> Link:
        """A link to rows without digests. A file with another stamp than it had is read whole."""
        if part not in self._proved:
            link = Link(0, part.n_rows, part.content, part.source)
            try:
                source = link.read_header(snapshot.manifest.settings)
                listing = source.listing()
                if stamp_of(listing) != part.stamp and read_content(source, runner) != part.content:
                    raise InputError(f"{source.name} has changed since it was indexed")
            except (NotFoundError, InputError) as error:
                return replace(link, origin=None, problem=str(error))
            is_cheap = "://" not in str(part.source) and len(listing) <= _RECHECK_FILES
            self._proved[part] = replace(link, proved=version_of(listing) if is_cheap else None)
        return self._proved[part]


def _problem(batch: Batch, part: Part) -> str | None:
    return f"a file has left {batch.source}" if batch.source and not part.source else None
