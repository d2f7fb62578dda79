"""The two IMVH estimators: ours, and Algorithm 1 as published."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from distimvh.encoding.encoder import Encoder
from distimvh.errors import InputError
from distimvh.hashers.base import MultiViewHasher, one_of
from distimvh.hashers.imvh import paper, refine
from distimvh.hashers.imvh.energy import Schedule, Similarity
from distimvh.hashers.imvh.regression import choose_features, prepare
from distimvh.hashers.linalg import cca_bits, signs
from distimvh.limits import MAX_PAPER_PAIRS, whole_number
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
    """Iterative Multi-View Hashing: one Hamming space for two or more views, in which any can query any.

    `fit({"image": X, "text": T}, labels)` takes a label, a list of labels or a 0/1 row per item.
    Rows without a label are left out.

    Parameters
    ----------
    features : "auto", "kernel" or "linear"
        "auto" chooses between the other two for each view. The kernel's width and the ridge are always chosen on a
        validation split.
    init : "labels", "cca" or "random"
    alpha, beta : float, or one per view in a list or dict
        The weights of between-view distinctiveness and within-view similarity.
    n_outer : int
        Rounds over the views; 0 keeps the start.
    n_inner : int
        Sweeps of graph cuts per view and round; 0 only rotates.
    """

    _method = "imvh"
    _sample = 200_000
    _needs_labels = True
    _uses_all_labelled_rows = True
    _cca_start = staticmethod(refine.cca_start)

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
        random_state: Any = None,
    ) -> None:
        super().__init__(n_bits, random_state=random_state)
        self.features = features
        self.init = init
        self.alpha = alpha
        self.beta = beta
        self.n_outer = n_outer
        self.n_inner = n_inner

    def _schedule(self, views: list[str]) -> Schedule:
        weights = _per_view("alpha", self.alpha, views), _per_view("beta", self.beta, views)
        return Schedule(*weights, whole_number("n_outer", self.n_outer, 0), whole_number("n_inner", self.n_inner, 0))

    def _start(self, views: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
        if self.init == "cca":
            return self._cca_start(views, self.n_bits, rng)
        return [rng.standard_normal((X.shape[1], self.n_bits), np.float32) for X in views]

    def _train(self, views: dict[str, np.ndarray], labels: Labels, rng: np.random.Generator) -> list[Encoder]:
        one_of("features", self.features, ("auto", "kernel", "linear"))
        one_of("init", self.init, ("labels", "cca", "random"))
        schedule, targets = self._schedule(list(views)), refine.label_targets(labels, rng)
        chosen = [choose_features(X, targets, self.features, rng, self._unit) for X in views.values()]
        features, fits = zip(*chosen, strict=True)
        if self.init == "labels":
            start = refine.label_start([fit.F @ fit.solve(targets) for fit in fits], self.n_bits, rng)
            codes = [start.copy() for _ in fits]
        else:
            codes = [signs(fit.F @ W) for fit, W in zip(fits, self._start([fit.F for fit in fits], rng), strict=True)]
        weights = refine.alternate(list(fits), codes, labels, schedule, rng)
        return [kind.encoder(W, fit.offset) for kind, fit, W in zip(features, fits, weights, strict=True)]


class PaperIMVH(IMVH):
    """`imvh-paper`. It forms an n × n matrix, so `fit` draws 2,000 pairs; `train` takes a larger `sample`.

    Attributes
    ----------
    objective_ : list of float
        Equation 4 at the start and after each inner iteration.
    """

    _method = "imvh-paper"
    _sample = 2000
    _uses_all_labelled_rows = False
    _cca_start = staticmethod(cca_bits)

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
        super().__init__(n_bits, features=features, init=init, random_state=random_state, **settings)

    def _given_sample(self, size: int, n_rows: int) -> None:
        if size > MAX_PAPER_PAIRS:
            raise InputError(f"imvh-paper takes at most {MAX_PAPER_PAIRS:,} pairs, not {size:,}; imvh has no limit")
        self._sample = size

    def _train(self, views: dict[str, np.ndarray], labels: Labels, rng: np.random.Generator) -> list[Encoder]:
        one_of("features", self.features, ("linear",))
        one_of("init", self.init, ("cca", "random"))
        schedule = self._schedule(list(views))
        matrices, features = map(list, zip(*(prepare(X, may_root=False) for X in views.values()), strict=True))
        weights = self._start(matrices, rng)
        codes = [signs(X @ W) for X, W in zip(matrices, weights, strict=True)]
        self.objective_ = paper.alternate(matrices, weights, codes, Similarity.of(labels), schedule)
        return [kind.encoder(W, np.zeros(len(W))) for kind, W in zip(features, weights, strict=True)]
