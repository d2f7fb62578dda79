"""`cluster` and `sample` on the glosses and GIST, beside other k-means and the quadratic method.

One thread, and CPU time. Our times include the build, and come after a small run that loads the kernels.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from pyarrow import parquet
from scipy.sparse import csr_array
from scipy.stats import entropy

from benchmarks.common import against, blas_kernels, folder_from, in_process, load, show, texmex
from distimvh import Index
from distimvh.sources.vectors import as_vectors

K, DISTANCE, MIN_SIZE, N_SAMPLED = 1000, 0.25, 10, 1000
QUADRATIC_ROWS = 40_000  # The quadratic method is timed, and the members are compared, on so many rows.
PEERS = ("superkmeans", "rabitqlib", "faiss")  # The first two are measured if they are installed.
Run = dict[str, Any]


def glosses() -> np.ndarray:
    return np.load(folder_from("DISTIMVH_EMBEDDINGS") / "glosses.npy")


def timed_job(source: Path, metric: str, job: Callable[[Index], Any]) -> tuple[Any, float, float]:
    """A job's table; and the seconds of the build and the job, and of the job alone."""
    with tempfile.TemporaryDirectory() as folder:
        np.save(few := Path(folder, "few.npy"), as_vectors(source).take(np.arange(5000)))
        for file in (few, source):
            start = time.process_time()
            index = Index.build(file, Path(folder, file.stem), metric=metric, n_threads=1)
            built = time.process_time()
            table = job(index)
        return table, time.process_time() - start, time.process_time() - built


def ours(X: np.ndarray, job: Callable[[Index], Any]) -> tuple[Any, float, float]:
    """`timed_job` for some of the glosses."""
    with tempfile.TemporaryDirectory() as folder:
        np.save(source := Path(folder, "all.npy"), X)
        return timed_job(source, "cosine", job)


def objective(source: Path, clusters: np.ndarray) -> float:
    """The mean squared distance of a row from its cluster's mean."""
    vectors, squares = as_vectors(source), 0.0
    sums = np.zeros((K, vectors.dim))
    for first, block in vectors.blocks():
        own, rows = clusters[first : first + len(block)], block.astype(np.float64)
        sums += csr_array((np.ones(len(own)), own, np.arange(len(own) + 1)), shape=(len(own), K)).T @ rows
        squares += np.vdot(rows, rows)
    explained = np.square(sums).sum(axis=1) / np.maximum(np.bincount(clusters, minlength=K), 1)
    return float((squares - explained.sum()) / len(clusters))


def peer(name: str, source: str) -> Run:
    """The k-means of one of `PEERS` at its defaults, with its assignment of every row. Loading is not timed."""
    X, module = load(Path(source)), import_module(name)
    start = time.process_time()
    if name == "faiss":
        (model := module.Kmeans(X.shape[1], K)).train(X)
        clusters = model.assign(X)[1]
    elif name == "rabitqlib":
        (model := module.RaBitQKMeans(X.shape[1], K)).train(X)
        clusters = model.assignments
    else:
        model = module.SuperKMeans(n_clusters=K, dimensionality=X.shape[1])
        clusters = model.assign_training_points(X, model.train(X))
    seconds = time.process_time() - start
    return {"side": name, "seconds": seconds, "objective": objective(Path(source), clusters.ravel().astype(np.int64))}


def own_kmeans(source: Path, metric: str) -> Run:
    table, seconds, alone = timed_job(source, metric, lambda index: index.cluster(K))
    reached = objective(source, table["cluster"].to_numpy())
    return {"side": "distimvh", "seconds": seconds, "objective": reached, "without the build": alone}


