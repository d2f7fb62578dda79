"""Keeping the smallest of some float32 values, through int64 keys that also break their ties."""

import numpy as np

from distimvh.kernels import simd
from distimvh.kernels.jit import step


@step
def _flipped(bits: int) -> int:
    """Reverse the order of the negative floats' bits. Twice gives the bits again."""
    return bits ^ (bits >> 31 & 0x7FFFFFFF)


@step
def to_ordered(value: np.float32) -> int:
    """A whole number that rises with a float32."""
    return _flipped(np.int64(np.float32(value).view(np.int32)))


@step
def from_ordered(ordered: int) -> np.float32:
    """The float32 for which `to_ordered` gives `ordered`."""
    return np.int32(_flipped(ordered)).view(np.float32)


@step
def ordered_bits(values: np.ndarray, at: int) -> int:
    """A number below 2³² that rises with the float32 at this position."""
    return _flipped(np.int64(simd.load_as(values, at, np.int32))) + 0x80000000


@step
def store_from_bits(values: np.ndarray, at: int, ordered: int) -> None:
    """Store the float32 for which `ordered_bits` gives `ordered`."""
    simd.store(values, at, np.int32(_flipped(ordered - 0x80000000)))


@step
def keep_smallest(keys: np.ndarray, start: int, stop: int, k: int) -> int:
    """Move the k smallest of the distinct `keys[start:stop]` to its front, and return the largest of them.

    This is quickselect with a partition that does not branch on the keys.
    """
    wanted = start + k - 1
    while stop - start > 1:
        middle = (start + stop) // 2
        pivot, keys[middle] = keys[middle], keys[stop - 1]
        split = start
        for i in range(start, stop - 1):
            key = simd.load_as(keys, i, np.int64)
            simd.store(keys, i, simd.load_as(keys, split, np.int64))
            simd.store(keys, split, key)
            split += key < pivot
        keys[stop - 1] = keys[split]
        keys[split] = pivot
        if split == wanted:
            break
        if split < wanted:
            start = split + 1
        else:
            stop = split
    return keys[wanted]
