"""The register-blocked matrix product: out[r, j] = bias[j] + Σᵢ x[r, i]·w[i, j], summed in order of i.

BLAS gives a row other values alone than among others. Here each output is one chain of fused multiply-adds.
"""

from typing import NamedTuple

import numpy as np

from distimvh.kernels import simd
from distimvh.kernels.jit import AVX512, aligned_zeros, frozen, round_up, step

TILE_ROWS = 6
PANEL = 64 if AVX512 else 16  # Six rows of accumulators fill 24 of 32 registers, or 12 of 16.
COLUMN_PADDING = 64


class Panels(NamedTuple):
    """An affine map, with the weights laid out [panel, input, column]. Padding columns are zero."""

    weights: np.ndarray
    bias: np.ndarray
    n_inputs: int
    n_outputs: int


def pack_panels(weights: np.ndarray, bias: np.ndarray | None = None, padding_bias: float = 0.0) -> Panels:
    """Lay out `weights`, (inputs, outputs), for `project`. The padding's outputs are `padding_bias`."""
    n_inputs, n_outputs = weights.shape
    width = round_up(n_outputs, COLUMN_PADDING)
    padded = np.zeros((n_inputs, width), np.float32)
    padded[:, :n_outputs] = weights
    panels = aligned_zeros((width // PANEL, n_inputs, PANEL), np.float32)
    panels[...] = padded.reshape(n_inputs, width // PANEL, PANEL).transpose(1, 0, 2)
    offsets = np.full(width, padding_bias, np.float32)
    offsets[:n_outputs] = 0 if bias is None else bias
    return Panels(frozen(panels.reshape(-1), np.float32), frozen(offsets, np.float32), n_inputs, n_outputs)


NO_PANELS = pack_panels(np.empty((0, 0)))


@step
def project(
    x: np.ndarray, stride: int, n: int, panels: Panels, out: np.ndarray, upcoming: np.ndarray, ahead: int
) -> None:
    """Map `n` rows that lie `stride` apart. Both buffers hold whole tiles; `out` has a row per `panels.bias`.

    Meanwhile prefetch the rows at `upcoming[ahead:]`, so that memory works while the multipliers do.
    """
    depth, width = panels.n_inputs, panels.bias.size
    for column in range(0, width, PANEL):
        for row in range(0, n, TILE_ROWS):
            a0 = a1 = a2 = a3 = a4 = a5 = simd.load(panels.bias, column, PANEL)
            at = row * stride
            for i in range(depth):
                w = simd.load(panels.weights, column * depth + i * PANEL, PANEL)
                simd.prefetch(upcoming, ahead + at + i * TILE_ROWS)
                a0 = simd.fma(w, simd.load_as(x, at + i, np.float32), a0)
                a1 = simd.fma(w, simd.load_as(x, at + stride + i, np.float32), a1)
                a2 = simd.fma(w, simd.load_as(x, at + 2 * stride + i, np.float32), a2)
                a3 = simd.fma(w, simd.load_as(x, at + 3 * stride + i, np.float32), a3)
                a4 = simd.fma(w, simd.load_as(x, at + 4 * stride + i, np.float32), a4)
                a5 = simd.fma(w, simd.load_as(x, at + 5 * stride + i, np.float32), a5)
            to = row * width + column
            simd.store(out, to, a0)
            simd.store(out, to + width, a1)
            simd.store(out, to + 2 * width, a2)
            simd.store(out, to + 3 * width, a3)
            simd.store(out, to + 4 * width, a4)
            simd.store(out, to + 5 * width, a5)
