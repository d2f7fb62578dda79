"""Finding candidate pairs and measuring their distances, in tasks that pass results through files.

Rows are cut into ranges of whole source blocks. One task for each range reads the vectors of the pairs' earlier rows,
and sends each vector to the range of the later row. That range's task reads its own vectors, and measures the pairs. So
a block is read twice at most.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from distimvh.index.kinds.pairs import PAIR, PairSource, Proposals, joined
from distimvh.index.originals.vectors import StoredVectors
from distimvh.jobs.shuffle import StageFiles, read_slice, write_slices
from distimvh.kernels.rerank import Measurer
from distimvh.locations import Location

_RANGE_BYTES = 48 << 20
_MOST_RANGE_ROWS = 1 << 19
_MEASURED_PAIRS = 1 << 12


def row_ranges(next_row: int, vectors: StoredVectors | None) -> np.ndarray:
    """The edges of the ranges that the rows are cut into."""
    if vectors is None or not vectors.live_originals():
        return np.array([*range(0, max(next_row, 1), _MOST_RANGE_ROWS), next_row])
    size, edges = min(_MOST_RANGE_ROWS, max(1, _RANGE_BYTES // (4 * vectors.kind.encoder().dim))), [0]
    blocks = vectors.blocks(np.array([original.first_row for original in vectors.live_originals()])).edges.tolist()
    for edge, following in pairwise([*blocks, next_row]):
        if following - edges[-1] > size and edges[-1] < edge < next_row:
            edges.append(edge)
    return np.array([*edges, next_row])


def _by_range(pairs: np.ndarray, side: str, edges: np.ndarray) -> list[np.ndarray]:
    pairs = pairs[np.argsort(pairs[side], kind="stable")]
    return [pairs[low:high] for low, high in pairwise(pairs[side].searchsorted(edges).tolist())]


def read_pairs(files: StageFiles, number: int) -> np.ndarray:
    return joined([np.frombuffer(read_slice(file, number), PAIR) for file in files])


def find_pairs(source: PairSource, side: str, edges: np.ndarray, file: Location) -> None:
    """Write the pairs of `source`, sliced by the range of their field `side`; then the incomplete rows, by range."""
    pairs, incomplete = source()
    incomplete = np.sort(incomplete).astype("<i8")
    slices = [*_by_range(pairs, side, edges), *np.split(incomplete, incomplete.searchsorted(edges[1:-1]))]
    write_slices(file, [[array] for array in slices])


@dataclass(frozen=True)
class PairFiles:
    """The files that hold the pairs of all ranges of rows. `measured` is None if the pairs were not measured."""

    found: StageFiles
    measured: StageFiles | None
    n_ranges: int

    def read(self, number: int) -> Proposals:
        """Return one range's pairs within the limit, and the range's rows that may have more pairs."""
        if self.measured is None:
            pairs = read_pairs(self.found, number)
        else:
            pairs = read_pairs(self.measured.between(number, number + 1), 0)
        incomplete = b"".join(read_slice(file, self.n_ranges + number) for file in self.found)
        return Proposals(pairs, np.frombuffer(incomplete, "<i8"))


def send_vectors(vectors: StoredVectors, found: StageFiles, number: int, edges: np.ndarray, file: Location) -> None:
    """Send the pairs whose earlier row is in range `number`, with that row's vector, to the later row's range.

    The slice for each range holds the number of pairs, the pairs, and the vectors of their distinct earlier rows.
    """
    pairs = read_pairs(found, number)
    others, slices = np.unique(pairs["other"]), []
    matrix = vectors.take(others) if len(others) else np.empty(0)
    for own in _by_range(pairs, "row", edges):
        if len(own):
            slices.append([np.array([len(own)], "<i8"), own, matrix[others.searchsorted(np.unique(own["other"]))]])
        else:
            slices.append([])
    write_slices(file, slices)


def measure(pairs: np.ndarray, rows: np.ndarray, vectors: np.ndarray, others: np.ndarray, metric: str) -> np.ndarray:
    """Return the exact distances of `pairs`, which are sorted by row.

    `vectors` belong to the ascending `rows`, and `others` to the pairs' distinct earlier rows, ascending.
    """
    asked, places = np.unique(pairs["row"], return_inverse=True)
    ranks = np.arange(len(pairs)) - places.searchsorted(places)
    own, other_places = vectors[rows.searchsorted(asked)], np.unique(pairs["other"], return_inverse=True)[1]
    grid = np.empty((len(asked), ranks.max() + 1))
    Measurer(own, metric, grid).measure(others, 0, np.column_stack([places, ranks, other_places]))
    distances = grid[places, ranks]
    if metric == "cosine":  # A zero row lies at 1 from every row, but two zero rows are copies.
        far = np.flatnonzero(distances == 1)
        distances[far] = own[places[far]].any(axis=1) | others[other_places[far]].any(axis=1)
    return distances


def measure_pairs(vectors: StoredVectors, found: StageFiles, number: int, max_distance: float, file: Location) -> None:
    """Measure the pairs that were sent to range `number`, and write the pairs within `max_distance`."""
    sent = [np.frombuffer(raw, np.uint8) for each in found if (raw := read_slice(each, number))]
    stops = [8 + PAIR.itemsize * int(data[:8].view("<i8")[0]) for data in sent]
    slices = [data[8:stop].view(PAIR) for data, stop in zip(sent, stops, strict=True)]
    pairs = joined(slices)
    if len(rows := np.unique(pairs["row"])):
        own, metric = vectors.take(rows), str(vectors.kind.settings.metric)
        others = [data[stop:].view("<f4").reshape(-1, own.shape[1]) for data, stop in zip(sent, stops, strict=True)]
        # The senders' rows ascend, so their vectors can be joined, and many small slices measured in one call.
        ends = np.cumsum([0, *map(len, slices)])
        for low, high in pairwise([0, *np.flatnonzero(np.diff(ends[1:] // _MEASURED_PAIRS)) + 1, len(slices)]):
            some = pairs[ends[low] : ends[high]]
            some[:] = some[np.argsort(some["row"], kind="stable")]
            some["distance"] = measure(some, rows, own, np.concatenate(others[low:high]), metric)
    write_slices(file, [[pairs[pairs["distance"] <= max_distance]]])