def race(title: str, source: Path, metric: str) -> None:
    own = own_kmeans(source, metric)
    environment = {"OPENBLAS_CORETYPE": blas_kernels()[-1], "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    installed = [name for name in PEERS if find_spec(name)]
    theirs = [in_process("benchmarks.clusters", "peer", name, source, env=environment) for name in installed]
    show(title, [own, *theirs])
    (faiss,) = (each for each in theirs if each["side"] == "faiss")
    speed = {"what": "speed over FAISS's"} | against(faiss["seconds"] / own["seconds"], 3)
    loss = {"what": "objective over FAISS's"} | against(own["objective"] / faiss["objective"], ceiling=1.01)
    show(title, [speed, loss])


def kmeans() -> None:
    race("k-means on the glosses", folder_from("DISTIMVH_EMBEDDINGS") / "glosses.npy", "cosine")


def kmeans_gist() -> None:
    race("k-means on GIST", texmex("base", "DISTIMVH_GIST"), "l2")


def quadratic_communities(X: np.ndarray) -> np.ndarray:
    """Each row's community, or -1, from the products of all pairs of unit rows."""
    near = []
    for start in range(0, len(X), 1024):
        near += map(np.flatnonzero, X[start : start + 1024] @ X.T >= 1 - DISTANCE)
    clusters = np.full(len(X), -1)
    for centre in sorted(range(len(X)), key=lambda row: -len(near[row])):
        if len(members := near[centre][clusters[near[centre]] < 0]) >= MIN_SIZE:
            clusters[members] = centre
    return clusters


def n_pairs(*clusterings: np.ndarray) -> int:
    """The number of pairs of rows that lie together in every one of the clusterings."""
    labels = np.column_stack(clusterings)
    sizes = np.unique(labels[(labels >= 0).all(axis=1)], axis=0, return_counts=True)[1]
    return int((sizes * (sizes - 1) // 2).sum())


def communities() -> None:
    X = glosses()
    _, seconds, alone = ours(X, lambda index: index.cluster(max_distance=DISTANCE, min_size=MIN_SIZE))
    show("communities", [{"side": "distimvh", "seconds": seconds, "without the build": alone}])
    X, factor = X[:QUADRATIC_ROWS], (len(X) / QUADRATIC_ROWS) ** 2
    table = ours(X, lambda index: index.cluster(max_distance=DISTANCE, min_size=MIN_SIZE))[0]
    found = table["cluster"].fill_null(-1).to_numpy()
    start = time.process_time()
    truth = quadratic_communities(X / np.linalg.norm(X, axis=1, keepdims=True))
    theirs: Run = {"side": "quadratic, scaled", "seconds": factor * (time.process_time() - start)}
    show("communities", [theirs | {"communities in the part": len(np.unique(truth)) - 1}])
    rows = [
        {"what": "speed over the quadratic method's"} | against(theirs["seconds"] / seconds, 15),
        {"what": "precision of pairs"} | against(n_pairs(found, truth) / n_pairs(found), 0.95),
        {"what": "recall of pairs"} | against(n_pairs(found, truth) / n_pairs(truth), 0.95),
    ]
    show("communities", rows)


def skews(sizes: np.ndarray) -> dict[str, dict[int, int]]:
    """How many rows to take of each category, in two ways that skew the categories 100 to 1."""
    order, shares = np.argsort(-sizes).tolist(), np.geomspace(1, 0.01, 20)
    falling = (shares * (sizes[order[:20]] / shares).min()).astype(int)
    return {
        "two large categories": {category: 10_000 if rank < 2 else 100 for rank, category in enumerate(order)},
        "20 of falling size": dict(zip(order, falling.tolist(), strict=False)),
    }


def sample() -> None:
    names = parquet.read_table(folder_from("DISTIMVH_EMBEDDINGS") / "glosses.parquet")["category"].to_numpy()
    _, categories, sizes = np.unique(names, return_inverse=True, return_counts=True)
    rng, lines = np.random.default_rng(0), []
    for skew, counts in skews(sizes).items():
        rows = np.sort(np.concatenate([np.flatnonzero(categories == each)[:n] for each, n in counts.items()]))
        with tempfile.TemporaryDirectory() as folder:
            index = Index.build(glosses()[rows], Path(folder, "index"), metric="cosine", n_threads=1)
            tables = [index.sample(N_SAMPLED, seed=seed) for seed in range(3)]
        draws = {
            "distimvh": [rows[table["row"].to_numpy()] for table in tables],
            "uniform": [rng.choice(rows, N_SAMPLED, replace=False) for _ in range(100)],
        }
        for side, drawn in draws.items():
            bits = [entropy(np.bincount(categories[each]), base=2) for each in drawn]
            spread = {"mean": np.mean(bits), "least": min(bits), "most": max(bits)}
            lines.append({"skew": skew, "rows": len(rows), "side": side} | spread)
    show(f"the categories' entropy in bits, in {N_SAMPLED:,} rows", lines)


def main() -> None:
    cases = {case.__name__.replace("_", "-"): case for case in (kmeans, kmeans_gist, communities, sample)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    cases[parser.parse_args().case]()


if __name__ == "__main__":
    main()
