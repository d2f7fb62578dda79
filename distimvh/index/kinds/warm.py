"""Compiling the kernels of every kind of index, and the shared kernels, ahead of their first use.

Each kernel is called on a few rows with each kind of state that it takes. Nothing else makes numba compile one again,
since its wrapper settles the type and layout of every argument.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distimvh.encoding.centroids import Centroids, rounded
from distimvh.encoding.encoder import Encoder
from distimvh.encoding.probing import Prober
from distimvh.errors import StorageError
from distimvh.index.candidates import Candidates
from distimvh.index.kinds.ivf.policy import ProbePolicy
from distimvh.index.kinds.ivf.precision import are_crowded
from distimvh.kernels import distinctiveness, duplicates, groups, rerank, rows
from distimvh.kernels.cells import scan as cell_scan
from distimvh.kernels.compiled import FOLDER
from distimvh.kernels.encode.integer_signs import encode_by_integers
from distimvh.kernels.encode.program import NO_HASHES
from distimvh.kernels.encode.shortlist import encode_by_shortlist
from distimvh.kernels.hamming import buckets, histogram, radius, self_join
from distimvh.kernels.hamming import scan as hamming_scan
from distimvh.kernels.hamming.tiles import query_words
from distimvh.kernels.hamming.topk import scan_input
from distimvh.kernels.ivf import best, bounded_scan, codes, first_stage, leading, rotate, scan, shortlist, steps, tiles
from distimvh.kernels.jit import KERNELS, frozen, unsaved_kernels
from distimvh.progress import phase
from distimvh.sources.memory import ArraySource

_N, _DIM, _BITS = 32, 16, 64
_NUMBERS = np.arange(_N)
_PROBES = frozen(_NUMBERS << scan.QUERY_BITS, np.int64)
_VECTORS = np.random.default_rng(0).standard_normal((_N, _DIM), np.float32)
_CODES = np.random.default_rng(0).integers(0, 256, (_N, _BITS // 8), np.uint8)
_WEIGHTS = np.random.default_rng(1).standard_normal((_DIM, _BITS))


@dataclass(frozen=True)
class Warmed:
    """The folder of compiled kernels, how many it holds, and how many of them were not there before."""

    folder: str
    kernels: int
    compiled: int


def warm() -> Warmed:
    """Compile and save all the kernels that this CPU uses."""
    families = _encoders, _hamming_scans, _buckets, _hamming_lookups, _cells, _nearest, _two_stages, _groups, _measures
    with phase("warm", len(families), "families of kernels") as advance:
        for family in families:
            family()
            advance(1)
    if unsaved := unsaved_kernels():
        raise StorageError(
            f"{FOLDER}: {unsaved} kernels could not be saved; set NUMBA_CACHE_DIR to a writable folder with room"
        )
    n_compiled = sum(kernel.stats.cache_misses.total() for kernel in KERNELS)
    return Warmed(str(FOLDER), sum(len(kernel.signatures) for kernel in KERNELS), n_compiled)


def _pool(n_queries: int = _N) -> groups.Pool:
    return groups.make_pool(n_queries, groups.Quota(1))


def _one_group(n_rows: int = _N) -> np.ndarray:
    return frozen(np.zeros((n_rows, 2)), np.int64)


def _encoders() -> None:
    source, linear = ArraySource(_VECTORS, "the rows"), Encoder(np.zeros(_DIM), _WEIGHTS)
    encoded = linear.encode(source)
    if linear.integer_weights:
        encode_by_integers(linear.integer_weights, linear.program, _VECTORS, encoded, NO_HASHES)
    Encoder(np.zeros(_DIM), _WEIGHTS, features="distance", anchors=_VECTORS[:_DIM]).encode(source)
    imh = Encoder(np.zeros(_DIM), np.eye(_N, _BITS), features="nearest", anchors=_VECTORS, n_neighbors=1)
    if imh.integer_anchors:
        encode_by_shortlist(imh.integer_anchors, imh.program, _VECTORS, encoded, NO_HASHES)
    rows.digests_of(rows.hash_rows(_VECTORS)[1])


def _hamming_scans() -> None:
    """The number of queries decides between the scan in place, by tiles and by slices."""
    for n_queries in (1, hamming_scan.IN_PLACE_UP_TO + 1, _N):
        nearest = hamming_scan.TopK(_CODES[:n_queries], 1)
        nearest.feed(scan_input(_CODES))
        nearest.finish()
        hamming_scan.TopGroups(_CODES[:n_queries], _pool(n_queries)).feed(scan_input(_CODES), _one_group())


def _buckets() -> None:
    stored, rows = buckets.make_buckets(_CODES, _CODES, _NUMBERS), buckets.best_rows(_N, 1)
    for state in (rows, buckets.BestGroups(rows.cuts.copy(), _pool(), _one_group())):
        buckets.scan_buckets(stored, None, _CODES, _CODES, state)


def _hamming_lookups() -> None:
    words, stored = query_words(_CODES), scan_input(_CODES)
    radius.scan_within(stored, words, 0, _N)
    first, bits, _ = radius.substrings(_BITS // 8, 0)[0][0].tolist()
    radius.probe_within(stored, radius.as_table(radius.build_table(_CODES, first, bits), _N), 0, _CODES, 0, _N)
    self_join.pairs_sharing_block(words, self_join.block_masks(_BITS, 1), 0, 0)


def _cells() -> None:
    prober = Prober(Encoder(np.zeros(_DIM), _WEIGHTS, unit=True, features="cells", anchors=_VECTORS))
    rotated, probes = prober.rotate(_VECTORS), prober.probe(_VECTORS, np.ones(_N, np.int64), 1, 1)
    block, _ = cell_scan.make_block([(_CODES, _NUMBERS, np.ones(_N), _NUMBERS)], _N)
    cell_scan.CellTopK(rotated, probes, 1).feed(block)
    cell_scan.CellTopGroups(rotated, probes, _pool()).feed(block, _one_group(len(block.rows)))
    cell_scan.residual_hamming(rotated, _NUMBERS, _NUMBERS, _CODES)


def _nearest() -> None:
    """Each row is a centroid, and the only row of its list."""
    frame = rotate.make_frame(False, 1.0, np.zeros(_DIM), np.ones((rotate.n_rounds(_DIM), _DIM)))
    rotated = frozen(rotate.rotate(frame, _VECTORS)[1], np.float32)
    rotate.restored(frame, rotated)
    rotate.row_lengths(_VECTORS)

    grid, records = codes.make_grid(_DIM, _BITS), np.zeros((_N, codes.CODE_AT + _BITS // 8), np.uint8)
    codes.encode_residuals(grid, rotated, rotated, _NUMBERS, records)
    codes.decode_values(grid, records)
    counts = np.ones(_N, np.int64)
    placed = tiles.empty_tiles(counts, _DIM)
    codes.place(grid, records, _NUMBERS, counts, placed, first_row=0, is_product=False)
    codes.copy_included(placed, _NUMBERS, frozen(np.zeros(_N), np.uint8), tiles.empty_tiles(counts, _DIM))

    anchors = Centroids(*rounded(rotated))
    keys, floats = anchors.best_keys(rotated, 1), np.zeros(_N, np.float32)
    steps.probe_nearest(keys, _NUMBERS.copy(), 0, _NUMBERS.copy(), _NUMBERS.copy(), floats)
    steps.copy_without(_PROBES, _PROBES, _NUMBERS.copy())
    steps.mark_lists(_PROBES, 0, np.zeros(_N, bool))
    steps.are_marked(_PROBES, 0, np.zeros(_N, bool))
    steps.is_any_below(floats, _NUMBERS.copy(), np.float32(0))
    steps.fill_distances(floats, 1.0, False, np.empty(_N))
    steps.fill_errors(floats, floats, floats, 0.0, 0, floats)
    are_crowded(_VECTORS, floats, 1, is_product=False)
    next(anchors.within(rotated, ProbePolicy(1).limits(floats, floats, np.zeros(4 * _N), is_product=False)))
    steps.fill_progress(best.make_best(_N, 1).keys, 1, 1, floats, np.empty(_N, bool))
    steps.drop_beyond_margins(keys, 1, floats, floats)

    batch, found = scan.QueryBatch(rotated, rotated, False, scan.NONE_EXCLUDED), best.make_best(_N, 1)
    for state in _scan_states(len(placed.rows)):
        scan.scan(placed, 0, batch, _PROBES, tiles.scratch_for(_DIM), state)
    best.offer_all(found, _NUMBERS, frozen(keys, np.int64))
    best.estimates_of(_NUMBERS)


def _two_stages() -> None:
    """Each row is a centroid, and the only row of its list. Every axis leads."""
    rotated, counts, points = frozen(_VECTORS, np.float32), np.ones(_N, np.int64), leading.empty_points(_N, _DIM, _DIM)
    leading.fill_points(leading.axes_panels(np.eye(_DIM)), rotated, points)
    values, sizes = frozen(np.zeros((_N, 2 * _DIM)), np.int8), frozen(counts, np.float32)
    book = leading.Codebook(_DIM, rotated, values, sizes, rotated)
    records = np.zeros((_N, codes.CODE_AT + 2 * _DIM + leading.ENTRY_FLOATS), np.uint8)
    leading.encode_points(book, rotated, points, _NUMBERS, records)
    placed = tiles.empty_tiles(counts, _DIM)
    stage = leading.empty_stage(placed, _DIM)
    leading.place_entries(book, records, _NUMBERS, counts, placed, stage, first_list=0, first_row=0)
    search = first_stage.Search(frozen(points, np.float32), _PROBES, scan.NONE_EXCLUDED, np.float32(0), 1)
    scanned, found = (placed, stage, 0, book, search, first_stage.room_for(_DIM)), best.make_best(_N, 1)
    for state in _scan_states(len(placed.rows)):
        bounded_scan.bounded_scan(*scanned, bounded_scan.own_queue(), state)
    for entries in shortlist.shortlist(scanned, found, 1):
        shortlist.offer_entries(found, entries, found.bounds, np.empty(len(entries), bool))
        shortlist.entries_within(entries, found.bounds)


def _scan_states(n_slots: int) -> list[Any]:
    """One of each thing that keeps a scan's hits."""
    found = best.make_best(_N, 1)
    by_group = best.BestGroups(_pool(), _one_group(n_slots), found.bounds)
    earliest = best.Earliest(1, found.keys, found.bounds, _NUMBERS.copy())
    return [found, by_group, best.Tally(_NUMBERS.copy(), found.bounds), earliest]


