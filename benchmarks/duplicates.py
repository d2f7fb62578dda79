"""`duplicates` on one thread, training and building included, beside brute force, SemDeDup's way and semhash.

With `--against CHECKOUT`, it compares the CPU time with that of another checkout, such as the last release.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import against, best_times, blas_kernels, folder_from, in_process, peak_gib, show, timed
from benchmarks.corpus import clustered
from distimvh import Index

ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "OPENBLAS_CORETYPE": blas_kernels()[-1]}
LIMITS, RACED = (0.05, 0.1, 0.2), 0.1
Rows = list[dict[str, Any]]
# Run in either checkout. The first search warms up, and each of the others starts from a new index, as a user's does.
CPU_TIMES = """
import json, sys, tempfile, time
from distimvh import Index
file, metric, limit = sys.argv[1:]
for _ in range(3):
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        index = Index.build(file, folder + "/index", metric=metric, n_threads=1)
        built = time.process_time()
        index.duplicates(float(limit))
        print(json.dumps([time.process_time() - built, time.process_time() - start]))
"""


def glosses_file() -> str:
    return str(folder_from("DISTIMVH_EMBEDDINGS") / "glosses.npy")


def ours(file: str, limit: float, metric: str = "cosine") -> Any:
    with tempfile.TemporaryDirectory() as folder:
        return Index.build(file, f"{folder}/index", metric=metric, n_threads=1).duplicates(limit)


def near_pairs(X: np.ndarray, limit: float) -> Iterator[tuple[int, int, float]]:
    """Every row, earlier row and cosine distance within the limit, in order. The rows have unit length."""
    for start in range(0, len(X), 1000):
        products = X[start : start + 1000] @ X[: start + 1000].T
        for row, other in zip(*np.nonzero(products >= 1 - limit), strict=True):
            if other < start + row:
                yield start + int(row), int(other), 1 - float(products[row, other])


def dropped_by_rule(pairs: list[tuple[int, int, float]], limit: float) -> set[int]:
    dropped: set[int] = set()
    for row, other, distance in pairs:
        if distance <= limit and other not in dropped:
            dropped.add(row)
    return dropped


def accuracy() -> Rows:
    X, results = np.load(glosses_file()), []
    pairs = list(near_pairs(X, max(LIMITS)))
    for limit in LIMITS:
        table, truth = ours(glosses_file(), limit), dropped_by_rule(pairs, limit)
        rows, kept = table["row"].to_numpy(), table["kept_row"].to_numpy()
        assert (1 - np.vecdot(X[rows], X[kept], dtype=np.float64)).max() <= limit + 1e-6
        share = len(truth.intersection(rows.tolist())) / len(truth)
        results.append({"what": f"share of the {len(truth):,} rows dropped at {limit}"} | against(share, 0.99))
    return results


def within_clusters(file: str, n_clusters: int) -> np.ndarray:
    """SemDeDup's way: k-means, and then every product within each cluster."""
    import faiss

    X, dropped = np.load(file), []
    kmeans = faiss.Kmeans(X.shape[1], n_clusters, niter=10, spherical=True, seed=0)
    kmeans.train(X)
    clusters = kmeans.index.search(X, 1)[1][:, 0]
    for rows in np.split(np.argsort(clusters, kind="stable"), np.cumsum(np.bincount(clusters))[:-1]):
        members = X[rows]
        dropped.append(rows[np.tril(members @ members.T >= 1 - RACED, -1).any(axis=1)])
    return np.concatenate(dropped)


def semdedup() -> Rows:
    """The peer takes its fastest number of clusters, whatever it then misses."""
    file, counts = glosses_file(), (50, 100, 300)
    sides = [lambda: ours(file, RACED), *(lambda count=count: within_clusters(file, count) for count in counts)]
    own, *others = best_times(*sides, repeats=2)
    count, found = counts[int(np.argmin(others))], set(ours(file, RACED)["row"].to_pylist())
    share = len(found.intersection(within_clusters(file, count).tolist())) / len(found)
    what = f"time ({own:.2f} s) over SemDeDup's way, with {count} clusters, which finds {share:.2f} of ours"
    return [{"what": what} | against(own / min(others), ceiling=1.5)]


