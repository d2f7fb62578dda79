"""The inverted lists of one version, and the caches in which a process lays out a range of them for the scan.

Lists are laid out at a byte for each value, and stay so if the process has room for all that it owns. Otherwise they
are *streamed*: the process keeps only stored bytes, and lays out the lists of each scan anew, a few at a time.
"""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from distimvh.cache import CACHE
from distimvh.digests import digest_json
from distimvh.encoding.quantiser import Quantiser
from distimvh.index.kinds.ivf.copies import Copies
from distimvh.index.kinds.ivf.entries import bytes_per_entry, empty_entries
from distimvh.index.kinds.ivf.probes import between, probed_lists
from distimvh.index.kinds.ivf.storage.list_files import ListFile, load_lists, load_table, read_layer, read_lists
from distimvh.index.rows.columns import by_shard
from distimvh.kernels.ivf.products import TILE
from distimvh.kernels.ivf.steps import are_marked
from distimvh.kernels.ivf.tiles import Tiles
from distimvh.kernels.jit import frozen
from distimvh.locations import Location
from distimvh.ranges import concatenated
from distimvh.storage import checked_json
from distimvh.storage.snapshot import Snapshot

if TYPE_CHECKING:
    from distimvh.index.rows.groups import Grouping

_CACHE_BYTES = 2 << 30
_FEWEST_CACHES = 8  # That fit in the process's cache together.
_RESIDENT_SHARE = 0.8  # Of the process's cache. The model and the shards' columns need the rest.
_STREAMED_BYTES = 8 << 20  # Of lists that are laid out for one scan.


