"""`Index`, the public face of this package's functions."""

from typing import Any, Self

from distimvh.encoding.model import Model, as_model
from distimvh.index.build import build, model_settings
from distimvh.index.handle import Handle
from distimvh.index.search import search
from distimvh.index.verify import Verified, verify
from distimvh.limits import check_result_size, whole_number
from distimvh.locations import PathLike, locate
from distimvh.results.hits import Hits, join_hits
from distimvh.runners import make_runner
from distimvh.sources.vectors import as_queries, as_vectors


class Index:
    """A stored index, at one version until this handle writes or is refreshed. Make one with `build` or `open`.

    Work runs on `n_threads` threads (all allowed cores by default), or on the Dask cluster of `client`, where it
    fails after `deadline` seconds without workers or progress.
    """

    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    @classmethod
    def build(
        cls,
        source: Any,
        path: PathLike,
        model: Any,
        *,
        view: str | None = None,
        metric: str = "l2",
        shard_rows: int | None = None,
        overwrite: bool = False,
        client: Any = None,
        n_threads: int | None = None,
        deadline: float | None = None,
    ) -> Self:
        """Encode `source` with `model`: a fitted hasher, a loaded model or a model file.

        An interrupted build resumes and a finished one does nothing. A different index at `path` is an error unless
        `overwrite`, which commits a new version. `metric` ("l2", "cosine" or "ip") is the one for re-ranking.
        """
        vectors, model, runner = as_vectors(source), as_model(model), make_runner(client, n_threads, deadline)
        settings = model_settings(model, view, metric, vectors)
        return cls(build(vectors, locate(path), settings, model, runner, shard_rows=shard_rows, overwrite=overwrite)[0])

    @classmethod
    def open(
        cls,
        path: PathLike,
        *,
        sources: Any = None,
        client: Any = None,
        n_threads: int | None = None,
        deadline: float | None = None,
    ) -> Self:
        """Open the newest version.

        `sources` is one source or a list of them, to re-rank from in place of the recorded files. They are matched
        to the index's batches by content.
        """
        handle = Handle.open(path, make_runner(client, n_threads, deadline))
        if sources is not None:
            handle.links.offered += map(as_vectors, sources if isinstance(sources, list | tuple) else [sources])
        return cls(handle)

    def __len__(self) -> int:
        return self._handle.manifest.n_rows

    def __repr__(self) -> str:
        return f"<Index {self._handle.root}: version {self.version}, {len(self):,} rows of {self.n_bits} bits>"

    @property
    def version(self) -> int:
        return self._handle.manifest.version

    @property
    def n_bits(self) -> int:
        return self._handle.manifest.settings.n_bits

    @property
    def model(self) -> Model | None:
        """The model that made the codes; None if they were made elsewhere."""
        return self._handle.snapshot.model if self._handle.manifest.settings.model else None

    def refresh(self) -> Self:
        """Move to the newest version."""
        self._handle.refresh()
        return self

    def search(self, queries: Any, k: int = 10, *, view: str | None = None, rerank: int | None = None) -> Hits:
        """The k nearest rows of each query, by (Hamming distance, row).

        `view` names the queries' view, by default the index's own. `rerank=N` takes the Hamming top N and orders
        them by (distance, row) in the index's metric.
        """
        source = as_queries(queries)
        check_result_size(len(source), min(whole_number("k", k), len(self)))
        return join_hits(list(search(self._handle, source, k, view, rerank)))

    def verify(self) -> Verified:
        """Read every file of this version. Raises `DamagedError`, naming each that is missing or changed."""
        return verify(self._handle)
