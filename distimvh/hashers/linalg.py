"""The linear algebra that several methods train with. Rows are samples."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
from scipy import linalg
from sklearn.utils.extmath import randomized_svd, row_norms
from threadpoolctl import ThreadpoolController, threadpool_limits

from distimvh.errors import InputError
from distimvh.limits import MAX_LINEAR_DIM

_BLOCK_CELLS = 1 << 22
_EXACT_PCA_DIM = 2048


def row_blocks(n_rows: int, width: int) -> Iterator[slice]:
    """Slices of a few million values each. scikit-learn's `gen_batches` has checks that slow small fits."""
    step = max(1, _BLOCK_CELLS // max(width, 1))
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


def one_scipy_thread() -> AbstractContextManager[object]:
    """Hold SciPy's own BLAS to one thread. Its idle threads spin, and slow NumPy's when the two are called by turns."""
    pools = ThreadpoolController()
    files = [pool["filepath"] for pool in pools.info() if Path(pool["filepath"]).parent.name.startswith("scipy")]
    return pools.select(filepath=files).limit(limits=1)


def one_blas_thread() -> AbstractContextManager[object]:
    """Hold BLAS to one thread, as Dask's workers have. Its rounding moves with its threads, and so would a model."""
    return threadpool_limits(1, "blas")


def seed_from(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))


