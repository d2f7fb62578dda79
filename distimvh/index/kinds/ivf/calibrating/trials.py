"""Calibrating an index, with a thousand of its own rows as queries.

A row finds its neighbours more easily than a user's query does, most of all if it has near copies. So each row is tried
three times: as it is, without its nearest list, and without its eight nearest. One scan of every list serves all three.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Protocol

import numpy as np

from distimvh.encoding.leading_quantiser import LeadingQuantiser
from distimvh.encoding.quantiser import bonuses
from distimvh.errors import SourceChangedError
from distimvh.index.kinds.ivf.calibrating.margins import shortlist_losses
from distimvh.index.kinds.ivf.calibrating.radii import measure_radii
from distimvh.index.kinds.ivf.calibrating.sampling import query_rows
from distimvh.index.kinds.ivf.calibrating.thresholds import TrialQueries, fill_thresholds
from distimvh.index.kinds.ivf.calibration import FIRST_PROBES, KS, Calibration, load_calibration
from distimvh.index.kinds.ivf.collectors import RowCollector
from distimvh.index.kinds.ivf.inverted_file import InvertedFile
from distimvh.index.kinds.ivf.policy import FEWEST_ROWS_TO_CHOOSE
from distimvh.index.kinds.ivf.precision import are_crowded, standard_errors, usual_code_recall
from distimvh.index.kinds.ivf.probes import Probes, merged, without
from distimvh.index.kinds.ivf.probing import pairs_of
from distimvh.index.kinds.ivf.records import decoded_rows
from distimvh.index.kinds.ivf.shortlists import ShortlistCollector
from distimvh.index.rounds import Rounds, run_rounds
from distimvh.index.rows.columns import by_shard, fetch_column
from distimvh.kernels.hamming.topk import NO_HIT, ROW_BITS, ROW_MASK
from distimvh.kernels.ivf.best import estimates_of
from distimvh.runners import IN_THIS_THREAD, Runner

FEWEST_ROWS = 16  # A smaller index is not calibrated.
_ONE_TASK_BYTES = 256 << 20  # Of laid-out lists.
_LEFT_OUT = (0, 1, 8)
_CANDIDATES = 128
_BOUNDING_LISTS = 16  # The nearest of the far lists go first, so that few rows of the others pass a query's bound.
_MEASURED_QUERIES = 500  # Of each of the first two trials, whose candidates are measured in the source.
_WIDE_MARGIN = 0.7  # Of the shortlists from which the candidates come.
_TIE = 1e-6
_CHANCE_MISSES = 2  # So many say nothing of the codes, however few the queries are.
_FEWEST_IN_CROWDS = 50


class ExactDistances(Protocol):
    @property
    def can_travel(self) -> bool: ...

    def within_a_task(self) -> "ExactDistances": ...

    def take(self, rows: np.ndarray) -> np.ndarray: ...

    def distances(self, grid: np.ndarray, rows: np.ndarray, queries: np.ndarray) -> np.ndarray: ...


def calibrate(ivf: InvertedFile, runner: Runner, exact: Callable[[], ExactDistances]) -> Calibration:
    """Measure a version's recall. Without its source, the codes are taken to lose what they lost before."""
    try:
        return _calibrate_where_cheapest(ivf, runner, exact())
    except SourceChangedError:
        return _calibrate_where_cheapest(ivf, runner, None)


