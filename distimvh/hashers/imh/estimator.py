"""Algorithm 1 of the IMH poster: choose anchors, embed them, and extend the embedding to every row."""

from typing import Any

import numpy as np

from distimvh.encoding.encoder import Encoder
from distimvh.errors import InputError
from distimvh.hashers.base import SingleViewHasher, flag, one_of, too_many_bits
from distimvh.hashers.fine import follow_vectors
from distimvh.hashers.imh.anchors import ANCHORS, AnchorGraph
from distimvh.hashers.imh.embeddings import find_embedding
from distimvh.hashers.imh.supervision import class_anchors, discriminate
from distimvh.hashers.linalg import centred, itq_rotation, principal_axes, root_mean_square, sample_rows, unit_rows
from distimvh.limits import MAX_EMBEDDED_ANCHORS, MAX_FINE_BITS, whole_number
from distimvh.sources.tables.labels import Labels

_OURS = "cooccurrence"
_REDUCED_DIM = 50
_ROTATION_ROWS = 20_000


class IMH(SingleViewHasher):
    """Inductive Manifold Hashing: a row's code is the sign of its nearest anchors' mean embedding.

    It finds items of the same kind, and is poor at exact nearest neighbours; use `ITQ` for those.
    Rows are scaled to unit length, so only their direction counts.

    Parameters
    ----------
    n_anchors : int, optional
        1,000 with the default embedding and 400 with the others, or as many as there are distinct rows.
    n_neighbors : int, optional
        The anchors that each row is placed between: 4 with the default embedding, and 5 with the others.
    anchors : "kmeans" or "random"
    embedding : str or estimator
        "cooccurrence" is ours, and also reduces rows by PCA. "le", "tsne", "sne", "elastic", "le-base", "lle",
        "isomap", "diffusion" and "pca" run with the published settings, as does anything with `fit_transform`.
        An estimator's `n_components` is set to `n_bits`.
    rotate : bool, optional
        Learn ITQ's rotation of the embedding, which also lifts one that has fewer dimensions than bits.
        By default only "cooccurrence" is rotated.
    supervised : bool
        Draw anchors class by class from `y`, and separate the classes by LDA before rotating.
    fine_bits : int, optional
        The length of a second code, up to 256, by which an index orders rows at equal Hamming distances. It follows
        the rows' directions. The default is 256 with the default embedding, and 0, for none, with the others.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> IMH(n_bits=32, n_anchors=100, random_state=0).fit(X).score(X, y) > 0.75
    True
    """

    _copies = 3.5

    def __init__(
        self,
        n_bits: int = 64,
        *,
        n_anchors: int | None = None,
        n_neighbors: int | None = None,
        anchors: str = "kmeans",
        embedding: Any = _OURS,
        rotate: bool | None = None,
        supervised: bool = False,
        fine_bits: int | None = None,
        random_state: Any = None,
    ) -> None:
        super().__init__(n_bits, random_state=random_state)
        self.n_anchors = n_anchors
        self.n_neighbors = n_neighbors
        self.anchors = anchors
        self.embedding = embedding
        self.rotate = rotate
        self.supervised = supervised
        self.fine_bits = fine_bits

    @property
    def _needs_labels(self) -> bool:
        return bool(self.supervised)

    @property
    def _method(self) -> str:
        return f"imh-{self.embedding}" if self.embedding in ("le", "tsne") else "imh"

    def _fine_bits(self) -> int:
        if self.fine_bits is None:
            return MAX_FINE_BITS if self.embedding == _OURS else 0
        return whole_number("fine_bits", self.fine_bits, 0, MAX_FINE_BITS)

    def _train_fine(self, views: dict[str, np.ndarray], rng: np.random.Generator) -> list[Encoder]:
        return [follow_vectors(X, self._fine_bits(), True, rng) for X in views.values()]

    def _train(self, X: np.ndarray, labels: Labels | None, rng: np.random.Generator) -> Encoder:
        one_of("anchors", self.anchors, ANCHORS)
        embed, ours = find_embedding(self.embedding), self.embedding == _OURS
        m, k = (1000, 4) if ours else (400, 5)
        m = m if self.n_anchors is None else whole_number("n_anchors", self.n_anchors, 2, MAX_EMBEDDED_ANCHORS)
        k = k if self.n_neighbors is None else whole_number("n_neighbors", self.n_neighbors)
        rotate = flag("rotate", ours if self.rotate is None else self.rotate) | flag("supervised", self.supervised)

        X, mean = centred(unit_rows(X))
        projection = principal_axes(X, _REDUCED_DIM, rng) if ours and X.shape[1] > _REDUCED_DIM else None
        X = X if projection is None else X @ projection
        choose = ANCHORS[self.anchors]
        anchors, classes = (choose(X, m, rng), None) if labels is None else class_anchors(choose, X, labels, m, rng)
        if len(anchors) < 2:
            raise InputError(
                f"every training row points the same way (n_features = {mean.size}), and IMH sees only direction; "
                "check the vectors, or use itq"
            )
        graph = AnchorGraph.link(X, anchors, k, by_gap=ours)

        Y = embed(graph, self.n_bits, rng)
        if not rotate or not Y.size:
            reason = f"its embedding of {len(anchors):,} anchors has no more dimensions; raise n_anchors or set rotate"
            too_many_bits(self._method, self.n_bits, Y.shape[1], reason)
        Y = Y - Y.mean(axis=0)
        Y = Y if classes is None else discriminate(Y, classes)
        if rotate:
            embedded = graph.Z[sample_rows(len(X), _ROTATION_ROWS, rng)] @ Y
            Y = (Y - embedded.mean(axis=0)) @ itq_rotation(centred(embedded)[0], self.n_bits, rng)
        return graph.encoder(mean, Y / root_mean_square(Y), projection)