def semhash() -> Rows:
    """USearch has no setting for its threads there, so the process is held to one core."""
    import psutil
    from semhash import SemHash

    psutil.Process().cpu_affinity(psutil.Process().cpu_affinity()[-1:])
    X, results = np.load(glosses_file()), []
    records = [str(row) for row in range(len(X))]
    found = ours(glosses_file(), RACED)
    own = timed(lambda: ours(glosses_file(), RACED))
    other = timed(lambda: results.append(SemHash.from_embeddings(X, records, None).self_deduplicate(1 - RACED)))
    assert abs(len(results[0].filtered) / len(found) - 1) < 0.1
    return [{"what": f"speed over semhash, which took {other:.0f} s"} | against(other / own, 30)]


def codes() -> Rows:
    """A hundredth of 10M random codes are copies of earlier ones, with up to three bits changed."""
    rng, n_rows, n_copies = np.random.default_rng(0), 10**7, 10**5
    words, originals = rng.integers(0, 2**64, n_rows, np.uint64), rng.choice(n_rows - n_copies, n_copies, replace=False)
    flips = np.uint64(1) << rng.integers(0, 64, (3, n_copies), np.uint64)
    words[-n_copies:] = words[originals] ^ np.bitwise_or.reduce(flips)
    with tempfile.TemporaryDirectory() as folder:
        tables, packed = [], words.view(np.uint8).reshape(-1, 8)
        seconds = timed(
            lambda: tables.append(Index.from_codes(packed, f"{folder}/i", n_threads=1).duplicates(radius=3))
        )
    rows, kept = tables[0]["row"].to_numpy(), tables[0]["kept_row"].to_numpy()
    assert np.bitwise_count(words[rows] ^ words[kept]).max() <= 3
    assert np.array_equal(kept[rows >= n_rows - n_copies], originals)
    return [{"what": "seconds for radius 3 on 10M codes, with every planted copy found"} | against(seconds)]


def crowded(file: str) -> dict[str, float]:
    ours(file.replace("whole", "small"), 2.0, "l2")
    tables = []
    seconds = timed(lambda: tables.append(ours(file, 2.0, "l2")))
    return {"time": seconds, "memory": peak_gib(), "dropped": len(tables[0])}


def with_near_copies(X: np.ndarray) -> np.ndarray:
    """Replace 200,000 of the rows."""
    rng = np.random.default_rng(0)
    X[rng.choice(len(X), 200_000, replace=False)] = X[0] + rng.normal(0, 0.05, (200_000, X.shape[1]))
    return X


def crowd() -> Rows:
    X = clustered(10**6, 1).astype(np.float32)
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/small.npy", X[:5000])
        np.save(file := f"{folder}/whole.npy", X)
        distinct = in_process(__spec__.name, "crowded", file)
        np.save(file, with_near_copies(X))
        copies = in_process(__spec__.name, "crowded", file)
    assert copies["dropped"] >= 0.99 * 200_000
    return [
        {"what": f"{what} with 200,000 near copies ({copies[what]:.2f}) over that of 1M distinct rows"}
        | against(copies[what] / distinct[what], ceiling=1.5)
        for what in ("time", "memory")
    ]


def cpu_times(checkout: str, *arguments: Any) -> np.ndarray:
    """The least CPU time of `duplicates` in a checkout: alone, and with the build."""
    command, env = [sys.executable, "-P", "-c", CPU_TIMES, *map(str, arguments)], os.environ | {"PYTHONPATH": checkout}
    lines = subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    return np.min([json.loads(line) for line in lines[1:]], axis=0)


def other_checkout(other: str) -> Rows:
    results, this = [], str(Path(__file__).parents[1])
    with tempfile.TemporaryDirectory() as folder:
        np.save(file := f"{folder}/crowd.npy", with_near_copies(clustered(10**6, 1).astype(np.float32)))
        works = {"the glosses": (glosses_file(), "cosine", RACED), "200,000 near copies": (file, "l2", 2.0)}
        for name, work in works.items():
            times = zip(("alone", "with the build"), cpu_times(this, *work), cpu_times(other, *work), strict=True)
            for part, own, theirs in times:
                what = f"CPU time on {name}, {part} ({own:.2f} s), over the other checkout's"
                results.append({"what": what} | against(own / theirs, ceiling=1.2))
    return results


CASES = ("accuracy", "semdedup", "semhash", "codes", "crowd")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help=f"any of {', '.join(CASES)}")
    parser.add_argument("--against", type=os.path.abspath, metavar="CHECKOUT", help="in place of the cases")
    arguments = parser.parse_args()
    if arguments.against:
        show(
            f"against {arguments.against}",
            in_process(__spec__.name, "other_checkout", arguments.against, env=ONE_THREAD),
        )
    for case in [] if arguments.against else arguments.cases:
        show(case, in_process(__spec__.name, case, env=ONE_THREAD))
