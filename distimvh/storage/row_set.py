"""A set of row numbers at one bit a row. Rows are grouped in spans, and only spans with members take memory."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise

import numpy as np

SPAN_ROWS = 1 << 19


def spans_of(start: int, stop: int) -> range:
    """Return the numbers of the spans that a range of rows touches."""
    return range(start // SPAN_ROWS, (stop - 1) // SPAN_ROWS + 1)


def count_bits(bitmap: np.ndarray) -> int:
    return int(np.bitwise_count(bitmap.view(np.uint64)).sum())


def _by_span(rows: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each span that has some of `rows`, and the positions of those rows in `rows`."""
    spans = rows // SPAN_ROWS
    order = np.argsort(spans, kind="stable")
    cuts = np.flatnonzero(np.diff(spans[order])) + 1
    for low, high in pairwise([0, *cuts.tolist(), len(rows)] if len(rows) else []):
        yield int(spans[order[low]]), order[low:high]


class RowSet:
    """A set of rows. `bitmaps` maps a span's number to packed bits, lowest row first, which never change in place."""

    def __init__(self, bitmaps: Mapping[int, np.ndarray] | None = None) -> None:
        self.bitmaps = {} if bitmaps is None else bitmaps

    @classmethod
    def of(cls, rows: np.ndarray) -> "RowSet":
        bitmaps = {}
        for span, where in _by_span(rows):
            mask = np.zeros(SPAN_ROWS, bool)
            mask[rows[where] % SPAN_ROWS] = True
            bitmaps[span] = np.packbits(mask)
        return cls(bitmaps)

    @classmethod
    def union(cls, sets: Iterable["RowSet"]) -> "RowSet":
        bitmaps: dict[int, np.ndarray] = {}
        for other in sets:
            for span, bitmap in other.bitmaps.items():
                bitmaps[span] = bitmaps[span] | bitmap if span in bitmaps else bitmap
        return cls(bitmaps)

    def __len__(self) -> int:
        return sum(map(count_bits, self.bitmaps.values()))

    @property
    def nbytes(self) -> int:
        return len(self.bitmaps) * SPAN_ROWS // 8

    def __or__(self, other: "RowSet") -> "RowSet":
        return RowSet.union((self, other))

    def __sub__(self, other: "RowSet") -> "RowSet":
        theirs = other.bitmaps
        left = {span: bits & ~theirs[span] if span in theirs else bits for span, bits in self.bitmaps.items()}
        return RowSet({span: bits for span, bits in left.items() if bits.any()})

    def holds(self, rows: np.ndarray) -> np.ndarray:
        """Return a mask of the `rows` that are members."""
        found = np.zeros(len(rows), bool)
        for span, where in _by_span(rows) if self.bitmaps else ():
            if span in self.bitmaps:
                inside = rows[where] % SPAN_ROWS
                found[where] = (self.bitmaps[span][inside >> 3] << (inside & 7)) & 0x80
        return found

    def bitmap(self, n_rows: int) -> np.ndarray:
        """Return a new array with a bit for each of the first `n_rows` rows, which must include every member."""
        spans = np.zeros((-(-n_rows // SPAN_ROWS), SPAN_ROWS // 8), np.uint8)
        for span, bits in self.bitmaps.items():
            spans[span] = bits
        return spans.reshape(-1)[: -(-n_rows // 8)]

    def between(self, start: int, stop: int) -> np.ndarray:
        """Return the members from `start` to `stop`, ascending."""
        found = [np.empty(0, np.int64)]
        for span in spans_of(start, stop):
            if span in self.bitmaps:
                first = span * SPAN_ROWS
                low, high = max(start - first, 0), min(stop - first, SPAN_ROWS)
                mask = np.unpackbits(self.bitmaps[span][low // 8 : -(-high // 8)]).view(bool)
                found.append(first + low + np.flatnonzero(mask[low % 8 :][: high - low]))
        return np.concatenate(found)

    def within(self, start: int, stop: int) -> "RowSet":
        """Return the set of the members from `start` to `stop`. Only one span's members are listed at a time."""
        ranges = ((max(start, span * SPAN_ROWS), min(stop, (span + 1) * SPAN_ROWS)) for span in spans_of(start, stop))
        return RowSet.union(RowSet.of(self.between(*rows)) for rows in ranges)

    def in_pieces(self) -> Iterator[np.ndarray]:
        """Yield all the members, ascending, a span at a time."""
        return (self.between(span * SPAN_ROWS, (span + 1) * SPAN_ROWS) for span in sorted(self.bitmaps))