def _calibrate_where_cheapest(ivf: InvertedFile, runner: Runner, exact: ExactDistances | None) -> Calibration:
    """On a cluster, a small index is measured in one task. Its thirty rounds would cost more to send than to scan."""
    size = ivf.store.laid_out_bytes(ivf.quantiser, 0, ivf.store.n_lists)
    is_small = size <= min(_ONE_TASK_BYTES, runner.cache_bytes // 2)
    if runner.shares_memory or not is_small or (exact and not exact.can_travel):
        return _calibrate(ivf, runner, exact)
    return runner.run_one(_calibrate, ivf, IN_THIS_THREAD, exact and exact.within_a_task())


def _calibrate(ivf: InvertedFile, runner: Runner, exact: ExactDistances | None) -> Calibration:
    quantiser, snapshot = ivf.quantiser, ivf.exclusion.snapshot
    own = query_rows(snapshot, runner, lambda rows: _by_shard(ivf, runner, fetch_column, rows, "digests"))
    vectors = exact.take(own) if exact else _by_shard(ivf, runner, decoded_rows, own)
    calibration = Calibration.blank(measure_radii(ivf, runner))
    queries = quantiser.rotate_queries(vectors)[1]
    trials = _trials(ivf.with_calibration(calibration), runner, queries, own)
    if exact:
        _fill_code_recalls(calibration, ivf, trials[:2], vectors, exact)
    elif earlier := load_calibration(snapshot):
        calibration.code_recalls[:], calibration.crowd_recall[:] = earlier.code_recalls, earlier.crowd_recall
    else:
        calibration.code_recalls[:] = usual_code_recall(quantiser)
    if snapshot.manifest.n_rows >= FEWEST_ROWS_TO_CHOOSE and len(trials) > 1:
        fill_thresholds(calibration, trials, is_product=quantiser.is_product)
        if isinstance(quantiser, LeadingQuantiser):
            seats = 0 if runner.shares_memory else runner.slots
            calibration.shortlist_losses[:] = run_rounds(shortlist_losses(ivf, queries, trials[:2], seats), runner)
    return calibration


def _by_shard(
    ivf: InvertedFile, runner: Runner, fetch: Callable[..., np.ndarray], rows: np.ndarray, *arguments: object
) -> np.ndarray:
    """`fetch` in tasks that share out the shards, so that the driver reads none."""
    snapshot, n_slots = ivf.exclusion.snapshot, runner.slots
    places = [where for _, where in by_shard(snapshot, rows)]
    groups = [np.concatenate(places[slot::n_slots]) for slot in range(min(n_slots, len(places)))]
    found = np.concatenate(runner.run(fetch, [(snapshot, rows[where], *arguments) for where in groups]))
    return found[np.argsort(np.concatenate(groups))]


@dataclass(frozen=True)
class _Scanned:
    """What the scans of one trial give. The arrays are those of `TrialQueries`, with the candidates as keys."""

    keys: np.ndarray
    nearest: np.ndarray
    kths: np.ndarray
    first_scores: np.ndarray


def _trials(ivf: InvertedFile, runner: Runner, queries: np.ndarray, own: np.ndarray) -> list[TrialQueries]:
    if runner.shares_memory:
        shares = np.array_split(np.arange(len(own)), min(runner.slots, 8, len(own)))
        scanned = runner.run(run_rounds, [(_scan(ivf, queries[some], own[some], 0),) for some in shares])
    else:
        scanned = [run_rounds(_scan(ivf, queries, own, runner.slots), runner)]
    trials = []
    for parts in zip(*scanned, strict=True):
        keys, nearest, kths, first_scores = (
            np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(_Scanned)
        )
        rows = np.where(keys == NO_HIT, own[:, None], keys & ROW_MASK)
        lists = _by_shard(ivf, runner, fetch_column, rows[:, : KS[-1]].ravel(), "cells").reshape(len(own), -1)
        estimates, scores = estimates_of(keys >> ROW_BITS), _centroid_scores(ivf, queries, lists)
        nearest_scores = estimates_of(nearest >> ROW_BITS)
        trials.append(
            TrialQueries(rows, estimates, lists, scores, nearest & ROW_MASK, nearest_scores, kths, first_scores)
        )
    return trials


def _scan(ivf: InvertedFile, queries: np.ndarray, own: np.ndarray, seats: int) -> Rounds[list[_Scanned]]:
    """Scan the far lists first, and take the candidates of each trial before the lists that it leaves out."""
    n_lists, always = ivf.store.n_lists, int(ivf.quantiser.is_product)
    left_out = [n for n in _LEFT_OUT if 2 * n <= n_lists - always]
    ranked = ivf.ranking.best_keys(queries, min(always + left_out[-1] + _BOUNDING_LISTS, n_lists))
    collector = _collector(ivf, queries, _CANDIDATES + 1)
    numbers, trials = np.arange(len(queries)), []
    near, remaining = _listed(ranked, numbers), _listed(ranked[:, always : always + left_out[-1]], numbers)
    yield from collector.scan(Probes(without(near, remaining)), seats)
    yield from collector.scan(Probes(near, numbers), seats)
    for n in reversed(left_out):
        skipped = _listed(ranked[:, always : always + n], numbers)
        yield from collector.scan(Probes(without(remaining, skipped)), seats)
        remaining = skipped
        first_probes = yield from _first_probes(_collector(ivf, queries, KS[-1] + 1), own, n, skipped, seats)
        trials.append(_Scanned(_without_own(collector.found(), own), ranked[:, always + n], *first_probes))
    return trials[::-1]


def _collector(ivf: InvertedFile, queries: np.ndarray, depth: int) -> RowCollector:
    if isinstance(ivf.quantiser, LeadingQuantiser):
        return ShortlistCollector(ivf, queries, depth, 1, depth, _WIDE_MARGIN)
    return RowCollector(ivf, queries, depth, 1)


def _first_probes(
    collector: RowCollector, own: np.ndarray, n_skipped: int, skipped: np.ndarray, seats: int
) -> Rounds[tuple[np.ndarray, np.ndarray]]:
    """For [query, first probes, k]: the k-th estimate that a search would freeze, and the last score that it probed."""
    ivf, n_lists = collector.ivf, collector.ivf.store.n_lists
    kths = np.full((len(own), len(FIRST_PROBES), len(KS)), np.inf, np.float32)
    first_scores, done, pending, n = kths.copy(), skipped, np.arange(len(own)), 1
    while len(pending) and ivf.exclusion.n_eligible >= FEWEST_ROWS_TO_CHOOSE:
        width = min(ivf.quantiser.is_product + n_skipped + n, n_lists)
        ranked = ivf.ranking.best_keys(collector.queries[pending], width)
        pairs = without(_listed(ranked, pending), done)
        yield from collector.scan(Probes(pairs), seats)
        done = merged(done, pairs)
        found = estimates_of(_without_own(collector.found(), own)[pending][:, np.array(KS) - 1] >> ROW_BITS)
        is_open = (kths[pending] == np.inf) & (np.array(FIRST_PROBES) <= n)[:, None]
        last = estimates_of(ranked[:, -1] >> ROW_BITS)
        kths[pending] = np.where(is_open, found[:, None], kths[pending])
        first_scores[pending] = np.where(is_open, last[:, None, None], first_scores[pending])
        if width == n_lists and n >= FIRST_PROBES[-1]:
            break
        pending, n = np.flatnonzero((kths == np.inf).any(axis=(1, 2))), 2 * n
    return kths, first_scores


def _listed(keys: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """The pairs of query `numbers[i]` and the lists whose keys are in `keys[i]`."""
    if not keys.size:
        return np.empty(0, np.int64)
    unused = np.empty(numbers[-1] + 1, np.int64), np.empty(numbers[-1] + 1, np.float32)
    return pairs_of(np.array(keys, order="C"), numbers, 0, *unused)


def _without_own(keys: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Each line of keys less one: the query's own row, or else the last."""
    is_behind = np.logical_or.accumulate(keys[:, :-1] & ROW_MASK == own[:, None], axis=1)
    return np.where(is_behind, keys[:, 1:], keys[:, :-1])


def _centroid_scores(ivf: InvertedFile, queries: np.ndarray, lists: np.ndarray) -> np.ndarray:
    """Each query's scores of a line of lists, as the ranking of the centroids gives them but for its rounding."""
    scores = ivf.quantiser.centroid_scores(queries, lists)
    return scores - bonuses(ivf.radii)[lists] if ivf.quantiser.is_product and ivf.radii is not None else scores


def _fill_code_recalls(
    calibration: Calibration,
    ivf: InvertedFile,
    trials: Sequence[TrialQueries],
    vectors: np.ndarray,
    exact: ExactDistances,
) -> None:
    """Measure some candidates in the source. A hit that ties with the true k-th counts as found."""
    some = slice(None, None, -(-len(vectors) // _MEASURED_QUERIES))
    rows = np.hstack([trial.rows[some] for trial in trials])
    measured = np.hsplit(exact.distances(rows, rows.ravel(), vectors[some]), len(trials))
    ks, recalls, in_crowds = np.arange(1, KS[-1] + 1), [], []
    for trial, distances in zip(trials, measured, strict=True):
        estimates = trial.estimates[some]
        distances = np.where(estimates < np.inf, distances, np.inf)
        true_kths = np.sort(distances, axis=1)[:, : KS[-1]]
        limits = true_kths + _TIE * np.abs(true_kths)
        misses = np.column_stack([(distances[:, :k] > limits[:, k - 1, None]).sum(axis=1) for k in ks])
        recalls.append(1 - np.maximum(misses.sum(axis=0) - _CHANCE_MISSES, 0) / (len(misses) * ks))
        radii = calibration.radii[trial.nearest_lists[some]]
        for k in KS:
            errors = standard_errors(ivf.quantiser, estimates[:, k - 1], trial.nearest_scores[some], radii)
            more = np.flatnonzero(estimates[:, k] < np.inf)
            is_crowded = are_crowded(estimates[more], errors[more], k, is_product=ivf.quantiser.is_product)
            in_crowds.append(1 - misses[more[is_crowded], k - 1] / k)
    calibration.code_recalls[:] = np.min(recalls, axis=0)
    crowd_recalls = np.concatenate(in_crowds)
    calibration.crowd_recall[:] = crowd_recalls.mean() if len(crowd_recalls) >= _FEWEST_IN_CROWDS else 0
