"""Choosing a source for each part of an index: one that the user has offered, or else the recorded file."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from distimvh.errors import InputError, NotFoundError
from distimvh.index.kinds import Kind
from distimvh.index.originals.content import read_content, read_contents
from distimvh.index.originals.older_batches import parts_by_stamp
from distimvh.index.originals.original import Opened, Original, reopen
from distimvh.index.originals.spill import Spill
from distimvh.index.originals.vectors import StoredVectors
from distimvh.index.rows.columns import count_live
from distimvh.runners import Runner
from distimvh.sources.base import Source, stamp_of, version_of
from distimvh.sources.memory import ArraySource
from distimvh.storage.manifest import Batch, Part
from distimvh.storage.snapshot import Snapshot

_WATCHED_FILES = 256  # A source without digests is listed at each read, unless it consists of more files than this.


@dataclass
class Originals:
    """A handle's sources. Those in `offered` are matched by content, so their order is free."""

    offered: list[Source] = field(default_factory=list)
    _at_hand: dict[str, tuple[Original, ...]] = field(default_factory=dict)  # By content, with rows counted from 0.
    _proved: dict[Part, str | None] = field(default_factory=dict)  # What `Original.proved` will hold.
    _older_parts: dict[Batch, tuple[Part, ...]] = field(default_factory=dict)
    _spill: Spill | None = None
    _vectors: StoredVectors | None = None
    _has_failed = False  # Whether the last `find` could not prove some source, which may since have come back.

    def keep(self, content: str, source: Source, *, copy: bool) -> None:
        """Remember the rows of an array that has no file. Lazy and sparse arrays are never copied."""
        if copy and isinstance(source, ArraySource) and isinstance(source.array, np.ndarray) and Spill.has_room(source):
            self._spill = self._spill or Spill()
            source = self._spill.copy(source)
        self._at_hand[content] = (Original(0, len(source), content, held=Opened(source)),)
        self._vectors = None

    def forget(self, contents: Iterable[str | None]) -> None:
        """Read these contents from their recorded files from now on."""
        self._at_hand = {content: self._at_hand[content] for content in self._at_hand.keys() - set(contents)}
        self._vectors = None

    def vectors(self, snapshot: Snapshot, kind: Kind, runner: Runner) -> StoredVectors:
        vectors = self._vectors
        if vectors is None or vectors.snapshot is not snapshot or self.offered or self._has_failed:
            vectors = self._vectors = StoredVectors(snapshot, kind, tuple(self.find(snapshot, runner)))
        if not runner.shares_memory and vectors.is_stored and (main := vectors.main_source()):
            runner.check_reach(main.source.some_files())
        return vectors

    def find(self, snapshot: Snapshot, runner: Runner, *, prove: bool = True) -> Iterator[Original]:
        """Links to every live row, in order. Without `prove`: to every row, with sources taken on trust."""
        self._read_offered(runner)
        self._has_failed = False
        for batch in snapshot.all_batches():
            if batch.content in self._at_hand:
                yield from self._offered(batch.content, batch.first_row)
            elif batch.parts or not prove or count_live(snapshot, batch.first_row, batch.stop_row):
                yield from self._originals_of(batch, snapshot, runner, prove=prove)

    def _originals_of(self, batch: Batch, snapshot: Snapshot, runner: Runner, *, prove: bool) -> Iterator[Original]:
        try:
            batch = batch if batch.parts else replace(batch, parts=self._parts_of_older(batch, snapshot, runner))
        except (NotFoundError, InputError) as error:
            yield self._failed(batch.first_row, batch.n_rows, error)
            return
        needs_proof = prove and batch.first_row < snapshot.manifest.digests_from
        for row, part in batch.placed_parts():
            if part.content in self._at_hand:
                yield from self._offered(part.content, row)
            elif not (needs_proof and part.source):
                yield Original(row, part.n_rows, part.content, part.source, problem=_problem(batch, part))
            elif count_live(snapshot, row, row + part.n_rows):
                original = Original(row, part.n_rows, part.content, part.source, batch=batch)
                yield self._prove(original, part, snapshot, runner)

    def _failed(self, first_row: int, n_rows: int, error: Exception) -> Original:
        self._has_failed = True
        return Original(first_row, n_rows, None, problem=str(error))

    def _offered(self, content: str, first_row: int) -> list[Original]:
        return [replace(original, first_row=first_row + original.first_row) for original in self._at_hand[content]]

    def _read_offered(self, runner: Runner) -> None:
        while self.offered:
            source = self.offered[0]
            contents = read_contents(source, runner)
            if source.origin is None:
                self.keep(contents.whole, source, copy=False)
            else:
                originals, row = [], 0
                for file, content in zip(source.files(), contents.files, strict=True):
                    self._at_hand[content] = (Original(0, len(file), content, file.origin),)
                    originals += self._offered(content, row)
                    row += len(file)
                self._at_hand[contents.whole] = tuple(originals)
            del self.offered[0]

    def _parts_of_older(self, batch: Batch, snapshot: Snapshot, runner: Runner) -> tuple[Part, ...]:
        if batch.source is None:
            return (Part(batch.n_rows, batch.content),)
        if batch not in self._older_parts:
            self._older_parts[batch] = parts_by_stamp(batch, reopen(batch.source, snapshot.manifest.settings), runner)
        return self._older_parts[batch]

    def _prove(self, original: Original, part: Part, snapshot: Snapshot, runner: Runner) -> Original:
        """The link to a part without digests, with its file's version. A file that has been written is read whole."""
        if part not in self._proved:
            settings = snapshot.manifest.settings
            try:
                source = original.read_header(settings)
                listing = source.listing()
                is_untouched = stamp_of(listing) == part.stamp and part.version in (None, version_of(listing))
                if not is_untouched and read_content(source, runner) != original.indexed_content(settings):
                    raise InputError(f"{source.name} has changed since it was indexed")
            except (NotFoundError, InputError) as error:
                return self._failed(original.first_row, original.n_rows, error)
            self._proved[part] = version_of(listing) if len(listing) <= _WATCHED_FILES else None
        return replace(original, proved=self._proved[part])


def _problem(batch: Batch, part: Part) -> str | None:
    return f"a file has left {batch.source}" if batch.source and not part.source else None