@dataclass(frozen=True, eq=False)
class ListStore:
    """The list files of one version, each with the row that it counts from. `key` names them all."""

    root: Location
    files: tuple[tuple[ListFile, int], ...]
    n_lists: int
    key: str

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in ("root", "files", "n_lists", "key")}

    @cached_property
    def _rows_before(self) -> np.ndarray:
        """About how many rows lie before each list, and in all. Only the files' ranges are known here."""
        sizes = np.zeros(self.n_lists)
        for file, _ in self.files:
            sizes[file.first_cell : file.stop_cell] += file.n_rows / (file.stop_cell - file.first_cell)
        return np.r_[0, np.cumsum(sizes)]

    @cached_property
    def n_rows(self) -> int:
        return sum(file.n_rows for file, _ in self.files)

    @cached_property
    def _splits(self) -> dict[tuple[int, int, int], list[tuple[int, int]]]:
        return {}

    def split(self, start: int, stop: int, n_ranges: int) -> list[tuple[int, int]]:
        """A range of lists as at most `n_ranges` with about equally many rows."""
        if (key := (start, stop, n_ranges)) not in self._splits:
            before = self._rows_before
            cuts = before.searchsorted(np.linspace(before[start], before[stop], n_ranges + 1)[1:-1])
            self._splits[key] = list(pairwise(np.unique(np.clip([start, *cuts, stop], start, stop)).tolist()))
        return self._splits[key]

    def laid_out_bytes(self, quantiser: Quantiser, start: int, stop: int) -> float:
        """About what a range of lists takes in caches."""
        return (self._rows_before.item(stop) - self._rows_before.item(start)) * bytes_per_entry(quantiser)

    def is_streamed(self, quantiser: Quantiser, start: int, stop: int) -> bool:
        """Whether this process lacks the room to keep a range of lists laid out."""
        return self.laid_out_bytes(quantiser, start, stop) > _RESIDENT_SHARE * CACHE.max_bytes

    def records(
        self, quantiser: Quantiser, file: ListFile, wanted: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the table entries and records of a file's `wanted` lists. Streamed lists share the scan's cache."""
        read = load_lists if self.is_streamed(quantiser, 0, self.n_lists) else read_lists
        return read(self.root, file, wanted)

    def caches(self, quantiser: Quantiser, wanted: np.ndarray, start: int, stop: int) -> Iterator["ListCache"]:
        """Caches in which the lists in the mask `wanted` are loaded. This process owns those from `start` to `stop`."""
        if (ranges := self._resident_ranges(quantiser, start, stop)) is None:
            yield from self._streamed(quantiser, wanted, start + np.flatnonzero(wanted[start:stop]))
            return
        for low, high in ranges:
            if np.count_nonzero(own := wanted[low:high]):
                cache = self._resident(quantiser, low, high)
                cache.load(own)
                yield cache

    def probed_caches(
        self, quantiser: Quantiser, pairs: np.ndarray, start: int, stop: int
    ) -> Iterator[tuple["ListCache", np.ndarray]]:
        """The `caches` of the lists in some sorted probes, each with its own probes. It makes no mask of all lists."""
        if (ranges := self._resident_ranges(quantiser, start, stop)) is None:
            for cache in self.caches(quantiser, probed_lists(pairs, 0, stop), start, stop):
                yield cache, between(pairs, cache.start, cache.stop)
            return
        for low, high in ranges:
            if len(own := pairs if len(ranges) == 1 else between(pairs, low, high)):
                cache = self._resident(quantiser, low, high)
                cache.load_probed(own)
                yield cache, own

    def _resident_ranges(self, quantiser: Quantiser, start: int, stop: int) -> list[tuple[int, int]] | None:
        """The range of each cache that holds some of these lists; None if they are streamed."""
        size = self.laid_out_bytes(quantiser, start, stop)
        if size > _RESIDENT_SHARE * CACHE.max_bytes:
            return None
        return self.split(start, stop, 1 + int(size / min(_CACHE_BYTES, CACHE.max_bytes // _FEWEST_CACHES + 1)))

    def _resident(self, quantiser: Quantiser, start: int, stop: int) -> "ListCache":
        key = "lists", self.root.url, start, stop
        return CACHE.get(key, lambda: ListCache(self, quantiser, start, stop), self.key, may_be_mapped=False)

    def _streamed(self, quantiser: Quantiser, wanted: np.ndarray, numbers: np.ndarray) -> Iterator["ListCache"]:
        sizes = (self._rows_before[numbers + 1] - self._rows_before[numbers]) * bytes_per_entry(quantiser)
        for some in np.split(numbers, np.flatnonzero(np.diff(np.cumsum(sizes) // _STREAMED_BYTES)) + 1):
            if len(some):
                low, high = int(some[0]), int(some[-1]) + 1
                cache = ListCache(self, quantiser, low, high, only=wanted[low:high])
                cache.load(wanted[low:high])
                yield cache


def list_store(snapshot: Snapshot, quantiser: Quantiser) -> ListStore:
    manifest = snapshot.manifest

    def load() -> ListStore:
        layers = list(snapshot.sidecars)
        files = tuple((file, layer.first_row) for layer in layers for file in read_layer(snapshot.root, layer))
        size = quantiser.record_bytes
        fits = all(file.record_bytes == size and file.stop_cell <= quantiser.n_cells for file, _ in files)
        if not fits or sum(file.n_rows for file, _ in files) != manifest.stored_rows:
            raise checked_json.damaged(snapshot.root / "cells", "disagrees with the manifest")
        key = digest_json(manifest.settings.model, [(layer.digest, layer.first_row) for layer in layers])
        return ListStore(snapshot.root, files, quantiser.n_cells, key)

    version = manifest.settings.model, manifest.sidecar_pages, manifest.latest_sidecars
    return CACHE.get(("list store", snapshot.root.url), load, version=version)


class _OncePerList:
    """Work that any thread may find undone for some lists of a cache."""

    def __init__(self, n_lists: int) -> None:
        self.is_done, self._lock = np.zeros(n_lists, bool), threading.Lock()

    def ensure(self, wanted: np.ndarray, work: Callable[[np.ndarray], None]) -> None:
        if np.count_nonzero(wanted > self.is_done):
            with self._lock:
                if (undone := wanted > self.is_done).any():
                    work(undone)
                    self.is_done |= undone


class ListCache:
    """Every stored row of a range of lists, from all layers and deleted or not. A list is read when first probed.

    With the mask `only`, it is for one scan of streamed lists, and has room for those alone.
    """

    def __init__(
        self, store: ListStore, quantiser: Quantiser, start: int, stop: int, only: np.ndarray | None = None
    ) -> None:
        self._root, self._quantiser, self.start, self.stop = store.root, quantiser, start, stop
        self._files = [(file, row) for file, row in store.files if file.first_cell < stop and start < file.stop_cell]
        self._read_lists = read_lists if only is None else load_lists
        if only is not None:
            self._files = [each for each in self._files if only[self._span_of(each[0])].any()]
        room = np.zeros(store.n_lists, np.int64)
        for file, _ in self._files:
            table = load_table(self._root, file)
            room[table["cell"]] += table["count"]
        self.entries = empty_entries(quantiser, start, room[start:stop] * (True if only is None else only))
        self.tiles, self.nbytes, self._identity = self.entries.tiles, self.entries.nbytes, object()
        self._reading = _OncePerList(stop - start)

    def _span_of(self, file: ListFile) -> slice:
        return slice(max(file.first_cell - self.start, 0), file.stop_cell - self.start)

    def load(self, wanted: np.ndarray) -> None:
        """Read those of the `wanted` lists that have not been read. The mask counts from `start`."""
        self._reading.ensure(wanted, self._read)

    def probed(self, pairs: np.ndarray) -> np.ndarray:
        """The mask of this cache's lists that occur in these probes."""
        return probed_lists(pairs, self.start, self.stop)

    def load_probed(self, pairs: np.ndarray) -> None:
        """Read those lists of these probes that have not been read."""
        if not are_marked(pairs, self.start, self._reading.is_done):
            self.load(self.probed(pairs))

    def _read(self, undone: np.ndarray) -> None:
        wanted = np.zeros(self._quantiser.n_cells, bool)
        wanted[self.start : self.stop], self.tiles.sizes[undone] = undone, 0
        for file, first_row in self._files:
            for table, records in self._read_lists(self._root, file, wanted):
                self.entries.place(records, table["cell"].astype(np.int64) - self.start, table["count"], first_row)

    def copies(self, number: int) -> Copies:
        """The equal rows of a loaded list, whose number counts from `start`."""
        key = "copies", self._root.url, self.start + number
        return CACHE.get(key, lambda: Copies(self.tiles, number), version=self._identity)

    def groups(self, wanted: np.ndarray, snapshot: Snapshot, grouping: "Grouping") -> np.ndarray:
        """The group at each slot of some loaded lists."""
        key = "groups of lists", self._root.url, self.start, self.stop, grouping.field.name
        held = CACHE.get(key, lambda: _Groups(self.tiles), version=self._identity)
        held.filling.ensure(wanted, lambda undone: held.fill(self.tiles, undone, snapshot, grouping))
        return frozen(held.values, np.int64)


class _Groups:
    def __init__(self, tiles: Tiles) -> None:
        self.values, self.filling = np.zeros((len(tiles.rows), 2), np.int64), _OncePerList(len(tiles.sizes))
        self.nbytes = self.values.nbytes

    def fill(self, tiles: Tiles, lists: np.ndarray, snapshot: Snapshot, grouping: "Grouping") -> None:
        slots = concatenated(TILE * tiles.starts[:-1][lists], tiles.sizes[lists])
        rows = tiles.rows[slots]
        for shard, where in by_shard(snapshot, rows):
            self.values[slots[where]] = grouping.of(shard)[shard.positions(rows[where])]
