"""Measuring how far each inverted list's rows lie from its centroid, which changes as rows are added."""

import numpy as np

from distimvh.index.kinds.ivf.inverted_file import InvertedFile
from distimvh.kernels.ivf.products import TILE
from distimvh.runners import Runner

_LONGEST = 8  # Times a list's median squared residual. An outlier counts as no more than this.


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
        tiles, is_product = cache.tiles, ivf.quantiser.is_product
        for list_no in np.flatnonzero(tiles.sizes).tolist():
            slots = slice(TILE * tiles.starts[list_no], TILE * tiles.starts[list_no] + tiles.sizes[list_no])
            values = np.unique((tiles.factors if is_product else tiles.norms)[slots]).astype(np.float64)
            squares = values * values if is_product else values
            radii[cache.start - start + list_no] = np.sqrt(
                np.minimum(squares, _LONGEST * squares[len(squares) // 2]).mean()
            )
    return radii
