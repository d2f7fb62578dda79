"""`graph -k 15` beside a warm pynndescent, on one thread, with training and building. Recall is that of 1,000 rows."""

import argparse
import tempfile
import time
from typing import Any

import numpy as np

from benchmarks.common import against, in_process, recall, show
from benchmarks.neighbor_sets import load_neighbor_set, true_rows
from distimvh import Index

ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "1"}
K, TARGET, N_CHECKED = 15, 0.95, 1000
WIDTHS = (16, 20, 24, 30, 40, 60)  # pynndescent's own k, which trades its time for its recall.


def ours(file: str, metric: str) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        return Index.build(file, f"{folder}/index", metric=metric, n_threads=1).graph(K).rows


def theirs(file: str, width: int) -> np.ndarray:
    """Each row comes first among its own neighbours. The cosine sets have unit rows, so Euclidean order serves."""
    from pynndescent import NNDescent

    return NNDescent(np.load(file), n_neighbors=width, n_jobs=1, random_state=0).neighbor_graph[0]


def without_own(neighbors: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.array([line[line != row][:K] for line, row in zip(neighbors, rows, strict=True)])


def contest(name: str, widths: list[int]) -> list[dict[str, Any]]:
    """Ours, and then each of the peer's widths up to the first that reaches the target."""
    X, _, metric = load_neighbor_set(name)
    checked = np.random.default_rng(0).choice(len(X), N_CHECKED, replace=False)
    truth = without_own(true_rows(X, X[checked], metric, k=K + 1), checked)

    with tempfile.TemporaryDirectory() as folder:
        np.save(small := f"{folder}/small.npy", X[:5000])
        np.save(whole := f"{folder}/whole.npy", X)

        def measure(side: str, function: Any, setting: Any) -> dict[str, Any]:
            function(small, setting)
            start = time.perf_counter()
            neighbors = function(whole, setting)
            seconds = time.perf_counter() - start
            found = without_own(neighbors[checked], checked)
            return {"side": side, "seconds": seconds, "recall": recall(found, truth, K)}

        results = [measure("distimvh", ours, metric)]
        for width in widths:
            results.append(measure(f"pynndescent, {width} neighbours", theirs, width))
            if results[-1]["recall"] >= TARGET:
                break
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=["glosses", "sift"])
    parser.add_argument("--widths", nargs="+", type=int, default=WIDTHS)
    arguments = parser.parse_args()
    for name in arguments.sets:
        results = in_process(__spec__.name, "contest", name, arguments.widths, env=ONE_THREAD)
        show(name, results)
        ratio = against(results[-1]["seconds"] / results[0]["seconds"], 2)
        show(name, [{"what": "recall"} | against(results[0]["recall"], TARGET), {"what": "speed over theirs"} | ratio])
