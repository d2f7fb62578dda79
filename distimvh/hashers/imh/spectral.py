"""Embeddings of the anchors by eigenvectors of a graph."""

import numpy as np
from scipy import linalg

from distimvh.hashers.imh.anchors import AnchorGraph

_GRAPH_NEIGHBORS = 20
_TRIVIAL = 1e-3


def _anchor_affinities(anchors: np.ndarray) -> np.ndarray:
    """Each anchor linked to its 20 nearest, itself included, and symmetrised by the maximum."""
    W = AnchorGraph.link(anchors, anchors, _GRAPH_NEIGHBORS).W.toarray()
    return np.maximum(W, W.T)


def anchor_laplacian(anchors: np.ndarray) -> np.ndarray:
    W = _anchor_affinities(anchors)
    return np.diag(W.sum(axis=1)) - W


def _smallest(matrix: np.ndarray, n_dims: int) -> np.ndarray:
    values, vectors = linalg.eigh(matrix)
    return vectors[:, values > _TRIVIAL][:, :n_dims]


def laplacian_eigenmap(graph: AnchorGraph, n_dims: int, rng: np.random.Generator) -> np.ndarray:
    """IMH-LE: the lowest eigenvectors of M + 2T.

    M is the anchors' Laplacian. T = diag(Wᵀ1) − ZᵀW keeps the training rows near their anchors.
    """
    T = np.diag(graph.W.sum(axis=0)) - (graph.Z.T @ graph.W).toarray()
    return _smallest(anchor_laplacian(graph.anchors) + T + T.T, n_dims)


def base_eigenmap(graph: AnchorGraph, n_dims: int, rng: np.random.Generator) -> np.ndarray:
    """The lowest eigenvectors of M alone, which ignores the training rows."""
    return _smallest(anchor_laplacian(graph.anchors), n_dims)


def diffusion_map(graph: AnchorGraph, n_dims: int, rng: np.random.Generator) -> np.ndarray:
    """The leading eigenvectors of the random walk on the density-normalised graph, scaled by their eigenvalues."""
    W = _anchor_affinities(graph.anchors)
    W /= np.outer(W.sum(axis=1), W.sum(axis=1))
    root = np.sqrt(W.sum(axis=1))
    values, vectors = linalg.eigh(W / np.outer(root, root))
    keep = np.flatnonzero((values < 1 - _TRIVIAL) & (values > 1e-9))[::-1][:n_dims]
    return vectors[:, keep] * values[keep] / root[:, None]
