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
            some = slice(None, None, -(-len(queries) // _QUERIES[k]))
            lists, depth = trial.lists[some].astype(np.int64), k + (trial is trials[0])
            pairs = np.sort(lists << QUERY_BITS | np.arange(len(lists))[:, None], axis=None)
            probes = Probes(pairs[np.diff(pairs, prepend=-1) > 0])
            exact = RowCollector(ivf, queries[some], depth, depth)
            known = trial.estimates[some, depth - 1]  # So many rows are known to lie this near.
            exact.bounds[:] = np.minimum(known + _TIE * np.abs(known), exact.bounds)
            yield from exact.scan(probes, seats)
            kth = np.minimum(exact.progress()[0], known)[:, None]
            for column, margin in enumerate(MARGINS):
                collector = ShortlistCollector(ivf, queries[some], depth, depth, depth, margin)
                yield from collector.scan(probes, seats)
                is_missed = estimates_of(collector.found() >> ROW_BITS) > kth + _TIE * np.abs(kth)
                losses[row, column] = max(losses[row, column], loss := is_missed.sum() / (len(lists) * k))
                if loss <= _NEGLIGIBLE:
                    break
    return losses
