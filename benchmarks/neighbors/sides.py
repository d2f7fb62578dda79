"""Each library's own calls, on one thread. The cosine sets have unit rows, so Euclidean order serves."""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Search = Callable[[np.ndarray], np.ndarray]
N_WARMING_ROWS, N_SINGLE_QUERIES = 5000, 100


def cpu_timed(function: Callable[[], Any]) -> tuple[Any, float]:
    """The function's result, and the CPU seconds that all threads spent on it."""
    start = time.process_time()
    return function(), time.process_time() - start


def mapped_rows(file: Path) -> np.ndarray:
    """The rows of a `.npy` or `.fvecs` file."""
    if file.suffix == ".npy":
        return np.load(file, "r")
    values = np.memmap(file, np.float32, "r")
    return values.reshape(-1, values[:1].view(np.int32)[0] + 1)[:, 1:]


class Side:
    """An index of the rows in `base`, stored at `path`. `options` go to the library's constructor."""

    def __init__(self, base: Path, metric: str, path: Path, **options: Any) -> None:
        self.base, self.metric, self.path, self.options = base, metric, path, options

    def rows(self) -> np.ndarray:
        return np.array(mapped_rows(self.base), order="C")

    def build(self) -> float:
        """Train, build and store the index, and return the CPU seconds. A peer's reading and writing are not timed."""
        raise NotImplementedError

    def open(self) -> None:
        raise NotImplementedError

    def searcher(self, k: int, **setting: Any) -> Search:
        raise NotImplementedError

    def candidates(self, queries: np.ndarray, probes: int, depth: int) -> np.ndarray:
        """The rows that an inverted file would re-rank, best estimate first."""
        raise NotImplementedError

    def size(self) -> int:
        """The bytes of all that the index stores."""
        return sum(file.stat().st_size for file in (self.path, *self.path.rglob("*")) if file.is_file())

    def batch(self, queries: np.ndarray, k: int, setting: dict[str, Any]) -> tuple[np.ndarray, float]:
        """The hits of one call with all the queries, and its CPU seconds."""
        search = self.searcher(k, **setting)
        return cpu_timed(lambda: search(queries))

    def singly(self, queries: np.ndarray, k: int, setting: dict[str, Any]) -> float:
        """The mean CPU seconds of a call with one query."""
        search, asked = self.searcher(k, **setting), queries[:N_SINGLE_QUERIES, None]
        return cpu_timed(lambda: [search(query) for query in asked])[1] / len(asked)


class Distimvh(Side):
    """The package of any checkout. Its build time includes reading the rows and writing the index."""

    def __init__(self, base: Path, metric: str, path: Path, checkout: Path, **options: Any) -> None:
        super().__init__(base, metric, path, **options)
        sys.path.insert(0, str(checkout))
        import distimvh

        assert Path(distimvh.__file__).is_relative_to(checkout), f"{checkout} holds no distimvh"
        self.Index = distimvh.Index

    def _built(self, base: Path, path: Path) -> Any:
        return self.Index.build(base, path, metric=self.metric, n_threads=1, **self.options)

    def _warm_timed(self, job: Callable[[Path, Path], Any]) -> tuple[Any, float]:
        """Time a job on the rows, after a small run has loaded its kernels."""
        with tempfile.TemporaryDirectory() as folder:
            np.save(few := Path(folder, "rows.npy"), mapped_rows(self.base)[:N_WARMING_ROWS])
            job(few, Path(folder, "index"))
        return cpu_timed(lambda: job(self.base, self.path))

    def build(self) -> float:
        return self._warm_timed(self._built)[1]

    def graph(self, k: int) -> tuple[np.ndarray, float]:
        """Every row's k nearest others, and the CPU seconds with training and building."""
        return self._warm_timed(lambda base, path: self._built(base, path).graph(k).rows)

    def open(self) -> None:
        self.index = self.Index.open(self.path, n_threads=1)

    def searcher(self, k: int, **setting: Any) -> Search:
        return lambda queries: self.index.search(queries, k, **setting).rows

    def candidates(self, queries: np.ndarray, probes: int, depth: int) -> np.ndarray:
        return self.index.search(queries, depth, probes=probes).rows


class Faiss(Side):
    """A factory's index with `RFlat` behind it. The rows of that last stage are counted, but not stored again."""

    def build(self) -> float:
        import faiss

        X = self.rows()
        index = faiss.index_factory(X.shape[1], self.options["factory"])
        sample = np.ascontiguousarray(X[:: -(-len(X) // 100_000)])
        seconds = cpu_timed(lambda: (index.train(sample), index.add(X)))[1]
        faiss.write_index(index, str(self.path))
        return seconds

    def size(self) -> int:
        return super().size() + mapped_rows(self.base).nbytes

    def open(self) -> None:
        import faiss

        self.first_stage, X = faiss.read_index(str(self.path)), mapped_rows(self.base)
        flat = faiss.IndexFlatL2(X.shape[1])  # Filled in place, since `add` would need a second copy of the rows.
        flat.codes.resize(X.nbytes)
        flat.ntotal = len(X)
        faiss.rev_swig_ptr(flat.get_xb(), X.size).reshape(X.shape)[:] = X
        self.lists = faiss.extract_index_ivf(self.first_stage)
        self.index = faiss.IndexRefine(self.first_stage, flat)

    def searcher(self, k: int, probes: int, rerank: int) -> Search:
        self.lists.nprobe, self.index.k_factor = probes, (rerank + 0.5) / k  # FAISS rounds the product down.
        return lambda queries: self.index.search(queries, k)[1]

    def candidates(self, queries: np.ndarray, probes: int, depth: int) -> np.ndarray:
        self.lists.nprobe = probes
        return self.first_stage.search(queries, depth)[1]


class Lorann(Side):
    def build(self) -> float:
        import lorann

        X = self.rows()
        index = lorann.LorannIndex(X, distance=lorann.IP if self.metric == "cosine" else lorann.L2, **self.options)
        seconds = cpu_timed(lambda: index.build(n_threads=1))[1]
        index.save(str(self.path))
        return seconds

    def open(self) -> None:
        import lorann

        self.index = lorann.LorannIndex.load(str(self.path))

    def searcher(self, k: int, probes: int, rerank: int) -> Search:
        return lambda queries: self.index.search(queries, k, probes, rerank, n_threads=1)

    def candidates(self, queries: np.ndarray, probes: int, depth: int) -> np.ndarray:
        return self.index.search(queries, depth, probes, 0, n_threads=1)


class SymphonyQG(Side):
    def build(self) -> float:
        from rabitqlib import SymqgIndex

        X = self.rows()
        index = SymqgIndex(X.shape[1], seed=0, **self.options)
        seconds = cpu_timed(lambda: index.add(X, num_threads=1))[1]
        index.save(self.path)
        return seconds

    def open(self) -> None:
        from rabitqlib import SymqgIndex

        self.index = SymqgIndex.load(self.path)

    def searcher(self, k: int, ef: int) -> Search:
        return lambda queries: self.index.search(queries, k, ef_search=ef, num_threads=1)[0]


class NNDescent(Side):
    def graph(self, k: int) -> tuple[np.ndarray, float]:
        """Every row's k nearest, itself first, and the CPU seconds once the library has compiled."""
        import pynndescent

        def neighbors(X: np.ndarray) -> np.ndarray:
            return pynndescent.NNDescent(X, n_neighbors=k, n_jobs=1, random_state=0).neighbor_graph[0]

        X = self.rows()
        neighbors(X[:N_WARMING_ROWS])
        return cpu_timed(lambda: neighbors(X))
