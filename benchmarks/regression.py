"""This checkout's times over another's: `python -m benchmarks.regression OTHER_CHECKOUT [CASE...]`.

The cases are our side of `speed`, `neighbors` and `updates`. Each checkout serves them from a process of its own, the
two take turns, and their answers must agree.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import against, load, random_codes, show, texmex, timed
from distimvh import Index, hamming_search, load_model, train
from distimvh.digests import digest_bytes
from distimvh.runners.connect import local_cluster

N, REPEATS = 1_000_000, 11
Cases = Iterator[tuple[str, Callable[[], Any]]]


def scan(folder: Path) -> Cases:
    codes, queries = random_codes(N, 64, 0), random_codes(1024, 64, 1)
    yield "1,024 queries in memory, k=100", lambda: hamming_search(codes, queries, 100, 1).rows
    yield "50 single queries in memory", lambda: [hamming_search(codes, q, 10, 1).rows for q in queries[:50]]
    index = Index.from_codes(codes, folder / "codes", n_threads=1)
    yield "1,024 queries, k=10", lambda: index.search_codes(queries, 10).rows
    yield "50 single queries", lambda: [index.search_codes(q[None], 10).rows for q in queries[:50]]


def neighbors(folder: Path) -> Cases:
    base, queries = folder.parent / "base.npy", load(texmex("query"))[:4000]
    numbers = itertools.count()
    for method, options in (("itq", {"rerank": 500}), ("imh-cells", {"rerank": 100, "probes": 32})):
        model, asked = load_model(folder.parent / f"{method}.npz"), queries[: 4000 if "probes" in options else 500]
        index = Index.build(base, folder / method, model, n_threads=1)
        yield f"{method}, re-ranked", lambda i=index, q=asked, o=options: i.search(q, **o).rows
        yield f"{method}, 50 single queries", lambda i=index, o=options: [i.search(q, **o).rows for q in queries[:50]]
        yield f"{method}, build", lambda m=model: len(Index.build(base, folder / f"{next(numbers)}", m, n_threads=1))


def nearest(folder: Path) -> Cases:
    base, queries = np.load(folder.parent / "base.npy", "r")[:200_000], load(texmex("query"))[:4000]
    model, numbers = load_model(folder.parent / "nearest.npz"), itertools.count()
    index = Index.build(base, folder / "nearest", model, n_threads=1)
    yield "nearest, 4,000 queries", lambda: index.search(queries).rows
    yield "nearest, 50 single queries", lambda: [index.search(q).rows for q in queries[:50]]
    yield "nearest, a join", lambda: index.within(queries[:1000], max_distance=200).rows
    some = base[:30_000]
    yield "nearest, build", lambda: len(Index.build(some, folder / f"n{next(numbers)}", model, n_threads=1))


def cluster(folder: Path) -> Cases:
    queries = load(texmex("query"))[:2000]
    with local_cluster(2) as client:
        index = Index.build(folder.parent / "base.npy", folder / "dask", folder.parent / "itq.npz", client=client)
        yield "itq, re-ranked on two workers", lambda: index.search(queries, 10, rerank=2000).rows


def updates(folder: Path) -> Cases:
    rng, codes, queries = np.random.default_rng(0), random_codes(N, 64, 0), random_codes(256, 64, 1)
    items = {"id": np.arange(N), "group": rng.integers(0, 100, N)}
    index, numbers = Index.from_codes(codes, folder / "items", items=items, n_threads=1), itertools.count(1)
    yield "1% filter", lambda: index.search_codes(queries, 10, where="group=7").rows
    yield "radius 2", lambda: index.within(codes[:1000], 2).rows
    yield "get 100 ids", lambda: index.get(ids=range(0, N, N // 100)).rows

    def add() -> int:
        ids = np.arange(10_000) + next(numbers) * N
        return Index.open(folder / "items", n_threads=1).add(codes[:10_000], items={"id": ids, "group": ids % 100})

    yield "add 10,000 ids", add
    worn = Index.from_codes(codes, folder / "worn", n_threads=1)
    for seed in range(100):
        worn.add(random_codes(1000, 64, 2 + seed))
    worn.delete(rows=np.flatnonzero(rng.random(len(worn)) < 0.1))
    yield "100 adds and 10% deleted", lambda: worn.search_codes(queries, 100).rows


GROUPS = {group.__name__: group for group in (scan, neighbors, nearest, cluster, updates)}


def serve(folder: str, *groups: str) -> None:
    """Announce each case with a digest of its answer, then time it once for each line of standard input."""
    for name, case in itertools.chain.from_iterable(GROUPS[group](Path(folder)) for group in groups):
        print(json.dumps([name, digest_bytes(np.ascontiguousarray(case()))]), flush=True)
        for _ in range(REPEATS):
            input()
            print(timed(case), flush=True)
        input()


def ask(server: Any) -> str:
    server.stdin.write("\n")
    server.stdin.flush()
    return server.stdout.readline()


def compare_with(other: str, groups: list[str], folder: Path) -> Iterator[dict[str, Any]]:
    np.save(folder / "base.npy", load(texmex("base")))
    for method in ("itq", "imh-cells") if {"neighbors", "cluster"} & set(groups) else ():
        train(folder / "base.npy", method, 128, output=folder / f"{method}.npz")
    if "nearest" in groups:
        train(np.load(folder / "base.npy", "r")[:200_000], "nearest", 1024, output=folder / "nearest.npz")
    with ExitStack() as stack:
        servers = [
            stack.enter_context(
                subprocess.Popen(
                    [sys.executable, "-P", __file__, "--serve", folder / side, *groups],
                    env=os.environ | {"PYTHONPATH": checkout},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
            )
            for side, checkout in (("other", other), ("this", str(Path(__file__).parents[1])))
        ]
        announced = [server.stdout.readline() for server in servers]
        while announced[0]:
            assert announced[0] == announced[1], announced
            before, after = np.min([[float(ask(server)) for server in servers] for _ in range(REPEATS)], axis=0)
            yield {"what": json.loads(announced[0])[0], "other ms": 1e3 * before} | against(
                after / before, ceiling=1.05
            )
            announced = [ask(server) for server in servers]


if __name__ == "__main__":
    if sys.argv[1] == "--serve":
        serve(*sys.argv[2:])
    else:
        with tempfile.TemporaryDirectory() as name:
            show(
                "Time over the other checkout's", list(compare_with(sys.argv[1], sys.argv[2:] or [*GROUPS], Path(name)))
            )
