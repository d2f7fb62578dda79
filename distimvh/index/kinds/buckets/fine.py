"""The kind of `imh` and `imvh`: beside its code each row has a fine code, which orders rows at equal distances."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from distimvh.encoding.encoder import Encoder
from distimvh.errors import InputError
from distimvh.index.candidates import Queries
from distimvh.index.kinds.buckets.kind import BucketKind
from distimvh.index.kinds.storage import CodedRows
from distimvh.index.rows.columns import fetch_column
from distimvh.sources.base import Source
from distimvh.sources.memory import ArraySource
from distimvh.storage.snapshot import Snapshot


class _AlsoEncoded(Source):
    """A source that passes on the blocks of `inner`, and appends the codes that `encoder` gives each to `codes`."""

    def __init__(self, inner: Source, encoder: Encoder) -> None:
        self.name, self.shape, self.dtype = inner.name, inner.shape, inner.dtype
        self._inner, self._encoder = inner, encoder
        self.codes = [np.empty((0, -(-encoder.n_bits // 8)), np.uint8)]

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._inner.read(start, stop)

    def blocks(self, start: int = 0, stop: int | None = None) -> Iterator[tuple[int, np.ndarray]]:
        for first, block in self._inner.blocks(start, stop):
            yield first, block  # First, so that the reader reports a bad row, with the name of its file.
            self.codes.append(self._encoder.encode(ArraySource(block, self.name, first), first))

    def bad_row(self, row: int, values: np.ndarray) -> InputError:
        return self._inner.bad_row(row, values)


class FineKind(BucketKind):
    """An index with fine codes. Only the k-NN search reads them."""

    columns = ("codes", "fine")

    def _fine_encoder(self, view: str | None) -> Encoder:
        return self._model._fine_encoder(self.settings.view if view is None else view)

    def encode(self, source: Source, start: int, stop: int) -> CodedRows:
        """Make both codes in one pass over the source."""
        passing = _AlsoEncoded(source, self._fine_encoder(None))
        coded = super().encode(passing, start, stop)
        return coded._replace(columns=coded.columns | {"fine": np.concatenate(passing.codes)})

    def fetch(self, snapshot: Snapshot, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {"codes": fetch_column(snapshot, rows, "codes")}

    def fine_codes(self, snapshot: Snapshot, rows: np.ndarray) -> np.ndarray:
        return fetch_column(snapshot, rows, "fine")

    def coded(self, queries: Queries, view: str | None) -> Queries:
        if queries.codes is not None:  # Stored rows have brought their fine codes, and bare codes have none.
            return queries
        assert queries.vectors is not None
        coded, source = super().coded(queries, view), ArraySource(queries.vectors, queries.name, queries.first)
        return replace(coded, fine_codes=self._fine_encoder(view).encode(source, queries.first))
