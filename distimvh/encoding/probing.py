"""The query's side of imh-cells: which cells a query probes, and the query's rotation."""

import numpy as np

from distimvh.encoding.encoder import Encoder
from distimvh.kernels.cells.probes import nearest_cells, scaled_to_unit
from distimvh.kernels.cells.scan import Rotated, Visits
from distimvh.kernels.jit import frozen, round_up
from distimvh.sources.memory import ArraySource


class Prober:
    """Rotates queries, and chooses their cells, for one encoder of imh-cells."""

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        weights = np.pad(encoder.weights, ((0, 0), (0, round_up(encoder.n_bits, 64) - encoder.n_bits)))
        self._rotation = Encoder(encoder.mean, weights, unit=encoder.unit)
        self._anchors = Encoder(np.zeros(encoder.dim), weights).embed(ArraySource(encoder.anchors, "the anchors"))
        self.nbytes = self._anchors.nbytes + 2 * weights.nbytes

    def rotate(self, vectors: np.ndarray) -> Rotated:
        return Rotated(self._rotation.embed(ArraySource(vectors, "the queries")), self._anchors, self.encoder.n_bits)

    def probe(self, vectors: np.ndarray, counts: np.ndarray, probes: int, wanted: int) -> Visits:
        """Choose each query's `probes` nearest cells with eligible rows, and more until they hold `wanted` rows.

        `counts` gives each cell's eligible rows. Every query's nearest cell is listed first, since scanning that cell
        gives a tight bound for the other cells.
        """
        anchors, occupied = self.encoder.program.anchors, int(np.count_nonzero(counts))
        bias = anchors.bias.copy()
        bias[: len(counts)][counts == 0] = np.inf
        anchors = anchors._replace(bias=frozen(bias, np.float32))
        rows = scaled_to_unit(vectors) if self.encoder.unit else vectors.astype(np.float32)
        centred = rows - self.encoder.mean
        pending, width, found = np.arange(len(vectors)), min(probes, occupied), []
        while len(pending):
            cells, squared = nearest_cells(centred[pending], anchors, width)
            totals = counts[cells].cumsum(axis=1)
            settled = (totals[:, -1] >= wanted) | (width == occupied)
            needed = np.maximum((totals < wanted).sum(axis=1) + 1, probes) * settled
            queries, ranks = (np.arange(width) < needed[:, None]).nonzero()
            found.append((pending[queries], cells[queries, ranks], squared[queries, ranks], ranks > 0))
            pending, width = pending[~settled], min(4 * width, occupied)
        queries, cells, squared, later = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(cells | later.astype(np.uint16) << 15, kind="stable")
        return Visits(queries[order], cells[order], squared[order])
