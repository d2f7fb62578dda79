"""Exact graph cuts, one block of mutually similar rows at a time (as in Lin et al., CVPR 2014).

For one bit z the energy is u·z + (β/n)·zᵀQz, with Q = B̄B̄ᵀ/(K − 1) − S. Within a block Q ≤ 0, so a cut is exact;
the other rows are fixed, and fold into u. Without the 1/n the pair term would swamp the rest, and each view would
collapse to class codes of its own.
"""

import numpy as np

from distimvh.hashers.imvh.cuts import min_cut
from distimvh.hashers.imvh.energy import Distinctiveness, Similarity
from distimvh.hashers.linalg import signs

BLOCK_ROWS = 128


def _similar_blocks(similarity: Similarity, rng: np.random.Generator) -> list[np.ndarray]:
    """Rows grouped by one of their classes, drawn at random. Every row must have a label."""
    sets, groups = similarity.sets, similarity.groups
    classes = sets.classes[sets.offsets[groups] + rng.integers(sets.counts[groups])]
    order = np.argsort(classes, kind="stable")
    runs = np.split(order, np.flatnonzero(np.diff(classes[order])) + 1)
    return [block for run in runs for block in np.array_split(run, -(-len(run) // BLOCK_ROWS))]


def cut_block(unary: np.ndarray, coupling: np.ndarray) -> np.ndarray:
    """Minimise u·z + ½zᵀCz for symmetric C ≤ 0. A row whose u outweighs all its couplings needs no graph."""
    z = signs(-unary)
    free = np.flatnonzero(np.abs(unary) < -coupling.sum(axis=1))
    if len(free):
        z[free] = 0
        inner = coupling[free]
        unary, inner = unary[free] + inner @ z, inner[:, free]
        first, second = np.nonzero(np.triu(inner))
        z[free] = min_cut(unary, first, second, inner[first, second])
    return z


def update_codes(
    B: np.ndarray,
    pull: np.ndarray,
    similarity: Similarity,
    omega: Distinctiveness,
    alpha: float,
    beta: float,
    rng: np.random.Generator,
) -> None:
    """One sweep over the bits of B, in place. `pull` is the part of u that does not depend on B.

    Qz follows from B̄ᵀz and from z's sum in each label set."""
    others, weight, groups = max(B.shape[1] - 1, 1), 2 * beta / len(B), similarity.groups
    S, blocks = similarity.between(slice(None), slice(None)), _similar_blocks(similarity, rng)
    for bit in range(B.shape[1]):
        z = B[:, bit].copy()
        B[:, bit] = 0
        unary = pull[:, bit] + alpha * omega.slope(bit)
        overlaps, sums = z @ B, np.bincount(groups, z, len(S)).astype(np.float32)
        for rows in blocks:
            rest, old, sets = B[rows], z[rows], groups[rows]
            Q = rest @ rest.T / others - 1
            outside = rest @ overlaps / others - S[sets] @ sums - Q @ old
            np.fill_diagonal(Q, 0)
            z[rows] = new = cut_block(unary[rows] + weight * outside, weight * Q)
            overlaps += (new - old) @ rest
            np.add.at(sums, sets, new - old)
        B[:, bit] = z
        omega.set_bit(bit, z)
