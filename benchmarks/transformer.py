"""`NeighborsTransformer.fit_transform` on MNIST, beside scikit-learn's own and a warm `PyNNDescentTransformer`.

One thread, CPU time, 15 neighbours, and the recall of 1,000 rows. Every side gets the same float32 array. pynndescent
runs at its defaults and with fewer iterations. Each of its runs is set beside our quickest of at least that recall.
"""

import argparse
import time
from typing import Any

import numpy as np
from sklearn.metrics import pairwise_distances
from sklearn.neighbors import KNeighborsTransformer
from threadpoolctl import threadpool_limits

from benchmarks.common import against, recall, show
from distimvh import NeighborsTransformer
from tests.public_data import load_set

K, N_CHECKED, N_WARMING_ROWS = 15, 1000, 12_000
OUR_TARGETS, THEIR_ITERATIONS = (0.95, 0.98, 0.99, 0.999), (2, 3, None)
OVER_SCIKIT_LEARN, OVER_PYNNDESCENT = 10, 2
Run = dict[str, Any]


class Judge:
    """Times a transformer on X, and checks some lines of its graph against all distances in float64."""

    def __init__(self, X: np.ndarray, metric: str) -> None:
        self.X, self.checked = X, np.random.default_rng(0).choice(len(X), N_CHECKED, replace=False)
        self.distances = pairwise_distances(X[self.checked].astype(np.float64), X.astype(np.float64), metric=metric)
        self.distances[np.arange(N_CHECKED), self.checked] = 0
        self.truth = np.array([line.argpartition(range(K + 1))[1 : K + 1] for line in self.distances])

    def run(self, side: str, transformer: Any) -> Run:
        start = time.process_time()
        graph = transformer.fit_transform(self.X)
        seconds = time.process_time() - start
        rows, distances = (values.reshape(len(self.X), K + 1)[self.checked] for values in (graph.indices, graph.data))
        np.testing.assert_allclose(distances, np.take_along_axis(self.distances, rows, 1), rtol=1e-4, atol=1e-5)
        return {"side": side, "seconds": seconds, "recall": recall(rows, self.truth, K)}


def our_runs(judge: Judge, options: dict[str, Any]) -> list[Run]:
    NeighborsTransformer(**options).fit_transform(judge.X[:N_WARMING_ROWS])
    return [judge.run(f"recall={target}", NeighborsTransformer(recall=target, **options)) for target in OUR_TARGETS]


def pynndescent_runs(judge: Judge, options: dict[str, Any]) -> list[Run]:
    from pynndescent import PyNNDescentTransformer

    PyNNDescentTransformer(**options).fit_transform(judge.X[:N_WARMING_ROWS])
    return [
        judge.run(f"pynndescent, n_iters={n}", PyNNDescentTransformer(n_iters=n, random_state=0, **options))
        for n in THEIR_ITERATIONS
    ]


def lead(ours: list[Run], theirs: Run) -> Run:
    """Our speed over one run of pynndescent's, at no lower a recall."""
    if not (as_good := [run for run in ours if run["recall"] >= theirs["recall"]]):
        return {"over": theirs["side"], "ours": "none reaches its recall"} | against(0, OVER_PYNNDESCENT)
    best = min(as_good, key=lambda run: run["seconds"])
    ratio = theirs["seconds"] / best["seconds"]
    return {"over": theirs["side"], "ours": best["side"]} | against(ratio, OVER_PYNNDESCENT)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--metric", choices=["euclidean", "cosine"], default="euclidean")
    parser.add_argument("--no-scikit-learn", action="store_true", help="leave out its run, which takes minutes")
    arguments = parser.parse_args()
    options = {"n_neighbors": K, "metric": arguments.metric, "n_jobs": 1}
    with threadpool_limits(1):
        judge = Judge(load_set("mnist")[0]["X"].astype(np.float32), arguments.metric)
        ours = our_runs(judge, options)
        show("distimvh", ours)
        theirs = pynndescent_runs(judge, options)
        show("pynndescent", theirs)
        leads = [lead(ours, run) for run in theirs]
        if not arguments.no_scikit_learn:
            exact = judge.run("scikit-learn", KNeighborsTransformer(**options))
            show("scikit-learn", [exact])
            ratio = exact["seconds"] / ours[0]["seconds"]
            leads.append({"over": exact["side"], "ours": ours[0]["side"]} | against(ratio, OVER_SCIKIT_LEARN))
    show("Our speed over theirs", leads)


if __name__ == "__main__":
    main()