def sample_rows(n_rows: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """A uniform sample without replacement, ascending."""
    return np.arange(n_rows) if size >= n_rows else np.sort(rng.choice(n_rows, size, replace=False, shuffle=False))


def signs(values: np.ndarray) -> np.ndarray:
    """±1, with 0 → −1 as in the encoder."""
    result = (values > 0).astype(np.float32)
    result *= 2
    result -= 1
    return result


def centred(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = X.mean(axis=0, dtype=np.float64).astype(np.float32)
    return X - mean, mean


def squared_norms(X: np.ndarray) -> np.ndarray:
    return row_norms(X, squared=True)


def unit_rows(X: np.ndarray) -> np.ndarray:
    norms = np.sqrt(np.einsum("ij,ij->i", X, X, dtype=np.float64))
    return X / np.where(norms > 1e-37, norms, 1).astype(X.dtype)[:, None]


def root_mean_square(X: np.ndarray) -> float:
    """Of the rows' lengths; 1 if they are all zero."""
    return float(np.sqrt(np.einsum("ij,ij->", X, X, dtype=np.float64) / len(X))) or 1.0


def gram(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    """AᵀB, by float32 blocks that are summed in float64."""
    return sum((A[rows].T @ B[rows]).astype(np.float64) for rows in row_blocks(len(A), max(A.shape[1], 512)))  # type: ignore[return-value]


def principal_axes(X: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """The leading axes of centred rows, as at most k columns."""
    dim, k = X.shape[1], min(k, X.shape[1])
    if dim > _EXACT_PCA_DIM:
        return randomized_svd(X, min(k, len(X)), random_state=seed_from(rng))[2].T
    axes = linalg.eigh(gram(X, X), subset_by_index=(dim - k, dim - 1))[1]
    return np.ascontiguousarray(axes[:, ::-1], np.float32)


def polar(M: np.ndarray) -> np.ndarray:
    """The matrix with orthonormal rows or columns that is nearest to M.

    `scipy.linalg.polar` is slower, because it also forms the other factor.
    """
    U, _, Vt = linalg.svd(M, full_matrices=False, lapack_driver="gesvd" if min(M.shape) < 32 else "gesdd")
    return (U @ Vt).astype(np.float32)


def procrustes(V: np.ndarray, B: np.ndarray) -> np.ndarray:
    """The R with orthonormal rows that minimises ‖VR − B‖."""
    return polar(gram(V, B))


def itq_rotation(V: np.ndarray, n_bits: int, rng: np.random.Generator, n_iter: int = 50) -> np.ndarray:
    """Minimise ‖sign(VR) − VR‖ by turns over the signs and R (Gong and Lazebnik, 2011). R may widen V."""
    V = V.astype(np.float32, copy=False)
    R = polar(rng.standard_normal((V.shape[1], n_bits)))
    for _ in range(n_iter):
        R = procrustes(V, signs(V @ R))
    return R


def squared_distances(X: np.ndarray, centres: np.ndarray) -> np.ndarray:
    distances = X @ (-2 * centres.T)
    distances += squared_norms(centres)
    distances += squared_norms(X)[:, None]
    return np.maximum(distances, 0, out=distances)


def nearest(
    X: np.ndarray, centres: np.ndarray, k: int, exclude: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's k nearest centres and their squared distances, nearest first. Row i skips `exclude[i]`."""
    indices, distances = np.empty((len(X), k), np.int64), np.empty((len(X), k))
    for rows in row_blocks(len(X), len(centres)):
        block = squared_distances(X[rows], centres)
        if exclude is not None:
            block[np.arange(len(block)), exclude[rows]] = np.inf
        chosen = block.argmin(axis=1)[:, None] if k == 1 else np.argpartition(block, k - 1, axis=1)[:, :k]
        values = np.take_along_axis(block, chosen, axis=1)
        order = np.argsort(values, axis=1, kind="stable")
        indices[rows], distances[rows] = np.take_along_axis(chosen, order, 1), np.take_along_axis(values, order, 1)
    return indices, distances


def whitener(covariance: np.ndarray, ridge: float) -> np.ndarray:
    """T with Tᵀ(C + λI)T = I, where λ is `ridge` times the mean variance. Directions without variance are dropped."""
    values, vectors = linalg.eigh(covariance)
    keep = values > 1e-6 * values[-1]
    return vectors[:, keep] / np.sqrt(values[keep] + ridge * values.mean())


def cca(views: list[np.ndarray], ridge: float = 1e-4) -> tuple[list[np.ndarray], np.ndarray]:
    """Canonical directions of centred views, each of about unit variance, and their correlations, largest first.

    With more than two views they maximise the sum of the pairwise correlations.
    """
    n, widest = len(views[0]), max(X.shape[1] for X in views)
    if widest > MAX_LINEAR_DIM:
        raise InputError(f"CCA takes at most {MAX_LINEAR_DIM:,} columns, not {widest:,}; reduce them, or use imvh")
    whiteners = [whitener(gram(X, X) / n, ridge) for X in views]
    edges = np.cumsum([0] + [T.shape[1] for T in whiteners])
    cross = np.zeros((edges[-1], edges[-1]))
    for a in range(len(views)):
        for b in range(a):
            block = whiteners[a].T @ gram(views[a], views[b]) @ whiteners[b] / n
            cross[edges[a] : edges[a + 1], edges[b] : edges[b + 1]] = block
    values, vectors = linalg.eigh(cross, lower=True)
    rank = max(1, int((values > 1e-6).sum()))
    vectors = vectors[:, ::-1][:, :rank] * np.sqrt(len(views))
    directions = [
        (T @ vectors[low:high]).astype(np.float32) for T, low, high in zip(whiteners, edges, edges[1:], strict=False)
    ]
    return directions, np.maximum(values[::-1][:rank] / (len(views) - 1), 1e-6)


def cca_bits(views: list[np.ndarray], n_bits: int, rng: np.random.Generator) -> list[np.ndarray]:
    """A direction per bit. Past the rank, they are random mixtures of the canonical pairs, weighted by correlation."""
    directions, correlations = cca(views)
    rank = min(len(correlations), n_bits)
    mixtures = correlations[:, None] * rng.standard_normal((len(correlations), n_bits - rank))
    mixing = np.hstack([np.eye(len(correlations), rank), mixtures / np.linalg.norm(mixtures, axis=0)])
    return [(W @ mixing).astype(np.float32) for W in directions]
