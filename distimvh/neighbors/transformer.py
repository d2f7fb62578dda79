"""`NeighborsTransformer`, the stand-in for scikit-learn's `KNeighborsTransformer`."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_matrix, issparse
from sklearn.neighbors import KNeighborsTransformer
from sklearn.utils.validation import check_is_fitted, validate_data

from distimvh.errors import InputError
from distimvh.limits import DEFAULT_RECALL, check_result_size, recall_target, whole_number
from distimvh.neighbors.distances import distances_to
from distimvh.neighbors.finders import make_finder
from distimvh.ranges import in_steps
from distimvh.resources import allowed_cores

# scikit-learn's names, and the index's.
_METRICS = {"cosine": "cosine", "euclidean": "l2", "l2": "l2", "minkowski": "l2", "sqeuclidean": "l2"}
_MODES = ("distance", "connectivity")
_MOST_DENSIFIED_COLUMNS = 1024
_VALUES_AT_ONCE, _HITS_AT_ONCE = 1 << 24, 1 << 21
_SPARE_CANDIDATES = 2  # An index counts a fitted row's own, certain hit towards its recall. These make up for that.
_DEEPENING, _MOST_CANDIDATES = 8, 4096


class NeighborsTransformer(KNeighborsTransformer):
    """Transform rows into a sparse graph of their nearest neighbours, as scikit-learn's `KNeighborsTransformer` does.

    The neighbours come from an index in memory, and so are approximate. Their distances are exact. scikit-learn's exact
    search takes the index's place for fewer than 2,000 rows, for over 16,384 columns (1,024 if sparse), and for large
    clusters that span less than a thousandth of the distances between them.

    A fitted transformer holds its own copy of the rows, and can be pickled.

    Parameters
    ----------
    n_neighbors : int
        The neighbours of each row. A fitted row is its own neighbour, so the mode "distance" stores one more.
    metric : "cosine", "euclidean" (also "l2" or "minkowski") or "sqeuclidean"
    mode : "distance" or "connectivity"
        Whether the graph holds distances or ones.
    recall : float
        The share of the true neighbours to find, as a mean over queries.
    n_jobs : int, default all allowed cores
        The threads of the index, as set when `fit` is called.

    Attributes
    ----------
    n_samples_fit_, n_features_in_, feature_names_in_, effective_metric_, effective_metric_params_
        As in `KNeighborsTransformer`.

    Examples
    --------
    >>> graph = NeighborsTransformer(n_neighbors=1, metric="euclidean").fit_transform([[0], [3], [1]])
    >>> graph.toarray()
    array([[0., 0., 1.],
           [0., 0., 2.],
           [1., 0., 0.]])
    """

    def __init__(
        self,
        n_neighbors: int = 15,
        *,
        metric: str = "cosine",
        mode: str = "distance",
        recall: float = DEFAULT_RECALL,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.mode = mode
        self.recall = recall
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows of X, an array, a data frame or a sparse matrix of shape (n_samples, n_features)."""
        self._check_parameters()
        X = validate_data(self, X, accept_sparse="csr")
        rows = _as_floats(X, as_sparse=issparse(X) and X.shape[1] > _MOST_DENSIFIED_COLUMNS, copy=True)
        self._finder, self._rows = make_finder(rows, _METRICS[self.metric], _thread_count(self.n_jobs)), rows
        self.effective_metric_ = "euclidean" if self.metric == "minkowski" else self.metric
        self.effective_metric_params_: dict[str, Any] = {}
        self.n_samples_fit_ = self._n_features_out = rows.shape[0]
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit to X, and return its graph as a CSR matrix. Each row comes first in its own line, even among copies."""
        graph = self.fit(X).transform(X)
        shape = self.n_samples_fit_, -1
        distances = graph.data.reshape(shape) if self.mode == "distance" else None
        _put_own_rows_first(graph.indices.reshape(shape), distances)
        return graph

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Return the distances and the numbers of each query's nearest rows, both of shape (n_queries, n_neighbors).

        Without X the queries are the fitted rows, and none is its own neighbour. Without `return_distance` only the
        numbers are returned.
        """
        check_is_fitted(self)
        k = whole_number("n_neighbors", self.n_neighbors if n_neighbors is None else n_neighbors)
        queries = self._rows if X is None else validate_data(self, X, accept_sparse="csr", reset=False)
        if k + (X is None) > self.n_samples_fit_:
            raise InputError(
                f"Expected n_neighbors {'<' if X is None else '<='} n_samples_fit, but n_neighbors = {k}, "
                f"n_samples_fit = {self.n_samples_fit_}, n_samples = {queries.shape[0]}; ask for fewer neighbours"
            )
        distances, rows = self._search(queries, k + (X is None))
        if X is None:
            _put_own_rows_first(rows, distances)
            distances, rows = distances[:, 1:].copy(), rows[:, 1:].copy()
        if self.effective_metric_ == "sqeuclidean":
            distances **= 2
        return (distances, rows) if return_distance else rows

    def _check_parameters(self) -> None:
        whole_number("n_neighbors", self.n_neighbors)
        recall_target(self.recall)
        if not isinstance(self.metric, str) or self.metric not in _METRICS:
            raise InputError(f"the metric {self.metric!r} is not supported; use one of {', '.join(_METRICS)}")
        if self.mode not in _MODES:
            raise InputError(f"unknown mode {self.mode!r}; use one of {', '.join(_MODES)}")

    def _search(self, queries: Any, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the distances and the numbers of each query's k nearest rows, ordered by (distance, row)."""
        n_queries, is_sparse = queries.shape[0], issparse(self._rows)
        check_result_size(n_queries, k)
        distances, rows = np.empty((n_queries, k)), np.empty((n_queries, k), np.int64)
        depth = min(k + _SPARE_CANDIDATES, self.n_samples_fit_)
        step = n_queries if is_sparse else max(1, _VALUES_AT_ONCE // queries.shape[1])
        for start, stop in in_steps(0, n_queries, step):
            batch = _as_floats(queries[start:stop], as_sparse=is_sparse, copy=False)
            distances[start:stop], rows[start:stop] = self._best_of(batch, k, depth)
        return distances, rows

    def _best_of(self, queries: Any, k: int, depth: int) -> tuple[np.ndarray, np.ndarray]:
        """Measure `depth` candidates of each query and keep k. Where rounding blurs all of them, ask for more."""
        results = []
        deeper = min(_DEEPENING * depth, _MOST_CANDIDATES, self.n_samples_fit_)
        for start, stop in in_steps(0, queries.shape[0], max(1, _HITS_AT_ONCE // depth)):
            some = queries[start:stop]
            candidates = self._finder.candidates(some, depth, self.recall)
            measured = distances_to(self._rows, candidates, some, self._finder.metric)
            best = np.lexsort((candidates, measured), axis=1)[:, :k]
            distances, rows = np.take_along_axis(measured, best, 1), np.take_along_axis(candidates, best, 1)
            is_blurred = (distances[:, -1] > 0) & (measured.max(axis=1) < self._finder.blur(some))
            if deeper > depth and is_blurred.any():
                distances[is_blurred], rows[is_blurred] = self._best_of(some[is_blurred], k, deeper)
            results.append((distances, rows))
        return np.vstack([each for each, _ in results]), np.vstack([each for _, each in results])


def _thread_count(n_jobs: Any) -> int | None:
    """Return the threads that `n_jobs` asks for. As in scikit-learn, −1 is all cores, and −2 all but one."""
    if isinstance(n_jobs, Integral) and int(n_jobs) < 0:
        return max(1, allowed_cores() + 1 + int(n_jobs))
    return None if n_jobs is None else whole_number("n_jobs, unless negative,", n_jobs)


def _as_floats(X: Any, *, as_sparse: bool, copy: bool) -> Any:
    """Return X as a CSR matrix or a C-ordered array: of float32 if that holds every value of its type, else float64."""
    dtype = np.float32 if np.can_cast(X.dtype, np.float32) else np.float64
    if as_sparse:
        matrix = csr_matrix(X, dtype=dtype, copy=True)
        matrix.sum_duplicates()
        return matrix
    return X.astype(dtype).toarray() if issparse(X) else np.array(X, dtype, order="C", copy=copy or None)


def _put_own_rows_first(rows: np.ndarray, distances: np.ndarray | None) -> None:
    """Move row i to the front of line i, at distance 0. A line that lacks its own row loses its last instead."""
    own = np.arange(len(rows))
    is_own = rows == own[:, None]
    is_own[~is_own.any(axis=1), -1] = True
    shape = len(rows), rows.shape[1] - 1
    rows[:, 1:], rows[:, 0] = rows[~is_own].reshape(shape), own
    if distances is not None:
        distances[:, 1:], distances[:, 0] = distances[~is_own].reshape(shape), 0
