"""Giving parts to the batches of format 1 that an added folder may share files with."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from distimvh.errors import InputError, NotFoundError
from distimvh.index.kinds import kind_of
from distimvh.index.originals.original import reopen
from distimvh.index.rows.columns import live_between
from distimvh.index.write.encode import file_ranges
from distimvh.migrate.parts import parts_by_codes, parts_in_folder, whole_part
from distimvh.runners import Runner
from distimvh.sources.base import Origin, Source
from distimvh.sources.parts import fixed_prefix
from distimvh.storage.manifest import Batch, Part
from distimvh.storage.snapshot import Snapshot

if TYPE_CHECKING:
    from distimvh.index.write.new_items import NewItems

_WITHOUT_PARTS = '"parts":[]'  # In the JSON of a batch of format 1, until its parts are found.
_COMPARED_ITEMS = 1 << 16  # Of each part. Format 1 has one digest for a whole folder's.


class BatchSplitter:
    """Splits batches into parts, to compare them with an added folder. `offered` has a part for each of its files."""

    def __init__(self, source: Source, offered: list[Part], items: "NewItems | None", runner: Runner) -> None:
        assert source.origin
        self._source, self._items, self._runner = source, items, runner
        self._origin, self._prefix = source.origin, fixed_prefix(source.origin.url)
        self._offered = {part.source: (part, span) for part, span in zip(offered, file_ranges(source), strict=True)}
        self._done: dict[Batch, Batch] = {}

    def split(self, snapshot: Snapshot) -> dict[int, Batch]:
        """Return, by first row, the batches without parts that may share files with the folder, now with parts."""
        found = {}
        for batch in snapshot.batches.mentioning([_WITHOUT_PARTS]):
            if not batch.parts and batch.source and self._overlaps(batch.source):
                if batch not in self._done:
                    self._done[batch] = replace(batch, parts=self._parts(batch, batch.source, snapshot))
                found[batch.first_row] = self._done[batch]
        return found

    def _overlaps(self, origin: Origin) -> bool:
        ours, theirs = f"{self._prefix}/", f"{fixed_prefix(origin.url)}/"
        return ours.startswith(theirs) or theirs.startswith(ours)

    def _parts(self, batch: Batch, origin: Origin, snapshot: Snapshot) -> tuple[Part, ...]:
        """Find a batch's files by their content, or where some have gone, by their codes."""
        source: Source | None
        try:
            source = reopen(origin, snapshot.manifest.settings)  # With the options that the batch was read with.
        except (NotFoundError, InputError):
            source = self._source if origin == self._origin else None
        if source is None or not source.is_folder:
            return (whole_part(batch),)
        parts = parts_in_folder(batch, source, self._runner)
        parts = parts or parts_by_codes(batch, source, snapshot, kind_of(snapshot), self._runner)
        placed = replace(batch, parts=parts).placed_parts()
        return tuple(
            self._with_items(row, part, snapshot) if part.source else _gone(part, origin) for row, part in placed
        )

    def _with_items(self, row: int, part: Part, snapshot: Snapshot) -> Part:
        """Return the part with the digest of the items that its file has now, if the index holds those items."""
        if self._items is None or part.source not in self._offered:
            return part
        from distimvh.index.rows.fetch import fetch_items, item_schema
        from distimvh.sources.tables.later_columns import n_first_columns
        from distimvh.sources.tables.values import python_values

        offered, (start, _) = self._offered[part.source]
        n_rows = min(part.n_rows, _COMPARED_ITEMS)
        rows = np.concatenate([np.empty(0, np.int64), *live_between(snapshot, row, row + n_rows)])
        theirs = self._items.table.slice(start, start + n_rows).read().take(rows - row)
        schema = item_schema(snapshot)
        stored = fetch_items(snapshot, rows, list(schema)[: n_first_columns(schema)])
        agree = all(  # As text, a NaN equals itself.
            repr(python_values(theirs[name])) == repr(python_values(stored[name])) for name in stored.column_names
        )
        return replace(part, items=offered.items if agree else "other")


def _gone(part: Part, folder: Origin) -> Part:
    """Rows whose file is unknown get a name that no file has, by which a sync finds them."""
    return replace(part, source=replace(folder, url=f"{folder.url}/(a file that is gone)"))
