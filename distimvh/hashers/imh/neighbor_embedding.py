"""t-SNE and its relatives, exact, into as many dimensions as there are bits.

scikit-learn's t-SNE changes its degrees of freedom with the dimension; IMH keeps one.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from distimvh.hashers.imh.anchors import AnchorGraph
from distimvh.hashers.linalg import centred, principal_axes, squared_distances

_PERPLEXITY = 10
_REPULSION = 100.0  # The elastic embedding's λ.

# Maps squared distances to the loss and its derivative with respect to them.
Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]


def conditional_affinities(graph: AnchorGraph, n_dims: int, rng: np.random.Generator) -> np.ndarray:
    """Gaussian p(j|i) between anchors, after PCA, with each row's width bisected to the perplexity."""
    points = centred(graph.anchors)[0]
    points = (points @ principal_axes(points, max(20, n_dims), rng)).astype(np.float64)
    squared = squared_distances(points, points)
    squared /= squared.mean() or 1
    np.fill_diagonal(squared, 1e30)
    squared -= squared.min(axis=1, keepdims=True)
    low, high = np.full((len(points), 1), -20.0), np.full((len(points), 1), 30.0)
    for _ in range(30):
        middle = (low + high) / 2
        P = np.exp(-np.minimum(squared * np.exp(middle), 500))
        P /= P.sum(axis=1, keepdims=True)
        too_flat = -(P * np.log(P)).sum(axis=1, keepdims=True) > np.log(_PERPLEXITY)
        low, high = np.where(too_flat, middle, low), np.where(too_flat, high, middle)
    return P


def _joint(P: np.ndarray) -> np.ndarray:
    P = P + P.T
    np.fill_diagonal(P, 0)
    return np.maximum(P / (P.sum() or 1), 1e-12)


def _pull(weights: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Σⱼ wᵢⱼ(yᵢ − yⱼ)."""
    return weights.sum(axis=1)[:, None] * Y - weights @ Y


def tsne_gradient(P: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Of KL(P‖Q), where qᵢⱼ ∝ 1/(1 + |yᵢ − yⱼ|²)."""
    kernel = squared_distances(Y, Y)
    kernel += 1
    np.reciprocal(kernel, out=kernel)
    np.fill_diagonal(kernel, 0)
    forces = kernel * (-1 / kernel.sum())
    forces += P
    forces *= kernel
    return 4 * _pull(forces, Y)


def _descend(P: np.ndarray, n_dims: int, rng: np.random.Generator) -> np.ndarray:
    """Van der Maaten's schedule: early exaggeration, momentum and a gain per coordinate."""
    P = P.astype(np.float32)
    Y = 1e-4 * rng.standard_normal((len(P), n_dims), np.float32)
    velocity, gains = np.zeros_like(Y), np.ones_like(Y)
    for step in range(1000):
        gradient = tsne_gradient(4 * P if step < 100 else P, Y)
        gains = np.maximum(np.where((gradient > 0) != (velocity > 0), gains + 0.2, gains * 0.8), 0.01)
        velocity = (0.5 if step < 250 else 0.8) * velocity - 500 * gains * gradient
        Y += velocity
        Y -= Y.mean(axis=0)
    return Y


def tsne(graph: AnchorGraph, n_dims: int, rng: np.random.Generator) -> np.ndarray:
    return _descend(_joint(conditional_affinities(graph, n_dims, rng)), n_dims, rng)


def cooccurrence_tsne(graph: AnchorGraph, n_dims: int, rng: np.random.Generator) -> np.ndarray:
    """t-SNE of ZᵀZ. Anchors attract when rows lie between them, which follows the manifold where distance does not."""
    shared = (graph.Z.T @ graph.Z).toarray()
    np.fill_diagonal(shared, 0)
    if not shared.any():  # One neighbour per row links nothing.
        return tsne(graph, n_dims, rng)
    return _descend(_joint(shared / np.maximum(shared.sum(axis=1, keepdims=True), 1e-300)), n_dims, rng)


def _minimise(loss: Loss, n_points: int, n_dims: int, rng: np.random.Generator) -> np.ndarray:
    def evaluate(flat: np.ndarray) -> tuple[float, np.ndarray]:
        Y = flat.reshape(n_points, n_dims)
        value, slopes = loss(squared_distances(Y, Y))
        return value, 2 * _pull(slopes + slopes.T, Y).ravel()

    start = 1e-2 * rng.standard_normal(n_points * n_dims)
    return minimize(evaluate, start, jac=True, method="L-BFGS-B", options={"maxiter": 200}).x.reshape(n_points, n_dims)


def sne(graph: AnchorGraph, n_dims: int, rng: np.random.Generator) -> np.ndarray:
    """Minimise Σᵢ KL(Pᵢ‖Qᵢ), where q(j|i) ∝ exp(−|yᵢ − yⱼ|²)."""
    P = conditional_affinities(graph, n_dims, rng)

    def loss(squared: np.ndarray) -> tuple[float, np.ndarray]:
        np.fill_diagonal(squared, 1e30)
        squared -= squared.min(axis=1, keepdims=True)
        Q = np.exp(-np.minimum(squared, 500))
        totals = Q.sum(axis=1, keepdims=True)
        return (P * squared).sum() + np.log(totals).sum(), P - Q / totals

    return _minimise(loss, len(P), n_dims, rng)


def elastic(graph: AnchorGraph, n_dims: int, rng: np.random.Generator) -> np.ndarray:
    """Minimise Σ pᵢⱼ|yᵢ − yⱼ|² + λ·mean exp(−|yᵢ − yⱼ|²)."""
    P = len(graph.anchors) * _joint(conditional_affinities(graph, n_dims, rng))

    def loss(squared: np.ndarray) -> tuple[float, np.ndarray]:
        repulsion = _REPULSION / len(P) * np.exp(-np.minimum(squared, 500))
        return (P * squared).sum() + repulsion.sum(), P - repulsion

    return _minimise(loss, len(P), n_dims, rng)
