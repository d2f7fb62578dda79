"""Embeddings of the anchors by eigenvectors of a graph."""

import numpy as np
from scipy import linalg

from distimvh.hashers.imh.anchors import AnchorGraph

_GRAPH_NEIGHBORS = 20
_TRIVIAL = 1e-3


def anchor_affinities(anchors: np.ndarray) -> np.ndarray:
    """Each anchor linked to its 20 nearest, itself included, and symmetrised by the maximum."""
    W = AnchorGraph.link(anchors, anchors, _GRAPH_NEIGHBORS).W.toarray()
    return np.maximum(W, W.T)


def anchor_laplacian(anchors: np.ndarray) -> np.ndarray:
    W = anchor_affinities(anchors)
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
