"""The life of an index, which must give the same answers wherever it is stored and whatever runs it."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from helpers import blobs

from distimvh import Index, convert
from distimvh.locations import locate

METHODS = {"nearest": {"max_distance": 0.01}, "itq": {"radius": 0}}  # With what makes two rows duplicates.
N_ROWS, N_COPIES, N_ADDED = 2000, 20, 50


def check_life(place, client=None):
    """Build, search, change and tidy an index of each method below `place`, an empty folder or URL.

    The work runs on the Dask cluster of `client`, or on threads. Each answer must be that of threads on a local disk.
    """
    for method in METHODS:
        answers, expected = _live(f"{place}/{method}", method, client), _local_answers(method)
        for step in expected:
            np.testing.assert_equal(answers[step], expected[step], err_msg=f"{method}: {step}")


@cache
def _local_answers(method):
    with tempfile.TemporaryDirectory() as folder:
        return _live(folder, method, None)


def _ids(start, stop):
    return [str(number) for number in range(start, stop)]


def _live(place, method, client):
    """Each step's answer, by the step's name."""
    vectors = blobs(N_ROWS + 2 * N_ADDED + 30, 32)[0]
    vectors[N_ROWS - N_COPIES : N_ROWS] = vectors[:N_COPIES]
    queries, source, path = vectors[-30:], f"{place}/vectors.zarr", f"{place}/index"
    convert(vectors[:N_ROWS], source)
    index = Index.build(source, path, method=method, items=_ids(0, N_ROWS), shard_rows=700, client=client)

    hits, reranked = index.search(queries), index.search(queries, rerank=50)
    index.search(queries, output=f"{place}/hits/")
    duplicates = index.duplicates(**METHODS[method]).to_pydict()
    assert set(range(N_ROWS - N_COPIES, N_ROWS)) <= set(duplicates["row"])
    answers = {
        "search": (hits.rows, hits.hamming, hits.distances),
        "re-ranked search": (reranked.rows, reranked.distances),
        "search into a folder": _read_parts(f"{place}/hits"),
        "duplicates": duplicates,
    }

    live_ids = _race(place, path, vectors, client)
    answers["racing changes"] = _contents(index.refresh(), live_ids, queries)
    index.compact()
    assert index.vacuum(0) > 0
    index = Index.open(path, client=client)
    index.verify()
    answers["compact and vacuum"] = _contents(index, live_ids, queries)
    np.testing.assert_equal(answers["compact and vacuum"], answers["racing changes"])
    return answers


def _read_parts(folder):
    tables = []
    for name in sorted(locate(folder).children()):
        if name.endswith(".parquet"):
            tables.append(pq.read_table(pa.BufferReader((locate(folder) / name).read())))
    return pa.concat_tables(tables).to_pydict()


def _race(place, path, vectors, client):
    """Make two adds and two deletes at once, all from the same version. Returns the ids that must be left."""
    handles = [Index.open(path, client=client) for _ in range(4)]
    starts = N_ROWS, N_ROWS + N_ADDED
    for start in starts:
        convert(vectors[start : start + N_ADDED], f"{place}/{start}.zarr")
    with ThreadPoolExecutor(len(handles)) as pool:
        changes = [pool.submit(handles.pop().delete, ids=_ids(start, start + 100)) for start in (0, 100)]
        for start in starts:
            changes.append(pool.submit(handles.pop().add, f"{place}/{start}.zarr", items=_ids(start, start + N_ADDED)))
    assert [change.result() for change in changes] == [100, 100, N_ADDED, N_ADDED]
    return _ids(200, N_ROWS + 2 * N_ADDED)


def _contents(index, ids, queries):
    """The codes and the exact neighbours, by id, since row numbers depend on which add won the race."""
    assert len(index) == len(ids)
    hits = index.search(queries, rerank=len(ids))
    return index.get(ids=ids).codes, hits.ids.tolist(), hits.distances
