"""Giving the originals of format 1 what that format did not store: a part for each file, and a digest for each row."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from distimvh.errors import InputError, NotFoundError
from distimvh.index.originals.original import Original, reopen
from distimvh.index.rows.columns import count_live
from distimvh.migrate.manifests import lacks_digests
from distimvh.migrate.parts import parts_by_stamp, parts_in_folder, whole_part
from distimvh.migrate.proof import Proof, prove
from distimvh.runners import Runner
from distimvh.sources.base import Source
from distimvh.storage.manifest import Batch, Part, Settings
from distimvh.storage.snapshot import Snapshot


@dataclass(frozen=True, kw_only=True)
class _ProvedOriginal(Original):
    """An original whose rows' digests come from the proof of its source, since the index stores none."""

    proof: Proof

    def digests_of(self, snapshot: Snapshot, source: Source, rows: np.ndarray) -> np.ndarray:
        return self.proof.digests(source, rows - self.first_row)

    def digests_between(self, snapshot: Snapshot, source: Source, start: int, stop: int) -> np.ndarray:
        digests = self.digests_of(snapshot, source, np.arange(start, stop))
        digests.flags.writeable = False
        return digests


@dataclass
class Recovery:
    """Completes the originals of a handle's batches, and remembers the parts that it has found."""

    _parts: dict[tuple[Batch, bool], tuple[Part, ...]] = field(default_factory=dict)

    def originals(
        self,
        batch: Batch,
        choose: Callable[[Batch], list[Original]],
        snapshot: Snapshot,
        runner: Runner,
        *,
        for_repair: bool,
    ) -> list[Original]:
        """Return the originals of a batch of any format. `choose(batch)` picks a source for each recorded part.

        No source is read for rows that are all deleted. `for_repair` includes those rows, and recovers no digests.
        """

        def is_needed(first_row: int, n_rows: int) -> bool:
            return for_repair or count_live(snapshot, first_row, first_row + n_rows) > 0

        settings = snapshot.manifest.settings
        needs_proof = lacks_digests(snapshot.manifest, batch.first_row) and not for_repair
        originals = choose(batch)
        if not originals and is_needed(batch.first_row, batch.n_rows):
            key = batch, needs_proof
            try:
                if key not in self._parts:
                    self._parts[key] = _find_parts(batch, settings, runner, needs_contents=needs_proof)
            except (NotFoundError, InputError) as error:
                return [_unusable(batch.first_row, batch.n_rows, error)]
            originals = choose(replace(batch, parts=self._parts[key]))
        if not needs_proof:
            return originals
        return [_proved(each, settings, runner) for each in originals if is_needed(each.first_row, each.n_rows)]


def _find_parts(batch: Batch, settings: Settings, runner: Runner, *, needs_contents: bool) -> tuple[Part, ...]:
    """Return the parts of a batch that recorded none. If their contents are not needed, sizes and times may tell."""
    if batch.source is None or not (source := reopen(batch.source, settings)).is_folder:
        return (whole_part(batch),)
    if not needs_contents and (parts := parts_by_stamp(batch, source)):
        return parts
    if parts := parts_in_folder(batch, source, runner):
        return parts
    raise InputError(f"files in {source.name} have changed since it was indexed")


def _proved(original: Original, settings: Settings, runner: Runner) -> Original:
    """Return the original with the proof of its source, or with the reason why there is none."""
    if not (original.held or original.origin):
        return original
    try:
        source = original.held.source if original.held else original.read_header(settings)
        proof = prove(source, original.content, runner)
    except (NotFoundError, InputError) as error:
        return _unusable(original.first_row, original.n_rows, error)
    place = original.first_row, original.n_rows, original.content, original.origin, original.held
    return _ProvedOriginal(*place, proof=proof)


def _unusable(first_row: int, n_rows: int, error: Exception) -> Original:
    return Original(first_row, n_rows, None, problem=str(error), may_return=True)
