"""Measuring how far each inverted list's rows lie from its centroid, which changes as rows are added."""

import numpy as np

from distimvh.index.kinds.ivf.collectors import Cells
from distimvh.kernels.ivf.products import TILE
from distimvh.runners import Runner

_LONGEST = 8  # Times a list's median squared residual. An outlier counts as no more than this.


def measure_radii(cells: Cells, runner: Runner) -> np.ndarray:
    """Each list's radius, or its spread for the inner product. An empty list gets the median, since an add may fill it.

    A scan for the inner product holds no residual's length, but its factor is in proportion to it. The model's spreads
    give the proportion.
    """
    ranges = cells.store.split(0, cells.store.n_cells, runner.n_caches)
    radii = np.concatenate(runner.run(_radii_between, [(cells, *span) for span in ranges], sticky=True))
    if cells.quantiser.is_product:
        spreads = cells.quantiser.spreads
        is_known = (radii > 0) & (spreads > 0)
        radii = radii * np.median(spreads[is_known] / radii[is_known]) if is_known.any() else spreads
    return np.where(np.isnan(radii), np.nanmedian(radii), radii).astype(np.float32)


def _radii_between(cells: Cells, start: int, stop: int) -> np.ndarray:
    """The root mean square residual, or factor, of each list in a range; NaN if it is empty. Copies count once."""
    radii = np.full(stop - start, np.nan)
    for low, high in cells.store.shelves(cells.quantiser, start, stop):
        shelf = cells.store.shelf(cells.quantiser, low, high)
        shelf.load(np.ones(high - low, bool))
        tiles, is_product = shelf.tiles, cells.quantiser.is_product
        for cell in np.flatnonzero(tiles.sizes).tolist():
            slots = slice(TILE * tiles.starts[cell], TILE * tiles.starts[cell] + tiles.sizes[cell])
            values = np.unique((tiles.factors if is_product else tiles.norms)[slots]).astype(np.float64)
            squares = values * values if is_product else values
            radii[low - start + cell] = np.sqrt(np.minimum(squares, _LONGEST * squares[len(squares) // 2]).mean())
    return radii
