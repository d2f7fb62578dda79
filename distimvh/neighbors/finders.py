"""The two ways to find candidates: an index in memory, and an exact search where an index would not serve."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import issparse
from scipy.spatial.distance import pdist, squareform
from scipy.stats import trim_mean
from sklearn.neighbors import NearestNeighbors
from sklearn.utils.extmath import row_norms

from distimvh.api import Index
from distimvh.limits import MAX_NEAREST_DIM
from distimvh.locations.memory import MemoryStore
from distimvh.neighbors.distances import divided
from distimvh.ranges import in_steps
from distimvh.sources.memory import OwnedArray

_INDEX_FROM_ROWS = 2000
_SAMPLE_ROWS, _OUTLYING_SHARE = 256, 0.01
_TIGHT, _TIGHT_SHARE = 1e-3, 0.02
_VALUES_AT_ONCE = 1 << 20
_BLUR = 1e-5  # Of a row's length: a hundred times the rounding of float32, or of a distance from float64 products.


class Finder(ABC):
    """Proposes the rows nearest to each query. Dense rows are centred first, so that an offset costs no digits."""

    def __init__(self, rows: Any, metric: str) -> None:
        self.metric, self.centre = metric, None
        if metric == "l2" and not issparse(rows):
            self.centre = np.median(_sample_of(rows), axis=0)

    def _prepared(self, rows: Any) -> Any:
        """Return rows or queries in float64: of unit length for the cosine, and else centred unless sparse."""
        rows = rows.astype(np.float64, copy=False)
        if self.metric == "cosine":
            return divided(rows, row_norms(rows))
        return rows if self.centre is None else rows - self.centre

    def blur(self, queries: Any) -> np.ndarray:
        """Return the distance from each query within which rounding may hide the order of the rows."""
        if self.metric == "cosine":  # Rounding then matters only at distances of about 1e-15.
            return np.zeros(queries.shape[0])
        return _BLUR * row_norms(self._prepared(queries))

    @abstractmethod
    def candidates(self, queries: Any, k: int, recall: float) -> np.ndarray:
        """Return the numbers of k rows for each query, which hold at least the share `recall` of its k nearest."""


class Exhaustive(Finder):
    """scikit-learn's own search: a k-d tree for few columns, and else brute force."""

    def __init__(self, rows: Any, metric: str, n_threads: int | None) -> None:
        super().__init__(rows, metric)
        self.search = NearestNeighbors(metric=metric, n_jobs=n_threads).fit(self._prepared(rows))

    def candidates(self, queries: Any, k: int, recall: float) -> np.ndarray:
        return self.search.kneighbors(self._prepared(queries), k, return_distance=False)


class Indexed(Finder):
    """Searches an index whose files lie in memory. Rows of float32 serve as its source, without a copy."""

    def __init__(self, rows: np.ndarray, metric: str, n_threads: int | None) -> None:
        super().__init__(rows, metric)
        self.n_threads, self.store = n_threads, MemoryStore()
        self.rounds_rows = rows.dtype != np.float32
        self.scale = 1.0
        if self.rounds_rows and metric == "l2":
            self.scale = float(rows.max() - rows.min()) or 1.0
        self.source = self._as_float32(rows)
        self.index = Index.build(OwnedArray(self.source, "X"), self.store.root, metric=metric, n_threads=n_threads)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "index"}

    @cached_property
    def index(self) -> Index:
        """The index of an unpickled finder, which is opened on first use."""
        return Index.open(self.store.root, sources=self.source, n_threads=self.n_threads)

    def _as_float32(self, rows: np.ndarray) -> np.ndarray:
        """Return rows or queries as the index takes them. Rows of float64 are first brought into float32's range."""
        if not self.rounds_rows:
            return rows.astype(np.float32, copy=False)
        rounded = np.empty(rows.shape, np.float32)
        for start, stop in in_steps(0, len(rows), _VALUES_AT_ONCE // rows.shape[1]):
            rounded[start:stop] = self._prepared(rows[start:stop]) / self.scale
        return rounded

    def blur(self, queries: np.ndarray) -> np.ndarray:
        return super().blur(queries) if self.rounds_rows else np.zeros(len(queries))

    def candidates(self, queries: np.ndarray, k: int, recall: float) -> np.ndarray:
        # Without `rerank`, the search itself looks deeper in a crowd of near copies, however large the crowd is.
        return self.index.search(self._as_float32(queries), k, recall=recall).rows


def _sample_of(rows: np.ndarray) -> np.ndarray:
    chosen = np.random.default_rng(0).choice(len(rows), min(len(rows), _SAMPLE_ROWS), replace=False)
    return rows[chosen].astype(np.float64)


def _has_tight_clusters(rows: np.ndarray, metric: str) -> bool:
    """Whether many rows lie in large clusters that span less than a thousandth of the spread of all rows.

    An index rounds its centroids to 8 bits, so it cannot divide such a cluster into lists. Exact copies do no harm.
    """
    sample = _sample_of(rows)
    if metric == "cosine":
        sample = divided(sample, row_norms(sample))
    spread = trim_mean(row_norms(sample - np.median(sample, axis=0)), _OUTLYING_SHARE)
    distances = squareform(pdist(sample))
    n_close = ((distances > 0) & (distances < _TIGHT * spread)).sum(axis=1)
    return bool((n_close >= 3).mean() > _TIGHT_SHARE)


def make_finder(rows: Any, metric: str, n_threads: int | None) -> Finder:
    """Return the finder that suits these rows."""
    fits_index = not issparse(rows) and rows.shape[0] >= _INDEX_FROM_ROWS and rows.shape[1] <= MAX_NEAREST_DIM
    if fits_index and not _has_tight_clusters(rows, metric):
        return Indexed(rows, metric, n_threads)
    return Exhaustive(rows, metric, n_threads)