def _groups() -> None:
    pool, offsets = _pool(), np.arange(_N + 1)
    groups.add_hits(pool, _NUMBERS, _one_group(), offsets)
    groups.cuts_of(pool)
    groups.nearest_of_groups(_one_group(), np.zeros(_N), _NUMBERS, offsets, 1)


def _measures() -> None:
    """Those of candidates, re-ranking, duplicates, scores and IMVH's training."""
    Candidates.of_keys(np.arange(_N).reshape(1, _N)).best(1).fewest(1)
    candidates, distances = _NUMBERS[:, None], np.zeros((_N, 1))
    pairs = rerank.group_by_piece(candidates, np.array([0, _N]))[0]
    rerank.Measurer(_VECTORS, "l2", distances).measure(_VECTORS, 0, pairs)
    rerank.nearest_first(candidates, distances, 1)
    duplicates.decide(_NUMBERS, _NUMBERS - 1, np.zeros(_N, bool))
    duplicates.find_keepers((_NUMBERS, _VECTORS), None, "l2", 0, duplicates.Keepers(_NUMBERS.copy(), np.zeros(_N)))
    histogram.count_by_distance(_CODES, _NUMBERS, _CODES, np.eye(_N, dtype=bool))
    words = query_words(_CODES)
    distinctiveness.weighted_sums(words, _NUMBERS, words, np.eye(_N), np.ones(_N), np.ones(_BITS + 1))
