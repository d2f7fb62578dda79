"""`Index`, the public face of this package's functions."""

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self

from distimvh.encoding.model import Model, as_model
from distimvh.errors import InputError
from distimvh.index import changes
from distimvh.index.build import build, code_settings, model_settings
from distimvh.index.compact import compact
from distimvh.index.handle import Handle
from distimvh.index.links import open_like
from distimvh.index.queries import StoredRows, stored_rows
from distimvh.index.search import Request, search
from distimvh.index.vacuum import vacuum
from distimvh.index.verify import Verified, verify
from distimvh.index.within import too_many, within
from distimvh.limits import MAX_MATCHES, check_result_size, whole_number
from distimvh.locations import PathLike, locate
from distimvh.results.hits import Hits, Matches, join
from distimvh.runners import make_runner
from distimvh.sources.base import Source
from distimvh.sources.codes import as_codes
from distimvh.sources.vectors import as_queries, as_vectors

if TYPE_CHECKING:
    from distimvh.results.records import Records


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
        items: Any = None,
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
        `items` is a table with one row per vector: an `id` column and any others.
        """
        vectors, model, runner = as_vectors(source), as_model(model), make_runner(client, n_threads, deadline)
        settings = model_settings(model, view, metric, vectors)
        return cls(
            build(
                vectors, locate(path), settings, model, runner, items=items, shard_rows=shard_rows, overwrite=overwrite
            )[0]
        )

    @classmethod
    def from_codes(
        cls,
        codes: Any,
        path: PathLike,
        *,
        n_bits: int | None = None,
        items: Any = None,
        shard_rows: int | None = None,
        overwrite: bool = False,
        client: Any = None,
        n_threads: int | None = None,
        deadline: float | None = None,
    ) -> Self:
        """Index codes that were made elsewhere. The index has no model, so it is queried and added to with codes.

        Codes are uint8 rows of packed bits, int8 rows (sentence-transformers' `binary`), boolean rows, 64-bit
        integers or hexadecimal strings. `n_bits` is needed only where packed bytes end in padding.
        """
        source, runner = as_codes(codes, n_bits), make_runner(client, n_threads, deadline)
        return cls(
            build(
                source,
                locate(path),
                code_settings(source),
                None,
                runner,
                items=items,
                shard_rows=shard_rows,
                overwrite=overwrite,
            )[0]
        )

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

    def search(
        self,
        queries: Any = None,
        k: int = 10,
        *,
        view: str | None = None,
        rerank: int | None = None,
        probes: int | None = None,
        where: Any = None,
        columns: str | Sequence[str] | None = None,
        ids: Any = None,
        rows: Any = None,
    ) -> Hits:
        """The k nearest rows of each query, by (Hamming distance, row).

        Parameters
        ----------
        view : str, default the index's own
            The view that the queries come from.
        rerank : int
            Take this many by Hamming distance, and order them by (distance, row) in the index's metric.
        probes : int, default 1 in 64
            For imh-cells, the cells that each query visits. Rows are then ranked by their estimated distance.
        where : pyarrow expression, text such as "year>2020", or a list of them
            Only rows whose items pass are ranked.
        columns : names of item columns to return beside the ids
        ids, rows
            Stored items to use in place of `queries`. Each is left out of its own results.
        """
        return self._search(Request(self._queries(queries, ids, rows), view, where, columns), k, rerank, probes)

    def search_codes(
        self, codes: Any, k: int = 10, *, where: Any = None, columns: str | Sequence[str] | None = None
    ) -> Hits:
        """Like `search`, for queries that are codes already, in any form that `from_codes` takes."""
        return self._search(Request(as_codes(codes, self.n_bits), None, where, columns), k)

    def within(
        self,
        queries: Any = None,
        radius: int = 2,
        *,
        view: str | None = None,
        where: Any = None,
        columns: str | Sequence[str] | None = None,
        ids: Any = None,
        rows: Any = None,
        codes: Any = None,
        max_matches: int = MAX_MATCHES,
    ) -> Matches:
        """Every row at Hamming distance `radius` or less. More than `max_matches` in all is an error.

        Queries are as in `search`, or `codes`. An index without a model takes `queries` as codes too.
        """
        if codes is not None and (queries is not None or ids is not None or rows is not None):
            raise InputError("give one of queries, codes, ids and rows")
        if codes is not None or (queries is not None and self._handle.manifest.settings.model is None):
            queries = as_codes(queries if codes is None else codes, self.n_bits)
        request, parts = Request(self._queries(queries, ids, rows), view, where, columns), []
        for part in within(self._handle, request, radius, max_matches):
            parts.append(part)
            if sum(len(part.rows) for part in parts) > max_matches:
                raise too_many(max_matches)
        return join(parts)

    def get(self, *, ids: Any = None, rows: Any = None) -> "Records":
        """The codes and items of these ids or rows, in the order given."""
        from distimvh.index.records import Selection, get

        return get(self._handle.snapshot, Selection(ids, rows))

    def add(
        self,
        source: Any,
        *,
        items: Any = None,
        upsert: bool = False,
        batch: str | None = None,
        shard_rows: int | None = None,
    ) -> int:
        """Append a source, encoded by the index's own model. Returns the number of rows added.

        An id that exists is an error unless `upsert`, which deletes its old row. Adding the same content and items
        again does nothing while all those rows live. A `batch` key replaces that rule: each is applied once, ever.
        """
        return changes.add(
            self._handle, *changes.open_batch(self._handle, source, items), upsert, batch, shard_rows
        ).rows

    def delete(self, *, ids: Any = None, rows: Any = None, missing_ok: bool = False) -> int:
        """Delete by id or by row, and return how many went. Other rows keep their numbers."""
        from distimvh.index.records import Selection

        return changes.delete(self._handle, Selection(ids, rows), missing_ok).rows

    def compact(self, *, shard_rows: int | None = None) -> None:
        """Merge small segments and drop deleted rows. No answer changes; `vacuum` then frees the space."""
        compact(self._handle, shard_rows)

    def vacuum(self, older_than: str | float | timedelta = "7d") -> int:
        """Remove the files of versions that were replaced this long ago (a number is seconds).

        Returns the bytes freed.
        """
        return vacuum(self._handle, older_than)

    def relink(self, *sources: Any) -> None:
        """Record where source files have moved to. They are read once, and matched to batches by content."""
        changes.relink(self._handle, [open_like(self._handle.manifest.settings, source) for source in sources])

    def export(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the live codes in row order: to Parquet with their rows and items, or to NAME.npy.

        Beside that go NAME.ids.npy if there are ids, and NAME.rows.npy if rows have been deleted.
        """
        from distimvh.index.export import export

        export(self._handle.snapshot, locate(path), overwrite)

    def verify(self, *, repair: bool = False) -> Verified:
        """Read every file of this version. Raises `DamagedError`, naming each that is missing or changed.

        With `repair`, damaged codes are first encoded again from their sources.
        """
        return verify(self._handle, repair)

    def _queries(self, queries: Any, ids: Any, rows: Any) -> Source | StoredRows:
        if sum(given is not None for given in (queries, ids, rows)) != 1:
            raise InputError("give one of queries, ids and rows")
        return stored_rows(self._handle.snapshot, ids, rows) if queries is None else as_queries(queries)

    def _search(self, request: Request, k: int, rerank: int | None = None, probes: int | None = None) -> Hits:
        check_result_size(len(request.queries), min(whole_number("k", k), len(self)))
        return join(list(search(self._handle, request, k, rerank, probes)))
