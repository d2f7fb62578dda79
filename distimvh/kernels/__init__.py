"""Serial numba kernels: arrays in, arrays out.

Threads come from the runners, because numba's own are not safe to enter from several threads. Kernels check no
bounds and allocate nothing, so each has a Python wrapper that checks shapes, settles types and owns the scratch.

Floating-point kernels fix the order of every sum and use true fused multiply-adds. Vector width changes which
outputs are computed together, never how one is computed, so results are the same on every CPU.
"""
