"""Algorithm 1 as published: SVMs, a rotation towards the other view, and one graph cut per bit."""

import numpy as np

from distimvh.hashers import svm
from distimvh.hashers.imvh.cuts import min_cut
from distimvh.hashers.imvh.energy import Distinctiveness, Schedule, Similarity, consensus, hinge, hinge_slope
from distimvh.hashers.linalg import procrustes
from distimvh.progress import phase


def update_codes(
    B: np.ndarray, V: np.ndarray, S: np.ndarray, omega: Distinctiveness, alpha: float, beta: float
) -> None:
    """Equation 12 for each bit in turn, with Q = β(B̄B̄ᵀ/(K − 1) − S).

    A cut cannot express a pair with Q > 0, so those pairs are left out, and the full energy may rise.
    """
    first, second = np.nonzero(np.triu(S >= 0, 1))  # Dissimilar pairs never have Q < 0.
    target = S[first, second] * max(B.shape[1] - 1, 1)
    products = (B @ B.T)[first, second]
    for bit in range(B.shape[1]):
        z = B[:, bit].copy()
        products -= z[first] * z[second]
        edges = np.flatnonzero(products < target)
        coupling = 2 * beta * (products[edges] - target[edges]) / max(B.shape[1] - 1, 1)
        z = B[:, bit] = min_cut(
            hinge_slope(V[:, bit]) + alpha * omega.slope(bit), first[edges], second[edges], coupling
        )
        omega.set_bit(bit, z)
        products += z[first] * z[second]


def objective(
    views: list[np.ndarray],
    weights: list[np.ndarray],
    codes: list[np.ndarray],
    similarity: Similarity,
    S: np.ndarray,
    schedule: Schedule,
) -> float:
    """Equation 4, with γ = β/2(K − 1) and the SVMs' λ = 1/2C."""
    total = 0.0
    for view, (X, W, B) in enumerate(zip(views, weights, codes, strict=True)):
        omega = Distinctiveness(similarity, B, consensus(codes, view), np.arange(len(B)))
        independence = np.square(B.T @ B, dtype=np.float64).sum() / (2 * max(B.shape[1] - 1, 1))
        total += sum(np.square(B - other).sum(dtype=np.float64) for other in codes[:view])
        total += hinge(B, X @ W) + np.square(W).sum(dtype=np.float64) / (2 * svm.C)
        total += schedule.alpha[view] * omega.total()
        total += schedule.beta[view] * (independence - (B * (S @ B)).sum(dtype=np.float64))
    return float(total)


def alternate(
    views: list[np.ndarray],
    weights: list[np.ndarray],
    codes: list[np.ndarray],
    similarity: Similarity,
    schedule: Schedule,
) -> list[float]:
    """Update `weights` and `codes` in place. Returns the objective at the start and after each inner iteration."""
    S = similarity.between(similarity.groups, similarity.groups)
    history = [objective(views, weights, codes, similarity, S, schedule)]
    with phase("train", schedule.n_outer * len(views) * schedule.n_inner, "iterations") as advance:
        for _ in range(schedule.n_outer):
            for view, (X, B) in enumerate(zip(views, codes, strict=True)):
                target = consensus(codes, view)
                omega = Distinctiveness(similarity, B, target, np.arange(len(B)))
                for _ in range(schedule.n_inner):
                    W = svm.fit_svms(X, B)
                    weights[view] = W @ procrustes(X @ W, target)
                    update_codes(B, X @ weights[view], S, omega, schedule.alpha[view], schedule.beta[view])
                    history.append(objective(views, weights, codes, similarity, S, schedule))
                    advance(1)
    return history
