"""A temporary index of the same rows, sorted by a column, so that the rule keeps the best copy.

The scans and the rule take rows in the order of their numbers. So the eligible rows are sorted by a sample sort, and
encoded again by the same model. A row's number there is its rank, and its id is its number in the user's index.
"""

import io
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
from pyarrow import compute

from distimvh.errors import InputError
from distimvh.index.handle import Handle
from distimvh.index.kinds import Kind
from distimvh.index.originals.vectors import StoredVectors
from distimvh.index.rows.fetch import fetch_items, item_schema
from distimvh.index.rows.groups import comparable_field
from distimvh.index.write.build import build
from distimvh.jobs.export_vectors import EligibleRange
from distimvh.jobs.map_reduce import Piece, map_pieces
from distimvh.jobs.shuffle import StageFiles, run_stage, write_slices
from distimvh.jobs.table_slices import as_slices, read_tables
from distimvh.locations import Location
from distimvh.results.writers import write_table_file
from distimvh.sources.codes import as_codes
from distimvh.sources.vectors import as_vectors
from distimvh.storage.snapshot import Snapshot

_SAMPLE_ROWS = 64  # For each sorted part.


@dataclass(frozen=True)
class Preference:
    """The column whose highest or lowest value is best. Nulls and NaN come last, and ties go by row."""

    column: str
    is_highest: bool

    @classmethod
    def named(cls, snapshot: Snapshot, highest: str | None, lowest: str | None) -> "Preference | None":
        if highest is not None and lowest is not None:
            raise InputError("give one of --keep-highest (keep_highest=) and --keep-lowest (keep_lowest=), not both")
        if (name := lowest if highest is None else highest) is None:
            return None
        field = comparable_field(snapshot, name, "keep_lowest" if highest is None else "keep_highest")
        if isinstance(field.type, pa.BaseExtensionType):
            raise InputError(f"column {field.name!r} holds {field.type} values, which have no order; choose another")
        return cls(field.name, highest is not None)


@dataclass(frozen=True)
class Ranking:
    """Sorts an index's rows. Rows before `since` come first. Without `vectors`, the rows' codes are sorted."""

    snapshot: Snapshot
    kind: Kind
    vectors: StoredVectors | None
    preference: Preference
    same: tuple[str, ...]
    since: int

    def _keys(self, rows: np.ndarray) -> pa.Table:
        values = self._column(rows, self.preference.column)
        if pa.types.is_floating(values.type):
            values = values.cast(pa.float64())
            values = compute.if_else(compute.is_nan(values), None, values)
        return pa.table({"is_new": rows >= self.since, "value": values, "id": rows})

    def _column(self, rows: np.ndarray, name: str) -> pa.ChunkedArray:
        return fetch_items(self.snapshot, rows, [item_schema(self.snapshot).field(name)])[name]

    def _order(self, keys: pa.Table) -> np.ndarray:
        direction = "descending" if self.preference.is_highest else "ascending"
        return compute.sort_indices(
            keys, [("is_new", "ascending"), ("value", direction), ("id", "ascending")]
        ).to_numpy()

    def sample(self, eligible: EligibleRange) -> tuple[pa.Table, int]:
        """Return the keys of a sample of some rows, and how many of the rows lie before `since`."""
        rows = eligible.rows()
        drawn = np.random.default_rng(eligible.start).permutation(rows)[:_SAMPLE_ROWS]
        return self._keys(drawn), int(rows.searchsorted(self.since))

    def splitters(self, sample: pa.Table) -> pa.Table:
        """Return the keys that divide the sorted parts."""
        return sample.take(self._order(sample)[_SAMPLE_ROWS::_SAMPLE_ROWS])

    def send(self, eligible: EligibleRange, splitters: pa.Table, file: Location) -> None:
        """Write some rows, with a slice for each sorted part."""
        if not len(rows := eligible.rows()):
            return write_slices(file, [[]] * (len(splitters) + 1))
        table = self._keys(rows)
        order = self._order(pa.concat_tables([table, splitters])).astype(np.int64)
        cuts = [-1, *np.flatnonzero(order >= len(rows)).tolist(), len(order)]
        values = self.vectors.take(rows) if self.vectors else self.kind.fetch(self.snapshot, rows)["codes"]
        table = table.append_column("values", pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1]))
        for name, column in zip(self.renamed_same, self.same, strict=True):
            table = table.append_column(name, self._column(rows, column))
        write_slices(file, as_slices(table, (order[low + 1 : high] for low, high in pairwise(cuts))))

    @property
    def renamed_same(self) -> tuple[str, ...]:
        """The names of the columns `same` in the temporary index."""
        return tuple(f"same{number}" for number in range(len(self.same)))

    def receive(self, sent: StageFiles, number: int, folder: Location, done: Location) -> None:
        """Write one sorted part: its vectors or codes, and its items. A part without rows has no files."""
        if tables := read_tables(sent, number):
            table = pa.concat_tables(tables)
            table = table.take(self._order(table))
            np.save(out := io.BytesIO(), table["values"].combine_chunks().flatten().to_numpy().reshape(len(table), -1))
            (folder / f"values/{number:06d}.npy").write(out.getbuffer())
            items = table.select(["id", *self.renamed_same])
            write_table_file([items], folder / f"items/{number:06d}.parquet", overwrite=True)
        done.write(b"")


def ranked_index(
    handle: Handle, ranking: Ranking, ranges: list[EligibleRange], work: Location
) -> tuple[Handle, int] | None:
    """Build the sorted index in `work`, or resume that. Return it and its first new row, or None if it has no rows."""
    runner = ranking.vectors.runner_for(handle.runner) if ranking.vectors else handle.runner
    drawn = map_pieces(handle, runner, [Piece(partial(ranking.sample, each)) for each in ranges], lambda size: None)
    if not len(sample := pa.concat_tables(keys for keys, _ in drawn)):
        return None
    splitters = ranking.splitters(sample)
    sending = [Piece(partial(ranking.send, each, splitters)) for each in ranges]
    sent = run_stage(handle, runner, "read rows", work / "unsorted", sending)
    receiving = [Piece(partial(ranking.receive, sent, number, work)) for number in range(len(splitters) + 1)]
    run_stage(handle, runner, "sort", work / "sorted", receiving)
    settings, values, items = handle.manifest.settings, (work / "values").url, (work / "items").url
    if ranking.vectors:
        model, metric = handle.snapshot.model, str(settings.metric)
        built = build(as_vectors(values), work / "index", model, runner, view=settings.view, metric=metric, items=items)
    else:
        built = build(as_codes(values, settings.n_bits), work / "index", None, runner, items=items)
    return built[0], sum(n_old for _, n_old in drawn)
