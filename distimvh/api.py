"""`Index`, the public face of training, building, searching and changing."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self, overload

import numpy as np

from distimvh.encoding.model import Model, as_model
from distimvh.errors import InputError
from distimvh.index.handle import Handle
from distimvh.index.originals.content import open_like
from distimvh.index.originals.reading import codes_for, rows_for, vectors_for
from distimvh.index.pickling import PackedHandle
from distimvh.index.search import pipeline
from distimvh.index.search.options import LookupOptions, SearchOptions
from distimvh.index.search.plan import Request
from distimvh.index.search.requests import EVERY_ROW, make_request, open_lookup_queries, open_queries
from distimvh.index.upkeep.vacuum import vacuum
from distimvh.index.upkeep.verify import Verified, verify
from distimvh.index.write.add import AddOptions, add
from distimvh.index.write.build import build
from distimvh.index.write.compact import compact
from distimvh.index.write.given_items import first_vectors
from distimvh.index.write.relink import relink
from distimvh.index.write.restore import restore
from distimvh.index.write.transaction import Outcome
from distimvh.limits import MAX_MATCHES
from distimvh.locations import PathLike, locate
from distimvh.results.hits import Hits, Matches
from distimvh.runners import make_runner
from distimvh.runners.deadline import obeys_deadline, obeys_own_deadline
from distimvh.sources.advice import opening_again
from distimvh.sources.codes import as_codes
from distimvh.sources.files import in_encoding
from distimvh.sources.vectors import as_vectors

if TYPE_CHECKING:
    from distimvh.results.records import Records


class Index:
    """One version of a stored index. Get an `Index` from `build` or `open`; a write or `refresh` moves it on.

    Work runs on `n_threads` threads (all allowed cores by default), or on the Dask cluster of `client`. A call fails
    after `deadline` seconds in which the storage is down, or the cluster has no workers or finishes no task.

    An `Index` pickles as its absolute path and its version, so tasks such as those of `map_partitions` can use it. The
    copy has no client and none of the arrays that were indexed from memory, and takes one thread unless `n_threads`
    was given.
    """

    def __init__(self, handle: Handle, _outcome: Outcome | None = None) -> None:
        self._handle = handle
        self._outcome = _outcome or Outcome(False)  # Of the last change, for the command line's summary.

    @classmethod
    @obeys_deadline
    def build(
        cls,
        source: Any,
        path: PathLike,
        model: Any = None,
        *,
        method: str | None = None,
        n_bits: int | None = None,
        labels: Any = None,
        sample: int | None = None,
        seed: int = 0,
        view: str | None = None,
        items: Any = None,
        no_items: bool = False,
        metric: str = "l2",
        shard_rows: int | None = None,
        overwrite: bool = False,
        client: Any = None,
        n_threads: int | None = None,
        deadline: float | None = None,
        encoding: str | None = None,
        **params: Any,
    ) -> Self:
        """Encode `source` into a new index at `path`.

        `model` is a fitted hasher, a loaded model or a model file. Without a model, `method` is first trained as by
        `train`, and a rerun reuses the result. The default method is "nearest", an inverted file (IVF) of quantised
        residuals.

        An interrupted build resumes, and a finished build does nothing. A different index at `path` is an error unless
        `overwrite`, which commits a new version. `metric` ("l2", "cosine" or "ip") is the distance between vectors; a
        model that is trained for "cosine" ignores their lengths.

        `items` is a table with one row per vector: an `id` column, other columns, or both. If `source` is a table with
        ids, its own columns are the default items, and `no_items` leaves them behind. `encoding` is that of the text
        files among `source`, `items` and `labels`, if they are not UTF-8.
        """
        source = in_encoding(source, encoding)
        items = in_encoding(items, encoding)
        labels = in_encoding(labels, encoding)
        root, runner = locate(path), make_runner(client, n_threads, deadline)
        if model is not None and method is not None:
            raise InputError("give one of model and method, not both")
        model = None if model is None else as_model(model)
        vectors = first_vectors(source, items, model, view)
        if model is None:
            from distimvh.hashers.methods import DEFAULT_METHOD
            from distimvh.workflows.train import draw_sample, train_for_index

            root.check_commits()
            training = draw_sample(
                vectors,
                method or DEFAULT_METHOD,
                n_bits=n_bits,
                labels=labels,
                sample=sample,
                seed=seed,
                metric=metric,
                params=params,
                runner=runner,
            )
            model = train_for_index(training, root, overwrite)
            del training  # The encoding can use the memory of its sample.
        elif unused := [*params, *_given(n_bits=n_bits, labels=labels, sample=sample)]:
            raise InputError(f"{unused[0]}= is no option of a build with a model; training options go with method=")
        handle, outcome = build(
            vectors,
            root,
            model,
            runner,
            view=view,
            metric=metric,
            items=items,
            no_items=no_items,
            shard_rows=shard_rows,
            overwrite=overwrite,
        )
        return cls(handle, outcome)

    @classmethod
    @obeys_deadline
    def from_codes(
        cls,
        codes: Any,
        path: PathLike,
        *,
        n_bits: int | None = None,
        items: Any = None,
        no_items: bool = False,
        shard_rows: int | None = None,
        overwrite: bool = False,
        client: Any = None,
        n_threads: int | None = None,
        deadline: float | None = None,
        encoding: str | None = None,
    ) -> Self:
        """Index codes that were made elsewhere. The index has no model, so it is queried and added to with codes.

        Codes are uint8 rows of packed bits, int8 rows (sentence-transformers' `binary`), boolean or ±1 rows, 64-bit
        integers, bytes, or strings of bits or hexadecimal. `n_bits` is needed only where packed bytes end in padding.
        """
        codes, items = in_encoding(codes, encoding), in_encoding(items, encoding)
        source, runner = as_codes(codes, n_bits), make_runner(client, n_threads, deadline)
        options = {"items": items, "no_items": no_items, "shard_rows": shard_rows, "overwrite": overwrite}
        return cls(*build(source, locate(path), None, runner, **options))

    @classmethod
    @obeys_deadline
    def open(
        cls,
        path: PathLike,
        *,
        version: int | None = None,
        sources: Any = None,
        client: Any = None,
        n_threads: int | None = None,
        deadline: float | None = None,
    ) -> Self:
        """Open the newest version of the index at `path`, or an earlier `version` that has not been vacuumed.

        An `Index` that was opened at an earlier version refuses to write, until `restore` or `refresh` moves it on.

        `sources` is a source, or a list of sources, to re-rank from in place of the recorded files. Each source is
        matched to the index's rows by its content.
        """
        handle = Handle.open(path, make_runner(client, n_threads, deadline), version)
        if sources is not None:
            with opening_again():
                for source in sources if isinstance(sources, list | tuple) else [sources]:
                    handle.originals.offered.append(as_vectors(vectors_for(handle.snapshot, source)))
        return cls(handle)

    def __len__(self) -> int:
        return self._handle.manifest.n_rows

    def __repr__(self) -> str:
        manifest = self._handle.manifest
        facts = [f"version {self.version}", f"{len(self):,} rows of {self.n_bits} bits"]
        facts += [manifest.settings.metric or "hamming", "with ids" if self._handle.snapshot.has_ids else "without ids"]
        return f"<Index {self._handle.root}: {', '.join(facts)}>"

    def __getstate__(self) -> PackedHandle:
        return PackedHandle.of(self._handle)

    def __setstate__(self, packed: PackedHandle) -> None:
        self._handle, self._outcome = packed.unpacked(), Outcome(False)

    @property
    def version(self) -> int:
        """The number of the version that this `Index` reads. Each commit adds one."""
        return self._handle.manifest.version

    @property
    def n_bits(self) -> int:
        """The length of a row's code, in bits."""
        return self._handle.manifest.settings.n_bits

    @property
    @obeys_own_deadline
    def model(self) -> Model | None:
        """The model that made the codes, or None for an index of codes that were made elsewhere."""
        return self._handle.snapshot.model if self._handle.manifest.settings.model else None

    @obeys_own_deadline
    def info(self) -> dict[str, Any]:
        """Return what `distimvh info --json` says of this version: rows, model, columns, recent versions and more."""
        from distimvh.workflows.info import describe_index

        return describe_index(self._handle)

    @obeys_own_deadline
    def refresh(self) -> Self:
        """Move to the index's newest version, and return this `Index`."""
        self._handle.refresh()
        return self

    @overload
    def search(self, queries: Any = None, k: int = 10, *, output: None = None, **options: Any) -> Hits: ...
    @overload
    def search(self, queries: Any = None, k: int = 10, *, output: PathLike, **options: Any) -> None: ...

    @obeys_own_deadline  # type: ignore[misc]
    def search(
        self,
        queries: Any = None,
        k: int = 10,
        *,
        view: str | None = None,
        rerank: int | None = None,
        probes: int | None = None,
        recall: float | None = None,
        per: str | None = None,
        positive: str | None = None,
        margin: float | None = None,
        where: Any = None,
        same: str | Sequence[str] | None = None,
        different: str | Sequence[str] | None = None,
        columns: str | Sequence[str] | None = None,
        ids: Any = None,
        rows: Any = None,
        codes: Any = None,
        query_items: Any = None,
        query_columns: str | Sequence[str] | None = None,
        output: PathLike | None = None,
        overwrite: bool = False,
        encoding: str | None = None,
    ) -> Hits | None:
        """Return the k nearest rows of each query, ordered by (estimated or Hamming distance, row).

        Parameters
        ----------
        view : str, default the index's own
            The view that the queries come from.
        rerank : int
            Take this many candidates, and order them by (exact distance, row). For queries of another view, the
            distance is the negated inner product of the two views' real values, which `Model.embed` gives.
        probes : int
            How many inverted lists each query probes (FAISS's `nprobe`), in place of `recall`. For imh-cells, how many
            cells: by default one in 64, and at least 8.
        recall : float, default 0.95
            For "nearest", the share of the true k nearest rows to find, as a mean over queries.
        per : name of an item column
            Return the best row of each of the k best groups, which are the rows that share a value. Each null or NaN
            is a group of its own. `rerank` then counts groups.
        positive, margin : a column of the query items that holds ids or lists of ids; a distance, by default 0
            Return hard negatives: the nearest rows that lie more than `margin` beyond the query's farthest positive.
            A query may have fewer than k, so the result is `Matches`.
        where : pyarrow expression, text such as "year>2020", "kind in a,b", "tags has a" or "meta.lang=de"
            Only rows whose items pass, or pass all of a list of these, are ranked. If no row passes, a warning is
            logged.
        same, different : a name of an item column, or several
            Only rows whose item equals the query's, or differs from it, are ranked. The query's item comes from
            `query_items`, or is a stored row's own. A null equals nothing. Queries may then have fewer than k hits
            each, so the result is `Matches`.
        columns : names of item columns to return beside the ids
        ids, rows
            Stored items to use in place of `queries`. Each item is left out of its own results.
        codes
            Queries that are codes already, as in `search_codes`.
        query_items : a table with a row for each query. The hits carry its `id`, if it has one
        query_columns : names of columns of `query_items`, or of stored queries' own items, to put beside the hits
        encoding : that of `queries` and `query_items`, if they are text files and not UTF-8
        output : a file, or a folder that ends in "/"
            Write the hits there instead of returning them. Tasks write a folder's Parquet parts, and a rerun resumes.
        """
        queries, query_items = in_encoding(queries, encoding), in_encoding(query_items, encoding)
        asked = open_queries(self._handle, view, queries, ids, rows, codes)
        request = make_request(
            self._handle, asked, view, where, columns, query_items, query_columns, same, different, positive
        )
        options = SearchOptions(k, rerank, probes, recall, per, positive, margin)
        if output is None:
            return pipeline.gather(options.plan(self._handle, request))
        self._write(request, options, output, overwrite)
        return None

    @obeys_own_deadline
    def iter_search(
        self,
        queries: Any = None,
        k: int = 10,
        *,
        view: str | None = None,
        rerank: int | None = None,
        probes: int | None = None,
        recall: float | None = None,
        per: str | None = None,
        positive: str | None = None,
        margin: float | None = None,
        where: Any = None,
        same: str | Sequence[str] | None = None,
        different: str | Sequence[str] | None = None,
        columns: str | Sequence[str] | None = None,
        ids: Any = None,
        rows: Any = None,
        codes: Any = None,
        query_items: Any = None,
        query_columns: str | Sequence[str] | None = None,
        encoding: str | None = None,
    ) -> Iterator[Hits]:
        """Yield the hits of `search` a batch of queries at a time, in order, so that memory stays bounded.

        All batches come from the version that this `Index` reads at the time of the call.
        """
        queries, query_items = in_encoding(queries, encoding), in_encoding(query_items, encoding)
        asked = open_queries(self._handle, view, queries, ids, rows, codes)
        request = make_request(
            self._handle, asked, view, where, columns, query_items, query_columns, same, different, positive
        )
        options = SearchOptions(k, rerank, probes, recall, per, positive, margin)
        return pipeline.run(options.plan(self._handle, request))

    @obeys_own_deadline
    def search_codes(
        self,
        codes: Any,
        k: int = 10,
        *,
        per: str | None = None,
        where: Any = None,
        columns: str | Sequence[str] | None = None,
    ) -> Hits:
        """Search as `search` does, with queries that are codes already, in any form that `from_codes` takes."""
        request = make_request(self._handle, codes_for(self._handle.snapshot, codes), where=where, columns=columns)
        return pipeline.gather(SearchOptions(k, per=per).plan(self._handle, request))

    @overload
    def within(
        self, queries: Any = None, radius: int | None = None, *, output: None = None, **options: Any
    ) -> Matches: ...
    @overload
    def within(self, queries: Any = None, radius: int | None = None, *, output: PathLike, **options: Any) -> None: ...

    @obeys_own_deadline  # type: ignore[misc]
    def within(
        self,
        queries: Any = None,
        radius: int | None = None,
        *,
        max_distance: float | None = None,
        k: int | None = None,
        recall: float | None = None,
        view: str | None = None,
        where: Any = None,
        same: str | Sequence[str] | None = None,
        different: str | Sequence[str] | None = None,
        columns: str | Sequence[str] | None = None,
        ids: Any = None,
        rows: Any = None,
        codes: Any = None,
        query_items: Any = None,
        query_columns: str | Sequence[str] | None = None,
        max_matches: int = MAX_MATCHES,
        output: PathLike | None = None,
        overwrite: bool = False,
        encoding: str | None = None,
    ) -> Matches | None:
        """Return the rows within `max_distance` of each query, or within `radius` bits of its code. Both are inclusive.

        `max_distance` is for the default method, "nearest", and is in the index's metric. Distances are confirmed in
        the source, so a row may be missed but none is too far; without the source they are estimates. `recall` is the
        share of the pairs to find, by default 0.99. With `k`, a query keeps only the k nearest of its rows.

        `radius` (by default 2) is for Hamming codes. An index without a model takes `queries` as codes too.

        More than `max_matches` in all is an error; with `output`, that limit holds for each batch. The other options
        are as in `search`.
        """
        queries, query_items = in_encoding(queries, encoding), in_encoding(query_items, encoding)
        asked = open_lookup_queries(self._handle, view, queries, ids, rows, codes)
        request = make_request(self._handle, asked, view, where, columns, query_items, query_columns, same, different)
        options = LookupOptions(radius, max_distance, k, recall, max_matches)
        if output is None:
            return pipeline.gather_matches(options.plan(self._handle, request), max_matches)
        self._write(request, options, output, overwrite)
        return None

    @obeys_own_deadline
    def iter_within(
        self,
        queries: Any = None,
        radius: int | None = None,
        *,
        max_distance: float | None = None,
        k: int | None = None,
        recall: float | None = None,
        view: str | None = None,
        where: Any = None,
        same: str | Sequence[str] | None = None,
        different: str | Sequence[str] | None = None,
        columns: str | Sequence[str] | None = None,
        ids: Any = None,
        rows: Any = None,
        codes: Any = None,
        query_items: Any = None,
        query_columns: str | Sequence[str] | None = None,
        max_matches: int = MAX_MATCHES,
        encoding: str | None = None,
    ) -> Iterator[Matches]:
        """Yield the matches of `within` a batch of queries at a time. `max_matches` holds for each batch."""
        queries, query_items = in_encoding(queries, encoding), in_encoding(query_items, encoding)
        asked = open_lookup_queries(self._handle, view, queries, ids, rows, codes)
        request = make_request(self._handle, asked, view, where, columns, query_items, query_columns, same, different)
        options = LookupOptions(radius, max_distance, k, recall, max_matches)
        return pipeline.run(options.plan(self._handle, request))

    @overload
    def graph(self, k: int = 15, *, output: None = None, **options: Any) -> Hits: ...
    @overload
    def graph(self, k: int = 15, *, output: PathLike, **options: Any) -> None: ...

    @obeys_own_deadline  # type: ignore[misc]
    def graph(
        self,
        k: int = 15,
        *,
        rerank: int | None = None,
        probes: int | None = None,
        recall: float | None = None,
        where: Any = None,
        same: str | Sequence[str] | None = None,
        different: str | Sequence[str] | None = None,
        columns: str | Sequence[str] | None = None,
        output: PathLike | None = None,
        overwrite: bool = False,
    ) -> Hits | None:
        """Return the k nearest other rows of every live row, in row order.

        `Hits.query_rows` names the row of each line, and `Hits.to_sparse` gives the graph as a matrix. `where` limits
        both the rows and their neighbours, and `columns` are given for both. The other options are as in `search`.
        """
        from distimvh.jobs.graph import make_graph

        options = {"rerank": rerank, "probes": probes, "recall": recall}
        request = make_request(self._handle, EVERY_ROW, where=where, columns=columns, same=same, different=different)
        return make_graph(self._handle, k, request, options, output, overwrite)

    @obeys_own_deadline
    def outliers(
        self,
        k: int = 10,
        *,
        rerank: int | None = None,
        probes: int | None = None,
        recall: float | None = None,
        where: Any = None,
        columns: str | Sequence[str] | None = None,
        output: PathLike | None = None,
        overwrite: bool = False,
    ) -> Any:
        """Score each live row by its mean distance to its k nearest others. Returns a pyarrow table: row, id, score.

        `where` limits both the rows and their neighbours. The other options are as in `search`.
        """
        from distimvh.jobs.outliers import score_outliers

        options = {"rerank": rerank, "probes": probes, "recall": recall}
        return score_outliers(self._handle, k, where, columns, options, output, overwrite)

    @obeys_own_deadline
    def classify(
        self,
        queries: Any = None,
        *,
        label: str,
        k: int = 15,
        rerank: int | None = None,
        probes: int | None = None,
        recall: float | None = None,
        where: Any = None,
        columns: str | Sequence[str] | None = None,
        query_items: Any = None,
        query_columns: str | Sequence[str] | None = None,
        output: PathLike | None = None,
        overwrite: bool = False,
        encoding: str | None = None,
    ) -> Any:
        """Let the k nearest rows that have a value in the column `label` vote. The nearest voter decides a tie.

        Returns a pyarrow table: query, predicted and confidence, which is the winner's share of the votes. Without
        `queries`, each live row is judged by the others: row, id, label, predicted and confidence. `where` limits both
        those rows and the voters. The other options are as in `search`.
        """
        from distimvh.jobs.classify import classify

        queries, query_items = in_encoding(queries, encoding), in_encoding(query_items, encoding)
        if queries is None and (query_items is not None or query_columns):
            raise InputError("--query-items and --query-columns go with queries; for stored rows use --columns")
        asked = EVERY_ROW if queries is None else open_queries(self._handle, None, queries)
        request = make_request(
            self._handle, asked, where=where, columns=columns, query_items=query_items, query_columns=query_columns
        )
        options = {"rerank": rerank, "probes": probes, "recall": recall}
        return classify(self._handle, request, label, k, options, output, overwrite)

    @obeys_own_deadline
    def duplicates(
        self,
        max_distance: float | None = None,
        *,
        radius: int | None = None,
        where: Any = None,
        since: int | None = None,
        keep_highest: str | None = None,
        keep_lowest: str | None = None,
        same: str | Sequence[str] | None = None,
        columns: str | Sequence[str] | None = None,
        delete: bool = False,
        max_drop: float = 0.5,
        output: PathLike | None = None,
        overwrite: bool = False,
    ) -> Any:
        """Find the rows near a kept, earlier row. Returns a pyarrow table: row, id, kept_row, kept_id and distance.

        Parameters
        ----------
        max_distance : float
            In the index's metric, for "nearest". Distances are exact, or estimates if the source is gone.
        radius : int
            In bits, for codes in one Hamming space.
        where : a filter as in `search`, which limits the rows
        since : a version
            Check only the rows that were added after this version, and take all older live rows as kept.
        keep_highest, keep_lowest : name of an item column
            Take the rows in this column's order, so that the best copy is kept. Nulls come last, and ties go by row.
        same : names of item columns
            Only rows that are equal in these columns are duplicates of each other. A null equals nothing.
        columns : names of item columns to return, for the dropped row as NAME and for the kept row as kept_NAME
        delete : bool
            Also delete the duplicates, in one commit.
        max_drop : float
            The largest share of the live rows that `delete` may remove. More is an error, and nothing is deleted.
        output : a file, or a folder that ends in "/"
            Write the table there, and return None.
        """
        from distimvh.jobs.duplicates.job import find_duplicates

        if delete:
            self._handle.check_pin()
        limits = {"max_distance": max_distance, "radius": radius, "where": where, "since": since}
        limits |= {"keep_highest": keep_highest, "keep_lowest": keep_lowest, "same": same, "columns": columns}
        deletion: dict[str, Any] = {"delete": delete, "max_drop": max_drop}
        return find_duplicates(self._handle, **limits, **deletion, output=output, overwrite=overwrite).table

    @obeys_own_deadline
    def cluster(
        self,
        k: int | None = None,
        *,
        max_distance: float | None = None,
        min_size: int | None = None,
        centroids: PathLike | None = None,
        where: Any = None,
        columns: str | Sequence[str] | None = None,
        output: PathLike | None = None,
        overwrite: bool = False,
    ) -> Any:
        """Group the live rows, largest cluster first. Returns a pyarrow table: row, id, cluster and distance.

        `k` runs k-means, and `centroids` names a .npy file for its centroids. `max_distance` finds communities instead:
        at least `min_size` rows (by default 10) within that distance of a central row. A row in none has a null
        cluster. `where` and `columns` are as in `search`, and `output` as in `duplicates`.
        """
        from distimvh.jobs.clusters.job import find_clusters

        method: dict[str, Any] = {"k": k, "max_distance": max_distance, "min_size": min_size, "centroids": centroids}
        table, _ = find_clusters(
            self._handle, **method, where=where, columns=columns, output=output, overwrite=overwrite
        )
        return table

    @obeys_own_deadline
    def sample(
        self,
        n: int,
        *,
        seed: int = 0,
        where: Any = None,
        columns: str | Sequence[str] | None = None,
        output: PathLike | None = None,
        overwrite: bool = False,
    ) -> Any:
        """Draw n live rows evenly from k-means clusters. Returns a pyarrow table in row order: row, id and cluster.

        Within a cluster, rows far from their centroids are likelier. If there are no more than n rows, all are drawn.
        The other options are as in `cluster`.
        """
        from distimvh.jobs.clusters.sample import draw_sample

        sink: dict[str, Any] = {"columns": columns, "output": output, "overwrite": overwrite}
        return draw_sample(self._handle, n=n, seed=seed, where=where, **sink)[0]

    @obeys_own_deadline
    def get(self, *, ids: Any = None, rows: Any = None, where: Any = None) -> "Records":
        """Return the codes and items of `ids` or `rows`, in the order given; or of the rows that pass `where`."""
        from distimvh.index.rows.fetch import fetch_records

        snapshot, found = self._handle.snapshot, self._handle.live_rows(ids=ids, rows=rows, where=where)
        with snapshot.reading():
            return fetch_records(snapshot, found, self._handle.kind.fetch(snapshot, found))

    @obeys_own_deadline
    def vectors(self, *, ids: Any = None, rows: Any = None, where: Any = None) -> np.ndarray:
        """Return the source's vectors of the rows that `get` would return, with their own type and values."""
        from distimvh.jobs.source_vectors import check_has_vectors

        check_has_vectors(self._handle)
        found, vectors = self._handle.live_rows(ids=ids, rows=rows, where=where), self._handle.vectors()
        with self._handle.snapshot.reading():
            return vectors.as_stored(found, vectors.dtype(found))

    @obeys_own_deadline
    def add(
        self,
        source: Any,
        *,
        items: Any = None,
        upsert: bool = False,
        batch: str | None = None,
        shard_rows: int | None = None,
        sync: bool = False,
        max_drop: float = 0.5,
        encoding: str | None = None,
    ) -> int:
        """Append `source`, encoded by the index's own model, and return the number of rows added.

        An id that exists is an error unless `upsert`, which deletes the id's old row. Adding the same vectors and items
        again does nothing while all their rows are live. A `batch` key replaces that rule: each key is applied once,
        ever.

        From a folder, only the files that the index lacks are added. `sync` also drops the rows of files that are gone
        or rewritten, and fails if those rows are more than `max_drop` of all rows.
        """
        source, items = in_encoding(source, encoding), in_encoding(items, encoding)
        self._outcome = add(self._handle, source, items, AddOptions(upsert, batch, shard_rows, sync, max_drop))
        return self._outcome.rows

    @obeys_own_deadline
    def delete(
        self,
        *,
        ids: Any = None,
        rows: Any = None,
        where: Any = None,
        missing_ok: bool = False,
        encoding: str | None = None,
    ) -> int:
        """Delete rows by id, number or filter, and return how many were deleted. Other rows keep their numbers."""
        from distimvh.index.rows.selection import select
        from distimvh.index.write.delete import delete

        ids = ids if isinstance(ids, str) else in_encoding(ids, encoding)  # Text is one id, and a `Path` a file.
        self._outcome = delete(self._handle, select(self._handle.runner, ids=ids, rows=rows, where=where), missing_ok)
        return self._outcome.rows

    @obeys_own_deadline
    def compact(self, *, shard_rows: int | None = None, min_deleted: float = 0.0) -> None:
        """Drop deleted rows and merge small shards. No answer changes; `vacuum` then frees the disk space.

        Deleted rows cause their shard to be rewritten only if they are at least the share `min_deleted` of it. For
        "nearest", the share is taken over all rows whose inverted lists are stored together, such as the rows of one
        build.
        """
        self._outcome = compact(self._handle, shard_rows, min_deleted)

    @obeys_own_deadline
    def retrain(
        self,
        model: Any = None,
        *,
        method: str | None = None,
        n_bits: int | None = None,
        labels: Any = None,
        sample: int | None = None,
        seed: int | None = None,
        view: str | None = None,
        shard_rows: int | None = None,
        encoding: str | None = None,
        **params: Any,
    ) -> None:
        """Encode the live rows again from their sources, with `model` or with a model trained on a sample of the rows.

        Training keeps the present model's method and settings, except for the settings given. `labels` has an entry for
        each row number. Row numbers, ids, items, deletions and the metric stay. An interrupted call resumes.
        """
        from distimvh.workflows.retrain import retrain_index

        self._handle.check_pin()
        labels = in_encoding(labels, encoding)
        training = _given(method=method, n_bits=n_bits, labels=labels, sample=sample, seed=seed) | params
        self._outcome = retrain_index(self._handle, model, training, view=view, shard_rows=shard_rows)

    @obeys_own_deadline
    def restore(self, version: int) -> None:
        """Undo every change after `version`, in a new commit. `info` lists the versions that no vacuum has removed.

        The rows, items, model and recorded sources are those of `version` again. An add that was undone can be made
        again, and its rows then get new numbers. A restore can itself be undone by another.
        """
        self._outcome = restore(self._handle, version)

    @obeys_own_deadline
    def vacuum(self, older_than: str | float | timedelta = "7d") -> int:
        """Remove the files of versions that were replaced at least `older_than` ago, and return the bytes freed.

        The age is text such as "7d", a `timedelta`, or a number of seconds.
        """
        return vacuum(self._handle, older_than)

    @obeys_own_deadline
    def relink(self, *sources: Any) -> None:
        """Record where source files have moved to. Each source is read once, and matched to its rows by content."""
        snapshot = self._handle.snapshot
        with opening_again():
            opened = [open_like(snapshot.manifest.settings, rows_for(snapshot, source)) for source in sources]
        self._outcome = relink(self._handle, opened)

    @obeys_own_deadline
    def export(self, path: PathLike, *, vectors: bool = False, where: Any = None, overwrite: bool = False) -> list[str]:
        """Write the live codes in row order, and return the names of the files written.

        A Parquet file also holds the row numbers and items. Beside NAME.npy go NAME.ids.npy if the index has ids, and
        NAME.rows.npy if rows have been deleted.

        With `vectors`, `path` is a folder. Tasks fill it with Parquet parts that hold the items and the source's
        vectors of the rows that pass `where`, and a rerun resumes.
        """
        from distimvh.index.upkeep.export import export

        if vectors:
            from distimvh.jobs.export_vectors import export_vectors

            return [str(file) for file in export_vectors(self._handle, path, where, overwrite)]
        if where is not None and not (isinstance(where, list | tuple) and not where):
            raise InputError("--where (where=) goes with --vectors (vectors=True); codes are exported whole")
        return [str(file) for file in export(self._handle, locate(path), overwrite)]

    @obeys_own_deadline
    def verify(self, *, repair: bool = False) -> Verified:
        """Read every file of this version. Raises `DamagedError`, which names each missing or changed file.

        With `repair`, damaged codes are first encoded again from their sources.
        """
        return verify(self._handle, repair)

    @property
    def _deadline(self) -> float | None:
        return self._handle.runner.deadline

    def _write(
        self, request: Request, options: SearchOptions | LookupOptions, output: PathLike, overwrite: bool
    ) -> None:
        from distimvh.jobs.searches import write_search

        self._outcome = Outcome(False, write_search(self._handle, request, options, output, overwrite))


def _given(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}
