"""Measuring how far each inverted list's rows lie from its centroid, which changes as rows are added."""

import numpy as np

from distimvh.index.kinds.ivf.inverted_file import InvertedFile
from distimvh.kernels.ivf.products import TILE
from distimvh.ranges import concatenated
from distimvh.runners import Runner

_LONGEST = 8  # Times a list's median squared residual. An outlier counts as no more than this.
_ROWS_AT_ONCE = 1 << 15


def measure_radii(ivf: InvertedFile, runner: Runner) -> np.ndarray:
    """Each list's radius, or its spread for the inner product. An empty list gets the median, since an add may fill it.

    A scan for the inner product holds no residual's length, but its factor is in proportion to it. The model's spreads
    give the proportion.
    """
    ranges = ivf.store.split(0, ivf.store.n_lists, runner.n_caches)
    radii = np.concatenate(runner.run(_radii_between, [(ivf, *span) for span in ranges], sticky=True))
    if ivf.quantiser.is_product:
        spreads = ivf.quantiser.spreads
        is_known = (radii > 0) & (spreads > 0)
        radii = radii * np.median(spreads[is_known] / radii[is_known]) if is_known.any() else spreads
    return np.where(np.isnan(radii), np.nanmedian(radii), radii).astype(np.float32)


def _radii_between(ivf: InvertedFile, start: int, stop: int) -> np.ndarray:
    """The root mean square residual, or factor, of each list in a range; NaN if it is empty. Copies count once."""
    radii = np.full(stop - start, np.nan)
    for cache in ivf.store.caches(ivf.quantiser, np.ones(stop, bool), start, stop):
        tiles, lists = cache.tiles, np.flatnonzero(cache.tiles.sizes)
        values = tiles.factors if ivf.quantiser.is_product else tiles.norms
        for some in np.array_split(lists, 1 + tiles.sizes.sum() // _ROWS_AT_ONCE):
            own = values[concatenated(TILE * tiles.starts[some], tiles.sizes[some])]
            radii[cache.start - start + some] = _radii_of(own, tiles.sizes[some], ivf.quantiser.is_product)
    return radii


def _radii_of(values: np.ndarray, sizes: np.ndarray, is_product: bool) -> np.ndarray:
    """The radii of lists that have `sizes[i]` of the float32 values each. No value is negative, so their bits sort."""
    keys = np.sort(np.repeat(np.arange(len(sizes)) << 32, sizes) | values.view(np.uint32))
    keys = keys[np.diff(keys, prepend=-1) > 0]
    distinct, edges = keys.astype(np.uint32).view(np.float32), keys.searchsorted(np.arange(len(sizes) + 1) << 32)
    squares, counts = distinct.astype(np.float64) ** (2 if is_product else 1), np.diff(edges)
    limits = np.repeat(_LONGEST * squares[edges[:-1] + counts // 2], counts)
    return np.sqrt(np.add.reduceat(np.minimum(squares, limits), edges[:-1]) / counts)
