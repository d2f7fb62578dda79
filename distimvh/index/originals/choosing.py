"""Choosing a source for each part of an index: one that the user has offered, or else the recorded file."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from distimvh.index.kinds import Kind
from distimvh.index.originals.content import read_contents
from distimvh.index.originals.original import Opened, Original
from distimvh.index.originals.spill import Spill
from distimvh.index.originals.vectors import StoredVectors
from distimvh.migrate.originals import Recovery
from distimvh.runners import Runner
from distimvh.sources.base import Source
from distimvh.sources.memory import ArraySource, OwnedArray
from distimvh.storage.manifest import Batch
from distimvh.storage.snapshot import Snapshot


@dataclass
class Originals:
    """The sources of an open index. Sources in `offered` are matched to its parts by content, in any order."""

    offered: list[Source] = field(default_factory=list)
    _at_hand: dict[str, tuple[Original, ...]] = field(default_factory=dict)  # By content, with rows counted from 0.
    _recovery: Recovery = field(default_factory=Recovery)
    _spill: Spill | None = None
    _vectors: StoredVectors | None = None
    _may_return = False  # Whether `_vectors` lacks a source that is worth looking for again.

    def keep(self, content: str, source: Source, *, copy: bool) -> None:
        """Remember the rows of an array that has no file. Lazy, sparse and owned arrays are never copied."""
        copy = copy and not isinstance(source, OwnedArray)
        if copy and isinstance(source, ArraySource) and isinstance(source.array, np.ndarray) and Spill.has_room(source):
            self._spill = self._spill or Spill()
            source = self._spill.copy(source)
        self._at_hand[content] = (Original(0, len(source), content, held=Opened(source)),)
        self._vectors = None

    def forget(self, contents: Iterable[str | None]) -> None:
        """Read these contents from their recorded files from now on."""
        self._at_hand = {content: self._at_hand[content] for content in self._at_hand.keys() - set(contents)}
        self._vectors = None

    def offered_files(self, runner: Runner) -> dict[str, tuple[Original, ...]]:
        """Return, by content, the offered sources that another process can read too."""
        self._read_offered(runner)
        files = {content: own for content, own in self._at_hand.items() if not any(each.held for each in own)}
        return {content: tuple(map(replace, own)) for content, own in files.items()}  # Without what they have cached.

    def vectors(self, snapshot: Snapshot, kind: Kind, runner: Runner) -> StoredVectors:
        """Return the reader of a version's vectors, after checking that the runner's workers reach the main source."""
        vectors = self._vectors
        if vectors is None or vectors.snapshot is not snapshot or not self.is_current(vectors):
            vectors = self._vectors = StoredVectors(snapshot, kind, tuple(self.find(snapshot, runner)))
            self._may_return = any(original.may_return for original in vectors.originals)
        if not runner.shares_memory and vectors.is_stored and (main := vectors.main_source()):
            runner.check_reach(main.source.some_files())
        return vectors

    def is_current(self, vectors: StoredVectors) -> bool:
        """Whether `vectors` is the newest reader, and no source that it lacks can have turned up since."""
        return vectors is self._vectors and not (self.offered or self._may_return)

    def find(self, snapshot: Snapshot, runner: Runner, *, for_repair: bool = False) -> Iterator[Original]:
        """Yield originals that cover every live row, in row order. `for_repair` covers the deleted rows too."""
        for batch in snapshot.all_batches():
            yield from self.of_batch(batch, snapshot, runner, for_repair=for_repair)

    def of_batch(self, batch: Batch, snapshot: Snapshot, runner: Runner, *, for_repair: bool = False) -> list[Original]:
        """Return the originals that `find` yields for one batch."""
        self._read_offered(runner)
        return self._recovery.originals(batch, self._choose, snapshot, runner, for_repair=for_repair)

    def _choose(self, batch: Batch) -> list[Original]:
        """Return an original for each of a batch's parts: a source at hand with its content, or the recorded file."""
        if batch.content in self._at_hand:
            return self._offered(batch.content, batch.first_row)
        originals = []
        for row, part in batch.placed_parts():
            if part.content in self._at_hand:
                originals += self._offered(part.content, row)
            else:
                problem = f"a file has left {batch.source}" if batch.source and not part.source else None
                originals.append(Original(row, part.n_rows, part.content, part.source, problem=problem))
        return originals

    def _offered(self, content: str, first_row: int) -> list[Original]:
        """Return the originals at hand that have this content, numbered from `first_row`."""
        return [replace(original, first_row=first_row + original.first_row) for original in self._at_hand[content]]

    def _read_offered(self, runner: Runner) -> None:
        """Read each source that has been offered since the last call, to learn which contents are at hand."""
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
