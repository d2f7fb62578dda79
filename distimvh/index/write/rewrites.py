"""Recognising the rows that rewritten files hold unchanged, so that each keeps its state.

All the rows of a rewritten file are appended, since a row's number tells its place in its source. Those that were
deleted, or replaced by an upsert, are appended as deleted rows, and replace nothing.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from distimvh.index.kinds import Kind
from distimvh.index.originals.content import read_hashes
from distimvh.index.rows.columns import count_live, is_stored
from distimvh.index.rows.fingerprints import fingerprints, has_digests, stored_fingerprints
from distimvh.index.write.encode import NewRows, file_ranges
from distimvh.index.write.folders import Difference
from distimvh.index.write.row_pairs import UNPAIRED, pair_by_place, pair_equal, with_paired_neighbour
from distimvh.kernels.rows import digests_of
from distimvh.progress import log, phase
from distimvh.ranges import in_steps
from distimvh.runners import Runner
from distimvh.sources.base import Source
from distimvh.storage.dropped import read_dropped
from distimvh.storage.row_set import spans_of
from distimvh.storage.snapshot import Snapshot

if TYPE_CHECKING:
    from distimvh.sources.tables.item_table import ItemTable

_TASK_ROWS = 1 << 17
_SAFE_COMPARISONS = 2**32 // 10_000  # Among so many pairs of 32-bit digests, two agree by chance once in 10,000 syncs.


class _OldRows(NamedTuple):
    """Rows of the index, in the order of the files that take their place."""

    fingerprints: np.ndarray
    is_known: np.ndarray  # False for a row that was dropped without its fingerprint being kept.
    is_live: np.ndarray


class Rewrite:
    """Compares new rows with the rows of the files that they take the place of. It reads them only when asked."""

    def __init__(self, snapshot: Snapshot, difference: Difference, rows: NewRows, runner: Runner) -> None:
        self._snapshot, self._rows, self._runner = snapshot, rows, runner
        self._ranges = _replaced_ranges(difference)
        self._is_rewritten = [number in difference.rewritten for number in difference.lacking]
        self._n_live = self._count_live(snapshot)

    def is_outdated(self, now: Snapshot, difference: Difference) -> bool:
        """Whether a later version of the index has other rows to replace, or has lost some of them."""
        return _replaced_ranges(difference) != self._ranges or self._count_live(now) != self._n_live

    def deleted(self) -> np.ndarray:
        """Return the positions, among the new rows, of the unchanged ones that the index has deleted."""
        if self._n_live == sum(stop - start for start, stop in self._ranges):
            return np.empty(0, np.int64)
        paired = np.flatnonzero(self._pairs != UNPAIRED)
        return paired[~self._old.is_live[self._pairs[paired]]]

    def n_still_live(self) -> int:
        """Return how many live rows the new files hold unchanged."""
        return int(self._old.is_live[self._pairs[self._pairs != UNPAIRED]].sum()) if self._n_live else 0

    def _count_live(self, snapshot: Snapshot) -> int:
        return sum(count_live(snapshot, start, stop) for start, stop in self._ranges)

    @cached_property
    def _old(self) -> _OldRows:
        tasks = [(self._snapshot, *step) for span in self._ranges for step in in_steps(*span, _TASK_ROWS)]
        return _OldRows(*map(np.concatenate, zip(*self._runner.run(_read_old_rows, tasks), strict=True)))

    @cached_property
    def _pairs(self) -> np.ndarray:
        """For each new row, its position among the old rows, or `UNPAIRED`."""
        old, files = self._old, file_ranges(self._rows.source)
        kinds = {has_digests(self._snapshot, start) for start, _ in self._ranges}
        new = self._new_fingerprints(by_digests=True in kinds)
        if len(kinds) > 1:
            new = np.where(np.isin(new, old.fingerprints), new, self._new_fingerprints(by_digests=False))
        pairs = pair_equal(new, old.fingerprints, old.is_known, old.is_live)
        if not self._snapshot.has_ids and self._may_agree_by_chance(pairs):
            pairs[~with_paired_neighbour(pairs)] = UNPAIRED
        for (start, stop), is_rewritten in zip(files, self._is_rewritten, strict=True):
            own = pairs[start:stop]
            # Under a new name, a file that takes over no live row is no rewrite: it may be meant to undo a change.
            if not is_rewritten and not old.is_live[own[own != UNPAIRED]].any():
                own[:] = UNPAIRED
        if not old.is_known.all():
            self._pair_unknown(pairs, files)
        return pairs

    def _may_agree_by_chance(self, pairs: np.ndarray) -> bool:
        """Whether a new row without an id may have a deleted row's digest or code, and so its fingerprint."""
        if self._snapshot.manifest.settings.model is None:
            return False  # The code is the whole row.
        n_comparisons = int(np.count_nonzero(pairs == UNPAIRED)) * int(np.count_nonzero(~self._old.is_live))
        return not has_digests(self._snapshot, min(self._ranges)[0]) or n_comparisons > _SAFE_COMPARISONS

    def _pair_unknown(self, pairs: np.ndarray, files: Sequence[tuple[int, int]]) -> None:
        is_known = self._old.is_known
        edges = np.cumsum([0, *(stop - start for start, stop in self._ranges)])
        n_placed = pair_by_place(pairs, np.array([0, *(stop for _, stop in files)]), ~is_known, edges)
        if n_placed or (pairs == UNPAIRED).any():
            log.warning(
                "%s has no fingerprints of %s rows that were deleted from the files it replaces; %s stay deleted by "
                "their place between unchanged rows, and any others that the files still hold are added again",
                self._snapshot.root,
                f"{np.count_nonzero(~is_known):,}",
                f"{n_placed:,}",
            )

    def _new_fingerprints(self, *, by_digests: bool) -> np.ndarray:
        rows, tasks = self._rows, []
        steps = in_steps(0, len(rows.source), _TASK_ROWS)
        for step in steps:
            source = self._runner.portion(rows.source, *step)
            items = rows.items.table.slice(*step) if rows.items else None
            tasks.append((None if by_digests else rows.kind, source, items, *step))
        with phase("compare", len(rows.source)) as advance:
            found = self._runner.run(_read_new_rows, tasks, done=lambda i, _: advance(steps[i][1] - steps[i][0]))
        return np.concatenate(found)


def _replaced_ranges(difference: Difference) -> list[tuple[int, int]]:
    return [(row, row + part.n_rows) for row, part in (*difference.rewritten.values(), *difference.gone)]


def _read_old_rows(snapshot: Snapshot, start: int, stop: int) -> _OldRows:
    rows = np.arange(start, stop)
    found, is_known = np.zeros(len(rows), np.uint64), is_stored(snapshot, rows)
    is_live = is_known & ~snapshot.deleted.holds(rows)
    if is_known.any():
        found[is_known] = stored_fingerprints(snapshot, rows[is_known])
    for dropped in snapshot.manifest.dropped:
        if dropped.span in spans_of(start, stop):
            gone, kept = read_dropped(snapshot.root, dropped)
            inside = slice(*gone.searchsorted([start, stop]))
            found[gone[inside] - start], is_known[gone[inside] - start] = kept[inside], True
    return _OldRows(found, is_known, is_live)


def _read_new_rows(kind: Kind | None, source: Source, items: "ItemTable | None", start: int, stop: int) -> np.ndarray:
    """Return the fingerprints of a range of a source's rows: by their codes in `kind`, or else by their digests."""
    vectors = kind.encode(source, start, stop)[0]["codes"] if kind else digests_of(read_hashes(source, start, stop))
    return fingerprints(vectors, None if items is None else items.read())
