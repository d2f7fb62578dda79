"""The two IMVH estimators: ours, and Algorithm 1 as published."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from distimvh.encoding.encoder import Encoder
from distimvh.errors import InputError
from distimvh.hashers.base import MultiViewHasher, one_of
from distimvh.hashers.imvh import paper
from distimvh.hashers.imvh.energy import Schedule, Similarity
from distimvh.hashers.imvh.features import MOST_LINEAR, prepare
from distimvh.hashers.imvh.fine import train_fine
from distimvh.hashers.imvh.labelled import MOST_CLASSES, n_classes, train_with_labels
from distimvh.hashers.imvh.paired import train_on_pairs
from distimvh.hashers.imvh.refine import Refinement
from distimvh.hashers.linalg import cca_bits, one_scipy_thread, sample_rows, signs
from distimvh.limits import MAX_FINE_BITS, MAX_LINEAR_DIM, MAX_PAPER_PAIRS, whole_number
from distimvh.sources.tables.labels import Labels


def _per_view(name: str, value: Any, views: list[str]) -> list[float]:
    try:
        if isinstance(value, Mapping) and len(value) == len(views):
            value = [value[view] for view in views]
        values = np.broadcast_to(np.asarray(value, float), len(views))
        if ((values >= 0) & (values < 1e30)).all():
            return values.tolist()
    except (KeyError, TypeError, ValueError):
        pass
    raise InputError(f"{name} must be a number of at least 0, or one for each of {', '.join(views)}; not {value!r}")


class IMVH(MultiViewHasher):
    """Iterative Multi-View Hashing: one Hamming space in which any view can query any, learnt from what you have.

    `fit({"image": X, "text": T})` learns from the pairs alone, and `fit(X, labels)` from one view's labels. Both
    together are best. Labels are a label, a list of labels or a 0/1 row per item, and some items may have none.

    Parameters
    ----------
    features : "auto", "kernel" or "linear"
        "auto" chooses between the other two. That, the kernel's width and the ridge are chosen on held-out rows.
    init : "labels", "cca" or "random"
        "labels" starts every view from one rotation of the space that they share.
    alpha, beta : float, or one per view in a list or dict
        The weights of between-view distinctiveness and within-view similarity.
    n_outer : int
        Rounds over the views; 0 keeps the start, as does having no labels.
    n_inner : int
        Sweeps of graph cuts per view and round; 0 leaves the cuts out.
    fine_bits : int
        The length of a second code, up to 256, by which an index orders rows at equal Hamming distances. It follows
        the pairs, or a lone view's vectors. 0 leaves it out.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> IMVH(n_bits=32, random_state=0).fit(X[:300], y[:300]).encode(X).shape
    (1797, 4)
    """

    _method = "imvh"
    _sample = 200_000
    _takes_labels = True
    _labels_can_be_a_view = True

    def __init__(
        self,
        n_bits: int = 64,
        *,
        features: str = "auto",
        init: str = "labels",
        alpha: Any = 1.0,
        beta: Any = 2.0,
        n_outer: int = 1,
        n_inner: int = 1,
        fine_bits: int = MAX_FINE_BITS,
        random_state: Any = None,
    ) -> None:
        super().__init__(n_bits, random_state=random_state)
        self.features = features
        self.init = init
        self.alpha = alpha
        self.beta = beta
        self.n_outer = n_outer
        self.n_inner = n_inner
        self.fine_bits = fine_bits

    def _fine_bits(self) -> int:
        return whole_number("fine_bits", self.fine_bits, 0, MAX_FINE_BITS)

    def _train_fine(self, views: dict[str, np.ndarray], rng: np.random.Generator) -> list[Encoder]:
        return train_fine(views, self._fine_bits(), self.features, self._unit, rng)

    def _schedule(self, views: list[str]) -> Schedule:
        weights = _per_view("alpha", self.alpha, views), _per_view("beta", self.beta, views)
        return Schedule(*weights, whole_number("n_outer", self.n_outer, 0), whole_number("n_inner", self.n_inner, 0))

    def _sampled_rows(self, n_rows: int, size: int, labels: Labels | None, rng: np.random.Generator) -> np.ndarray:
        """Rows with a label go first, since they may be few among many."""
        if labels is None or labels.counts.all():
            return sample_rows(n_rows, size, rng)
        known, unknown = np.flatnonzero(labels.counts), np.flatnonzero(labels.counts == 0)
        known = known[sample_rows(len(known), size, rng)]
        return np.union1d(known, unknown[sample_rows(len(unknown), size - len(known), rng)])

    def _working_bytes(self, n_rows: int, dim: int) -> int:
        """A prepared copy of the rows, the folds of a sample, the rows' points and targets, and square matrices."""
        return int(3.5 * 4 * n_rows * dim) + 4000 * n_rows + 120 * min(n_rows + dim, MOST_LINEAR) ** 2

    def _given_sample(self, size: int, n_rows: int) -> None:
        self._sample = size

    def _train(self, views: dict[str, np.ndarray], labels: Labels | None, rng: np.random.Generator) -> list[Encoder]:
        one_of("features", self.features, ("auto", "kernel", "linear"))
        one_of("init", self.init, ("labels", "cca", "random"))
        refinement = Refinement(self.n_bits, self.init, self._schedule(list(views)))
        with one_scipy_thread():
            if labels is not None and n_classes(labels) <= MOST_CLASSES:
                return train_with_labels(views, labels, self.features, self._unit, refinement, rng)
            return train_on_pairs(views, labels, self.features, self._unit, refinement, rng)


