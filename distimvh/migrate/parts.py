"""Finding the files behind a batch of format 1, which recorded a folder as a whole.

Files may have come since, so the batch is looked for among the oldest of them, and among the first by name. Where some
have gone too, those that stay are known by their codes.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from distimvh.index.kinds import Kind
from distimvh.index.originals.content import read_content, unread_part
from distimvh.index.rows.columns import by_shard
from distimvh.migrate.proof import read_folder
from distimvh.runners import Runner
from distimvh.sources.base import Source
from distimvh.storage.manifest import Batch, Part
from distimvh.storage.snapshot import Snapshot

_ENOUGH_BITS = 32  # Of codes that agree, to rule out chance.
_PROBES = 16


def _likely_subsets(batch: Batch, folder: Source) -> Iterator[Source]:
    """Yield the oldest files of a folder, and then the first by name, if they have as many rows as the batch."""
    files = folder.files()
    by_name = list(range(len(files)))
    by_age = sorted(by_name, key=lambda number: max(stat.modified for stat in files[number].listing().values()))
    tried = []
    for order in (by_age, by_name):
        totals = np.cumsum([len(files[number]) for number in order]).tolist()
        if batch.n_rows in totals and (chosen := sorted(order[: totals.index(batch.n_rows) + 1])) not in tried:
            tried.append(chosen)
            yield folder.only(chosen)


def whole_part(batch: Batch) -> Part:
    """Return the one part of a batch that came from a single file or array."""
    return Part(batch.n_rows, batch.content, batch.items, batch.source, batch.stamp)


def parts_in_folder(batch: Batch, folder: Source, runner: Runner) -> tuple[Part, ...] | None:
    """For a batch that recorded no parts, read a folder to find its files. Return None unless all of them are there."""
    if batch.parts or not folder.is_folder:
        return None
    for subset in _likely_subsets(batch, folder):
        parts = [unread_part(file) for file in subset.files()]
        contents = read_folder(subset, runner)
        if contents.whole == batch.content:
            return tuple(replace(part, content=content) for part, content in zip(parts, contents.files, strict=True))
    return None


def parts_by_stamp(batch: Batch, folder: Source) -> tuple[Part, ...] | None:
    """Return the batch's files, without their contents, if they still have the recorded sizes and times."""
    for subset in _likely_subsets(batch, folder):
        if subset.stamp() == batch.stamp:
            return tuple(map(unread_part, subset.files()))
    return None


def parts_by_codes(batch: Batch, folder: Source, snapshot: Snapshot, kind: Kind, runner: Runner) -> tuple[Part, ...]:
    """Return the files whose codes the batch holds, and a part without a source for the rows between them."""
    stored, codes = _stored_codes(batch, snapshot)
    is_free, found, following = np.ones(batch.n_rows, bool), {}, 0

    def is_open(place: int, n_rows: int) -> bool:
        """Whether no other file has these rows, and enough of their codes are left to tell."""
        rows = slice(place, place + n_rows)
        return bool(is_free[rows].all() and stored[rows].sum() * kind.settings.n_bits >= _ENOUGH_BITS)

    for file in folder.files():
        if len(file) > batch.n_rows:
            continue
        part, own = unread_part(file), kind.encode(file, 0, len(file))[0]["codes"]
        places = (place for place in _places(own, stored, codes, following) if is_open(place, len(own)))
        if (first := next(places, None)) is not None:
            found[first], following = replace(part, content=read_content(file, runner)), first + len(own)
            is_free[first:following] = False
    parts, row = [], 0
    for first, part in sorted(found.items()):
        parts += [Part(first - row, None), part]
        row = first + part.n_rows
    return tuple(part for part in (*parts, Part(batch.n_rows - row, None)) if part.n_rows)


def _stored_codes(batch: Batch, snapshot: Snapshot) -> tuple[np.ndarray, np.ndarray]:
    """Which of a batch's rows compaction has left, and their codes."""
    rows = np.arange(batch.first_row, batch.stop_row)
    stored, codes = np.zeros(len(rows), bool), np.zeros((len(rows), snapshot.manifest.settings.n_bytes), np.uint8)
    for shard, group in by_shard(snapshot, rows):
        positions = shard.positions(rows[group])
        kept = group[positions >= 0]
        stored[kept], codes[kept] = True, shard.column("codes")[positions[positions >= 0]]
    return stored, codes


def _places(own: np.ndarray, stored: np.ndarray, codes: np.ndarray, likeliest: int) -> Iterator[int]:
    """Each place from which every stored code is a file's `own`, the likeliest first."""

    def fits(place: int) -> bool:
        known = stored[place : place + len(own)]
        return len(known) == len(own) and np.array_equal(codes[place : place + len(own)][known], own[known])

    if fits(likeliest):
        yield likeliest
    places = np.arange(len(codes) - len(own) + 1)
    for row in np.linspace(0, len(own) - 1, _PROBES).astype(int).tolist():
        places = places[~stored[places + row] | (codes[places + row] == own[row]).all(axis=1)]
    yield from filter(fits, places.tolist())
