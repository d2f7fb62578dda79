"""The manifold learners that can place the anchors. Each gives as many dimensions as asked, or as it has."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.manifold import Isomap, LocallyLinearEmbedding

from distimvh.errors import InputError
from distimvh.hashers.base import as_input_error, one_of
from distimvh.hashers.imh import neighbor_embedding, spectral
from distimvh.hashers.imh.anchors import AnchorGraph
from distimvh.hashers.linalg import centred, principal_axes, seed_from

Embedding = Callable[[AnchorGraph, int, np.random.Generator], np.ndarray]


def _by_estimator(embedder: Any, graph: AnchorGraph, n_dims: int, rng: np.random.Generator) -> np.ndarray:
    embedder = clone(embedder, safe=False)
    params = embedder.get_params(deep=False) if hasattr(embedder, "get_params") else {}
    if "n_components" in params:
        embedder.set_params(n_components=n_dims)
    if params.get("random_state", 0) is None:
        embedder.set_params(random_state=seed_from(rng))
    with as_input_error(
        f"{type(embedder).__name__} cannot embed {len(graph.anchors)} anchors in {n_dims} dimensions: "
    ):
        Y = np.asarray(embedder.fit_transform(graph.anchors.astype(np.float64)), np.float64)
    if Y.ndim != 2 or len(Y) != len(graph.anchors) or not np.isfinite(Y).all():
        raise InputError(f"{type(embedder).__name__} must give one row of finite values per anchor, not {Y.shape}")
    return Y[:, :n_dims]


def _lle(graph: AnchorGraph, n_dims: int, rng: np.random.Generator) -> np.ndarray:
    m, dim = graph.anchors.shape
    embedder = LocallyLinearEmbedding(n_neighbors=min(12, m - 1), eigen_solver="dense")
    return _by_estimator(embedder, graph, min(n_dims, dim, m - 1), rng)


def _isomap(graph: AnchorGraph, n_dims: int, rng: np.random.Generator) -> np.ndarray:
    m = len(graph.anchors)
    with warnings.catch_warnings(action="ignore"):  # It warns as it joins a graph that has several components.
        Y = _by_estimator(
            Isomap(n_neighbors=min(12, m - 1), eigen_solver="dense"), graph, min(n_dims, max(1, m // 3)), rng
        )
    return Y[:, Y.any(axis=0)]


def _pca(graph: AnchorGraph, n_dims: int, rng: np.random.Generator) -> np.ndarray:
    points = centred(graph.anchors)[0]
    return points @ principal_axes(points, min(n_dims, len(points) - 1), rng)


EMBEDDINGS: dict[str, Embedding] = {
    "cooccurrence": neighbor_embedding.cooccurrence_tsne,
    "le": spectral.laplacian_eigenmap,
    "tsne": neighbor_embedding.tsne,
    "sne": neighbor_embedding.sne,
    "elastic": neighbor_embedding.elastic,
    "le-base": spectral.base_eigenmap,
    "lle": _lle,
    "isomap": _isomap,
    "diffusion": spectral.diffusion_map,
    "pca": _pca,
}


def find_embedding(embedding: Any) -> Embedding:
    if hasattr(embedding, "fit_transform"):
        return partial(_by_estimator, embedding)
    one_of("embedding", embedding, EMBEDDINGS)
    return EMBEDDINGS[embedding]