class PaperIMVH(IMVH):
    """`imvh-paper`. It forms an n × n matrix, so `fit` draws 2,000 pairs; `train` takes a larger `sample`.

    Attributes
    ----------
    objective_ : list of float
        Equation 4 at the start and after each inner iteration.
    """

    _method = "imvh-paper"
    _sample = 2000
    _needs_labels = True
    _labels_can_be_a_view = False

    def __init__(
        self,
        n_bits: int = 64,
        *,
        features: str = "linear",
        init: str = "cca",
        alpha: Any = 1.0,
        beta: Any = 2.0,
        n_outer: int = 3,
        n_inner: int = 3,
        random_state: Any = None,
    ) -> None:
        settings: dict[str, Any] = {"alpha": alpha, "beta": beta, "n_outer": n_outer, "n_inner": n_inner}
        super().__init__(n_bits, features=features, init=init, fine_bits=0, random_state=random_state, **settings)

    def _given_sample(self, size: int, n_rows: int) -> None:
        if size > MAX_PAPER_PAIRS:
            raise InputError(f"imvh-paper takes at most {MAX_PAPER_PAIRS:,} pairs, not {size:,}; imvh has no limit")
        self._sample = size

    def _working_bytes(self, n_rows: int, dim: int) -> int:
        """Copies of the rows, CCA's square matrices, and those of all pairs of rows."""
        return 16 * n_rows * dim + 40 * min(dim, 2 * MAX_LINEAR_DIM) ** 2 + 40 * n_rows**2

    def _sampled_rows(self, n_rows: int, size: int, labels: Labels | None, rng: np.random.Generator) -> np.ndarray:
        return sample_rows(n_rows, size, rng)

    def _start(self, views: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
        if self.init == "cca":
            return cca_bits(views, self.n_bits, rng)
        return [rng.standard_normal((X.shape[1], self.n_bits), np.float32) for X in views]

    def _train(self, views: dict[str, np.ndarray], labels: Any, rng: np.random.Generator) -> list[Encoder]:
        one_of("features", self.features, ("linear",))
        one_of("init", self.init, ("cca", "random"))
        schedule = self._schedule(list(views))
        matrices, features = map(list, zip(*(prepare(X, may_root=False) for X in views.values()), strict=True))
        weights = self._start(matrices, rng)
        codes = [signs(X @ W) for X, W in zip(matrices, weights, strict=True)]
        self.objective_ = paper.alternate(matrices, weights, codes, Similarity.of(labels), schedule)
        return [kind.encoder(W, np.zeros(W.shape[1])) for kind, W in zip(features, weights, strict=True)]
