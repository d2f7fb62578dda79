"""Choosing each query's nearest cells."""

import numpy as np

from distimvh.kernels import simd
from distimvh.kernels.encode import features
from distimvh.kernels.encode.project import COLUMN_PADDING, TILE_ROWS, Panels, project
from distimvh.kernels.jit import aligned_zeros, kernel, round_up
from distimvh.kernels.ordering import keep_smallest, ordered_bits, store_from_bits

_BLOCK = 8 * TILE_ROWS


@kernel
def _choose(
    x: np.ndarray,
    anchors: Panels,
    n_groups: int,
    scores: np.ndarray,
    minima: np.ndarray,
    keys: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out`, (n, k), with each row's k nearest anchors as keys, distance << 16 | anchor, in no order.

    The anchors are dealt into `n_groups` groups. Only those within the k-th smallest of the groups' minima can be among
    the nearest, so few reach the selection. `scores`, `minima` and `keys` are scratch.
    """
    width, k, stride = anchors.bias.size, out.shape[1], x.shape[1]
    for start in range(0, len(out), _BLOCK):
        n = min(_BLOCK, len(out) - start)
        project(x[start:], stride, n, anchors, scores, x, (start + n) * stride)
        for row in range(n):
            at = row * width
            features.distances(scores, at, width, features.squared_norm(x, (start + row) * stride, stride))
            for group in range(0, n_groups, COLUMN_PADDING):  # The k-th of the groups' minima bounds the k-th of all.
                least = simd.load(scores, at + group, COLUMN_PADDING)
                for i in range(at + group + n_groups, at + width, n_groups):
                    least = simd.minimum(least, simd.load(scores, i, COLUMN_PADDING))
                simd.store(minima, group, least)
            for group in range(n_groups):
                keys[group] = ordered_bits(minima, group) << 16 | group
            store_from_bits(minima, 0, keep_smallest(keys, 0, n_groups, k) >> 16)
            found = 0
            for i in range(0, width, COLUMN_PADDING):
                lanes = simd.lanes_at_most(simd.load(scores, at + i, COLUMN_PADDING), minima[0])
                while lanes:
                    cell = i + simd.trailing_zeros(lanes)
                    lanes &= lanes - 1
                    keys[found] = ordered_bits(scores, at + cell) << 16 | cell
                    found += 1
            keep_smallest(keys, 0, found, k)
            for i in range(k):
                out[start + row, i] = keys[i]


@kernel
def _scale(x: np.ndarray) -> None:
    """Scale each padded row to unit length."""
    for row in range(len(x)):
        features.scale_to_unit(x, row * x.shape[1], x.shape[1])


def scaled_to_unit(vectors: np.ndarray) -> np.ndarray:
    """A float32 copy with rows of unit length, rounded exactly as the encoder rounds them."""
    n, dim = vectors.shape
    x = aligned_zeros((n, round_up(dim, features.LANES)), np.float32)
    x[:, :dim] = vectors
    _scale(x)
    return x[:, :dim]


def nearest_cells(centred: np.ndarray, anchors: Panels, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The k nearest anchors of each centred row, by (distance, index), and the squared distances."""
    width, (n, dim) = anchors.bias.size, centred.shape
    assert dim == anchors.n_inputs and 1 <= k <= anchors.n_outputs
    x = aligned_zeros((round_up(n, TILE_ROWS), round_up(dim, features.LANES)), np.float32)
    x[:n, :dim] = centred
    scratch = aligned_zeros((_BLOCK * width,), np.float32), np.empty(width, np.float32), np.empty(width, np.int64)
    out = np.empty((n, k), np.int64)
    _choose(x, anchors, min(width, round_up(2 * k, COLUMN_PADDING)), *scratch, out)
    out.sort(axis=1)
    return out.astype(np.uint16), (out >> 16 & 0x7FFFFFFF).astype(np.int32).view(np.float32)
