"""Taking drift scores of a few rows of each shard, while the rows are in memory to be encoded.

A drift score says how badly the model fits a row. The scores travel in the shards' receipts, so no source is read for
them, and a resumed write has them all.
"""

from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator

import numpy as np

from distimvh.cache import CACHE
from distimvh.encoding.drift_scores import N_COLUMNS, DriftScorer, make_scorer
from distimvh.errors import InputError
from distimvh.index.kinds import Kind
from distimvh.index.write.producer import WrittenSegment
from distimvh.sources.base import Source

BASELINE_ROWS, ADDED_ROWS = 1024, 256  # The rows to score in a build or a retraining, and in an add.


def scorer_of(kind: Kind) -> DriftScorer:
    """Return the cached drift scorer of an index's model."""
    return CACHE.get(("drift scorer", kind.settings.model, kind.settings.view), lambda: make_scorer(kind.encoder()))


def spread_rows(start: int, stop: int, share: float) -> np.ndarray:
    """Sample a share of a range: a row from each of its equal stretches, at random in case the rows are periodic."""
    count = min(stop - start, int(np.ceil(share * (stop - start))))
    edges = start + np.arange(count + 1) * (stop - start) // max(count, 1)
    return np.random.default_rng(start).integers(edges[:-1], edges[1:])


def measure(kind: Kind, blocks: list[np.ndarray]) -> str:
    """Return the drift scores of blocks of rows as a receipt holds them: float32 in base64."""
    if not blocks:
        return ""
    return b64encode(scorer_of(kind).score(np.concatenate(blocks)).astype("<f4").tobytes()).decode()


def drift_scores_of(segments: Iterable[WrittenSegment]) -> np.ndarray:
    """Return the drift scores in the receipts of `segments`: float32, (rows, N_COLUMNS)."""
    data = b"".join(b64decode(receipt.drift_scores) for segment in segments for receipt in segment.receipts)
    return np.frombuffer(data, "<f4").reshape(-1, N_COLUMNS)


class TappedSource(Source):
    """A source that passes on the rows of `inner`, and copies the ascending `rows` to `kept` as `blocks` runs."""

    def __init__(self, inner: Source, rows: np.ndarray) -> None:
        self.name, self.shape, self.dtype = inner.name, inner.shape, inner.dtype
        self._inner, self._rows = inner, rows
        self.kept: list[np.ndarray] = []

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._inner.read(start, stop)

    def blocks(self, start: int = 0, stop: int | None = None) -> Iterator[tuple[int, np.ndarray]]:
        for first, block in self._inner.blocks(start, stop):
            low, high = self._rows.searchsorted([first, first + len(block)])
            if low < high:
                self.kept.append(block[self._rows[low:high] - first])
            yield first, block

    def bad_row(self, row: int, values: np.ndarray) -> InputError:
        return self._inner.bad_row(row, values)
