"""The non-linear steps of an encoder, each on one padded row of scratch."""

from typing import Any

import numpy as np

from distimvh.kernels import simd
from distimvh.kernels.jit import step
from distimvh.kernels.rows import LANES

_GROUPS = 32
_ROUNDER = 12582912.0  # 1.5·2²³: adding it leaves a float32's nearest integer in its low bits.


@step
def exp_negative(x: Any) -> Any:
    """exp(x) for lanes ≤ 0, to float32 precision. The C library's differs between CPUs."""
    x = simd.maximum(x, -60.0)  # Products with anything smaller could be denormal, and slow.
    shifted = simd.fma(x, 1.4426950408889634, _ROUNDER)
    whole = shifted - _ROUNDER
    r = simd.fma(whole, 2.12194440e-4, simd.fma(whole, -0.693359375, x))
    p = simd.fma(r, 1 / 720, 1 / 120)
    p = simd.fma(simd.fma(p, r, 1 / 24), r, 1 / 6)
    p = simd.fma(simd.fma(simd.fma(p, r, 0.5), r, 1.0), r, 1.0)
    return p * simd.reinterpret((simd.reinterpret(shifted, np.uint32) << 23) + 0x3F800000, np.float32)


@step
def squared_norm(x: np.ndarray, at: int, width: int) -> float:
    """Σ xᵢ², summed in float64."""
    sums = simd.splat(0.0, LANES)
    for i in range(at, at + width, LANES):
        values = simd.convert(simd.load(x, i, LANES), np.float64)
        sums = simd.fma(values, values, sums)
    return simd.total(sums)


@step
def signed_root(x: np.ndarray, at: int, width: int) -> None:
    """Turn x into sign(x)·√|x|."""
    for i in range(at, at + width, LANES):
        values = simd.load(x, i, LANES)
        simd.store(x, i, simd.copy_sign(simd.square_root(simd.absolute(values)), values))


@step
def scale_to_unit(x: np.ndarray, at: int, width: int) -> None:
    """Scale to unit length. A zero row stays zero."""
    scale = np.float32(1.0 / max(np.sqrt(squared_norm(x, at, width)), 1e-37))
    for i in range(at, at + width, LANES):
        simd.store(x, i, simd.load(x, i, LANES) * scale)


@step
def distances(scores: np.ndarray, at: int, width: int, norm: float) -> None:
    """Turn |c|² − 2x·c into |x − c|², given norm = |x|²."""
    for i in range(at, at + width, LANES):
        simd.store(scores, i, simd.maximum(simd.load(scores, i, LANES) + norm, 0.0))


@step
def radial_basis(squared: np.ndarray, at: int, width: int, gamma: float) -> None:
    """Turn d² into exp(−γd²)."""
    for i in range(at, at + width, LANES):
        simd.store(squared, i, exp_negative(simd.load(squared, i, LANES) * -gamma))


@step
def softmax(logits: np.ndarray, at: int, width: int) -> None:
    """Turn z into exp(z) / Σ exp(z)."""
    highest = simd.load(logits, at, LANES)
    for i in range(at + LANES, at + width, LANES):
        highest = simd.maximum(highest, simd.load(logits, i, LANES))
    top, sums = simd.largest(highest), simd.splat(np.float32(0), LANES)
    for i in range(at, at + width, LANES):
        powers = exp_negative(simd.load(logits, i, LANES) - top)
        simd.store(logits, i, powers)
        sums = sums + powers
    scale = np.float32(1) / simd.total(sums)
    for i in range(at, at + width, LANES):
        simd.store(logits, i, simd.load(logits, i, LANES) * scale)


@step
def cosines(scores: np.ndarray, at: int, width: int) -> None:
    """Turn t into cos(πt) = −sin(π(|r| − ½)), where r is t less the nearest even number."""
    for i in range(at, at + width, LANES):
        t = simd.load(scores, i, LANES)
        r = simd.fma(simd.fma(t, 0.5, _ROUNDER) - _ROUNDER, -2.0, t)
        u = (simd.minimum(simd.absolute(r), 1.0) - 0.5) * -np.pi
        square = u * u
        p = simd.fma(simd.fma(square, -1 / 39916800, 1 / 362880), square, -1 / 5040)
        simd.store(scores, i, simd.fma(simd.fma(simd.fma(p, square, 1 / 120), square, -1 / 6), square, 1.0) * u)


@step
def smallest(scores: np.ndarray, at: int, width: int, k: int, values: np.ndarray, indices: np.ndarray) -> None:
    """Put the k smallest scores, ordered by (score, index), at the front of `values` and `indices`.

    The k-th smallest of 32 groups' minima bounds the answer, so only about k scores reach scalar code.
    Both outputs need room for width + 32 entries.
    """
    bound = np.float32(np.inf)
    if k <= _GROUPS:
        minima = simd.load(scores, at, _GROUPS)
        for i in range(at + _GROUPS, at + width, _GROUPS):
            minima = simd.minimum(minima, simd.load(scores, i, _GROUPS))
        simd.store(values, 0, minima)
        for i in range(_GROUPS):
            enough = simd.popcount(simd.lanes_at_most(minima, values[i])) >= k
            bound = min(bound, values[i] if enough else np.float32(np.inf))
    found = 0
    for i in range(0, width, 64):
        lanes = simd.lanes_at_most(simd.load(scores, at + i, 64), bound)
        while lanes:
            indices[found] = i + simd.trailing_zeros(lanes)
            found += 1
            lanes &= lanes - 1
    for i in range(found):
        index = indices[i]
        value, slot = scores[at + index], min(i, k)
        while slot and values[slot - 1] > value:
            values[slot], indices[slot] = values[slot - 1], indices[slot - 1]
            slot -= 1
        values[slot], indices[slot] = value, index
    for i in range(found, k):  # Only scores that overflowed to NaN leave too few.
        values[i], indices[i] = np.inf, 0


@step
def nearest_weights(values: np.ndarray, k: int, gamma: float) -> None:
    """Turn ascending squared distances into wⱼ ∝ exp(−γ(dⱼ² − d₀²)), summing to one."""
    nearest = values[0]
    for i in range(0, k, LANES):
        simd.store(values, i, exp_negative(simd.maximum(simd.load(values, i, LANES) - nearest, 0.0) * -gamma))
    mass = np.float32(0)
    for i in range(k):
        mass += values[i]
    for i in range(k):
        values[i] /= mass
