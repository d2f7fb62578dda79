"""The method for true neighbours."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from distimvh.encoding.model import ONLY_VIEW, ONLY_WITHIN_CELLS, Model
from distimvh.encoding.quantiser import Quantiser
from distimvh.errors import InputError
from distimvh.hashers.base import SingleViewHasher
from distimvh.hashers.linalg import one_blas_thread
from distimvh.hashers.nearest.axes import could_lead
from distimvh.hashers.nearest.geometry import LOCATING_ROWS, Geometry, Rotated, choose_geometry
from distimvh.hashers.nearest.kmeans import kmeans
from distimvh.hashers.nearest.lists import describe_lists, make_quantiser
from distimvh.hashers.nearest.sizing import Corpus, default_lists
from distimvh.hashers.nearest.tasks import TrainingByRegion
from distimvh.limits import MAX_ANCHORS, MAX_NEAREST_DIM, MAX_READ_MAGNITUDE, whole_number
from distimvh.runners import Runner, ThreadRunner
from distimvh.sources.base import Source
from distimvh.sources.memory import ArraySource
from distimvh.sources.tables.labels import Labels

_ROWS_PER_ANCHOR, _LEAST_ROWS_PER_ANCHOR = 64, 12
_SAMPLE_BYTES = 192 << 20  # Past this, the sample grows only to give each centroid its least.
_BY_REGION_FROM = 4096  # Centroids.
_LEAST_ROWS_BY_REGION = 32  # For each centroid. No process holds that sample, so it can be larger.


class Nearest(SingleViewHasher):
    """`nearest`: a row's list is its nearest centroid, and its code is its residual from that, to a few bits per value.

    The codes mean something only with their lists, so they are searched through an `Index`.

    Parameters
    ----------
    n_bits : int, optional
        For the whole row. The default is also the most: 8 per dimension.
    n_anchors : int, optional
        The number of inverted lists. For n rows the default is 2·√n, or n^¾ / 16 if that is more.
    """

    _method = "nearest"
    _metrics_of_its_own = ("cosine", "ip")
    _may_train_on_a_worker = True
    _corpus_rows = 0
    _n_axes: int | None = None  # In place of the number that the data suggests.

    def __init__(self, n_bits: Any = None, *, n_anchors: int | None = None, random_state: Any = None) -> None:
        super().__init__(n_bits, random_state=random_state)
        self.n_anchors = n_anchors

    def _default_bits(self, dim: int) -> int:
        return 8 * dim if self.n_bits is None else self.n_bits

    def _costs(self, source: Source, encoder: Any) -> tuple[int, dict[str, float]]:
        corpus = Corpus.usual(len(source), source.dim, source.row_bytes)
        may_lead = (
            self.n_bits is None and self._metric != "ip" and could_lead(source.dim, len(source), len(source), None)
        )
        if encoder or not may_lead:
            n_bits = encoder.n_bits if encoder else self._default_bits(source.dim)
            corpus = replace(corpus, code_bytes=-(-n_bits // 8), n_axes=getattr(encoder, "n_axes", 0))
        return len(source) * corpus.entry_bytes, corpus.facts()

    def _check_bits(self, dim: int) -> None:
        if dim > MAX_NEAREST_DIM:
            raise InputError(f"nearest takes up to {MAX_NEAREST_DIM:,} columns, not {dim:,}; reduce them, or use itq")
        whole_number(
            f"the number of bits, which is at most 8 for each of {dim:,} columns,", self._default_bits(dim), 1, 8 * dim
        )

    def _anchors_for(self, n_rows: int) -> int:
        if self.n_anchors is None:
            return default_lists(n_rows)
        return whole_number("n_anchors", self.n_anchors, 1, MAX_ANCHORS - 1)

    def _sample_size(self, n_rows: int, dim: int) -> int:
        m = self._anchors_for(n_rows)
        least = _LEAST_ROWS_BY_REGION if m >= _BY_REGION_FROM else _LEAST_ROWS_PER_ANCHOR
        return max(LOCATING_ROWS, least * m, min(_ROWS_PER_ANCHOR * m, _SAMPLE_BYTES // (4 * dim)))

    def _count_lists(self, n_corpus: int, n_sample: int) -> int:
        """The number of centroids to train for a corpus, on a sample of it."""
        return max(1, min(self._anchors_for(n_corpus), n_sample if self.n_anchors else n_sample // 4))

    def _training_in_tasks(self, source: Source, size: int, seed: int, runner: Runner) -> TrainingByRegion | None:
        """The runner plays no part in the choice, so that threads and a cluster train alike."""
        is_large = self._count_lists(len(source), size) >= _BY_REGION_FROM
        return TrainingByRegion(self, source, size, seed, runner) if is_large else None

    def _working_bytes(self, n_rows: int, dim: int) -> int:
        copies = 5 if self._metric == "ip" else 2.5
        return int(copies * 4 * n_rows * dim)

    def _given_sample(self, size: int, n_rows: int) -> None:
        self._corpus_rows = n_rows

    def _largest_value(self) -> float:
        return MAX_READ_MAGNITUDE

    def score(self, X: Any, y: Any = None) -> float:
        raise InputError(f"mAP needs one Hamming space, but {ONLY_WITHIN_CELLS}; use evaluate or tune")

    def _rows(self, source: Source, rows: np.ndarray | None = None) -> np.ndarray:
        """As they are, since the frame scales them. One row is enough."""
        if rows is None and isinstance(source, ArraySource) and source.is_mapped:
            source.checksum(0, len(source))  # Which checks the values, without a copy.
            return source.array
        return source.take(np.arange(len(source)) if rows is None else rows)

    def _finish(self, encoders: dict[str, Any], views: dict[str, np.ndarray], labels: Labels | None) -> Self:
        """Neither outliers nor tiny values can spoil this training, so there is nothing to warn of."""
        self.model_ = self._model_of(encoders[ONLY_VIEW])
        return self

    def _model_of(self, quantiser: Quantiser) -> Model:
        encoders: dict[str, Any] = {ONLY_VIEW: quantiser}
        return Model(encoders, self._method, self._plain_params())

    def _geometry(self, X: np.ndarray, n_corpus: int, rng: np.random.Generator) -> tuple[Geometry, Rotated]:
        return choose_geometry(X, self._metric, self.n_bits, n_corpus, self._n_axes, rng)

    def _train(self, X: np.ndarray, labels: Labels | None, rng: np.random.Generator) -> Any:
        n_corpus, runner = self._corpus_rows or len(X), ThreadRunner(self._n_threads)
        with one_blas_thread():
            geometry, sample = self._geometry(X, n_corpus, rng)
            points = geometry.points(sample)
            n_lists = self._count_lists(n_corpus, len(points))
            clustering = kmeans(points, n_lists, rng, runner, is_final=geometry.axes is None)
            lists = describe_lists(geometry, sample.rows, points, clustering, runner)
        return make_quantiser(geometry, lists, clustering.parents)
