"""The indexes that `neighbors` compares. Each builds on one thread, and lists the settings that are worth timing."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import recall

TARGET = 0.95
PROBES = (2, 4, 6, 8, 10, 12, 16, 20, 24, 32, 40, 48, 64, 96, 128, 160, 192, 256)
DEPTHS = (10, 15, 20, 30, 40, 50, 60, 80, 100, 130, 160, 200, 300, 400, 600)
Setting = dict[str, Any]


def probes_and_depths(search: Callable[..., np.ndarray], queries: np.ndarray, truth: np.ndarray) -> Iterator[Setting]:
    """For each number of probes, the least depths that reach the target or just pass it, or come as near as any."""
    n_reaching = 0
    for probes in PROBES:
        most = recall(search(queries, probes=probes, rerank=DEPTHS[-2]), truth)
        if most < 0.8:
            continue
        goals = [TARGET - 0.003, TARGET + 0.003] if most >= TARGET else [most - 0.01]
        for depth in DEPTHS:
            reached = recall(search(queries, probes=probes, rerank=depth), truth)
            if reached >= goals[0]:
                yield {"probes": probes, "rerank": depth}
                goals = [goal for goal in goals if goal > reached]
            if not goals or reached >= most:
                break
        n_reaching += most >= TARGET
        if n_reaching == 4:
            return


class Ours:
    def __init__(self, folder: Path, metric: str, method: str) -> None:
        self.name, self.method, self.metric, self.folder, self.path = method, method, metric, folder, folder / method

    def build(self) -> None:
        from distimvh import Index

        Index.build(self.folder / "base.npy", self.path, method=self.method, metric=self.metric, n_threads=1)

    def open(self) -> None:
        from distimvh import Index

        self.index = Index.open(self.path, n_threads=1)

    def search(self, queries: np.ndarray, **setting: Any) -> np.ndarray:
        return self.index.search(queries, 10, **setting).rows

    def settings(self, queries: np.ndarray, truth: np.ndarray) -> Iterator[Setting]:
        """`nearest` has one setting to sweep. With none, it aims a little past the target."""
        if self.method != "nearest":
            return probes_and_depths(self.search, queries, truth)
        swept = [{"recall": target} for target in (0.8, 0.9, 0.93, 0.935, 0.94, 0.945, 0.96, 0.97)]
        return iter([{}, *swept, {"recall": 0.99, "rerank": 20}])


class Faiss:
    """The sets with the cosine metric have unit rows, so the Euclidean order is the same."""

    def __init__(self, folder: Path, metric: str, factory: str) -> None:
        self.name, self.factory, self.folder, self.path = f"FAISS {factory}", factory, folder, folder / factory

    def build(self) -> None:
        import faiss

        X = np.load(self.folder / "base.npy")
        index = faiss.index_factory(X.shape[1], f"{self.factory},RFlat")
        index.train(X[:: -(-len(X) // 100_000)])
        index.add(X)
        self.save = lambda: faiss.write_index(index, str(self.path))

    def open(self) -> None:
        import faiss

        self.index = faiss.read_index(str(self.path))

    def search(self, queries: np.ndarray, probes: int, rerank: int) -> np.ndarray:
        import faiss

        faiss.extract_index_ivf(self.index).nprobe, self.index.k_factor = probes, rerank / 10
        return self.index.search(queries, 10)[1]

    def settings(self, queries: np.ndarray, truth: np.ndarray) -> Iterator[Setting]:
        return probes_and_depths(self.search, queries, truth)


class SymphonyQG:
    def __init__(self, folder: Path, metric: str, degree: str) -> None:
        self.name, self.degree, self.folder, self.path = f"SymphonyQG {degree}", int(degree), folder, folder / degree

    def build(self) -> None:
        from rabitqlib import SymqgIndex

        X = np.load(self.folder / "base.npy")
        index = SymqgIndex(X.shape[1], max_degree=self.degree, seed=0)
        index.add(X, num_threads=1)
        self.save = lambda: index.save(str(self.path))

    def open(self) -> None:
        from rabitqlib import SymqgIndex

        self.index = SymqgIndex.load(str(self.path))

    def search(self, queries: np.ndarray, ef: int) -> np.ndarray:
        return self.index.search(queries, 10, ef_search=ef, num_threads=1)[0]

    def settings(self, queries: np.ndarray, truth: np.ndarray) -> Iterator[Setting]:
        for ef in np.unique(np.round(10 * 1.12 ** np.arange(40))).astype(int).tolist():
            reached = recall(self.search(queries, ef), truth)
            if reached >= 0.85:
                yield {"ef": ef}
            if reached >= 0.98:
                return


KINDS = {"ours": Ours, "faiss": Faiss, "graph": SymphonyQG}
