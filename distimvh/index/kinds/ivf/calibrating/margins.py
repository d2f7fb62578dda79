"""Measuring how wide a margin the shortlists of an index with leading axes need."""

from collections.abc import Sequence

import numpy as np

from distimvh.index.kinds.ivf.calibrating.thresholds import TrialQueries
from distimvh.index.kinds.ivf.calibration import MARGINS, SHOWN_KS
from distimvh.index.kinds.ivf.collectors import RowCollector
from distimvh.index.kinds.ivf.inverted_file import InvertedFile
from distimvh.index.kinds.ivf.probes import Probes
from distimvh.index.kinds.ivf.shortlists import ShortlistCollector
from distimvh.index.rounds import Rounds
from distimvh.kernels.hamming.topk import ROW_BITS
from distimvh.kernels.ivf.best import estimates_of
from distimvh.kernels.ivf.scan import QUERY_BITS

_QUERIES = {1: 1000, 10: 400, 100: 100}
_NEGLIGIBLE = 0.0005
_TIE = 1e-4


def shortlist_losses(
    ivf: InvertedFile, queries: np.ndarray, trials: Sequence[TrialQueries], seats: int
) -> Rounds[np.ndarray]:
    """For [SHOWN_KS, MARGINS]: the largest share of a trial's neighbours that the shortlists leave out.

    Each query probes the lists of its hundred neighbours, which hold nearly all its rivals. It may meet its own row,
    so the shortlist is compared with a scan that loses nothing.
    """
    losses = np.zeros((len(SHOWN_KS), len(MARGINS)))
    for trial in trials:
        for row, k in enumerate(SHOWN_KS):
            numbers, depth = np.arange(0, len(queries), -(-len(queries) // _QUERIES[k])), k + (trial is trials[0])
            n_neighbours, known = len(numbers) * k, trial.estimates[numbers, depth - 1]
            exact = RowCollector(ivf, queries[numbers], depth, depth)
            exact.bounds[:] = np.minimum(_with_ties(known), exact.bounds)  # Enough rows are known to lie this near.
            yield from exact.scan(_probes(trial.lists[numbers]), seats)
            limits = _with_ties(np.minimum(exact.progress()[0], known))
            for column, margin in enumerate(MARGINS):
                collector = ShortlistCollector(ivf, queries[numbers], depth, depth, depth, margin)
                yield from collector.scan(_probes(trial.lists[numbers]), seats)
                misses = (estimates_of(collector.found() >> ROW_BITS) > limits[:, None]).sum(axis=1)
                losses[row, column] = max(losses[row, column], loss := misses.sum() / n_neighbours)
                if loss <= _NEGLIGIBLE:
                    break
                numbers, limits = numbers[misses > 0], limits[misses > 0]  # A wider margin only adds to a shortlist.
    return losses


def _with_ties(estimates: np.ndarray) -> np.ndarray:
    return estimates + _TIE * np.abs(estimates)


def _probes(lists: np.ndarray) -> Probes:
    """Each query probes the lists in its line, once each."""
    pairs = np.sort(lists.astype(np.int64) << QUERY_BITS | np.arange(len(lists))[:, None], axis=None)
    return Probes(pairs[np.diff(pairs, prepend=-1) > 0])
