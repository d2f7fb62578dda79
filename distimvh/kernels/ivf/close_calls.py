"""Which queries' hits lie too close together for their estimates to order them."""

import numpy as np

from distimvh.kernels.jit import kernel, step

# In standard errors. Rows this near may have swapped places, and a crowd lies within the second.
_CONTESTED, _CROWDED = np.float32(3), np.float32(1.5)
_COARSE = np.float32(0.05)  # An error of this share of the k-th estimate itself marks a query among near copies.


@step
def _is_contested(estimates: np.ndarray, start: int, kth: int, stop: int, error: np.float32) -> bool:
    """Whether an estimate up to position `kth` is near to a later one. Equal estimates are copies, and so ties."""
    last, below, above = estimates[kth], np.float32(-np.inf), np.float32(np.inf)
    for at in range(start, kth):
        if estimates[at] < last:
            below = max(below, estimates[at])
    for at in range(kth + 1, stop):
        if estimates[at] > last:
            above = min(above, estimates[at])
    return min(above - last, estimates[kth + 1] - below) < _CONTESTED * error


@step
def _is_crowded(estimates: np.ndarray, kth: int, n_spare: int, error: np.float32) -> bool:
    """Whether the estimate at `kth` is too near to its `n_spare` followers to be so by chance."""
    n_distinct = 0
    for at in range(kth, kth + n_spare):
        n_distinct += estimates[at + 1] != estimates[at]
    return estimates[kth + n_spare] < estimates[kth] + _CROWDED * error and 2 * n_distinct >= n_spare


@kernel
def find_close_calls(
    estimates: np.ndarray,
    offsets: np.ndarray,
    errors: np.ndarray,
    k: int,
    n_spare: int,
    is_strict: bool,
    is_product: bool,
    numbers: np.ndarray,
) -> int:
    """Fill `numbers` with the queries among near copies or, if `is_strict`, with all contested ones. Counts them."""
    n = 0
    for query in range(len(errors)):
        start, stop, error = offsets[query], offsets[query + 1], errors[query]
        kth = start + k - 1
        if kth + 1 >= stop:
            continue
        is_close = not is_strict and kth + n_spare < stop and _is_crowded(estimates, kth, n_spare, error)
        if is_strict or (not is_product and error > _COARSE * estimates[kth]):
            is_close = is_close or _is_contested(estimates, start, kth, stop, error)
        numbers[n] = query
        n += is_close
    return n
