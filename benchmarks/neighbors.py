"""Recall@10 against queries/s on one thread: imh-cells and our full scan, beside FAISS's inverted files."""

import argparse
import itertools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import against, blas_kernels, in_process, load, recall, show, texmex, timed
from benchmarks.protocols import load_set
from benchmarks.scan import faiss_levels

TARGET = 0.95
PROBES = (2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)
DEPTHS = (10, 15, 20, 30, 40, 50, 60, 80, 100, 130, 160, 200, 300, 400, 600, 800, 1200, 1600, 2400)
Search = Callable[[np.ndarray, Any, int], np.ndarray]


def sweep(folder: str, search: Search, probes: Any) -> list[dict[str, Any]]:
    """For each number of probes, the least depth that reaches each recall on the first 1,000 queries.

    Recall and speed are then measured on the others.
    """
    queries, truth, points = np.load(f"{folder}/queries.npy"), np.load(f"{folder}/truth.npy"), []
    for n in probes:
        goals = [0.8, 0.9, TARGET + 0.002, 0.98]
        if n and recall(search(queries[:1000], n, 400), truth[:1000]) < goals[0]:
            continue
        previous = 0.0
        for depth in DEPTHS:
            reached = recall(search(queries[:1000], n, depth), truth[:1000])
            if reached >= goals[0] or (reached - previous < 0.002 and reached >= 0.8):
                goals = [goal for goal in goals if goal > reached]
                found = recall(search(queries[1000:], n, depth), truth[1000:])
                runs = 3 if TARGET <= found < 0.975 else 1
                seconds = min(timed(lambda n=n, depth=depth: search(queries[1000:], n, depth)) for _ in range(runs))
                points.append(
                    {"probes": n, "rerank": depth, "recall": found, "queries/s": (len(queries) - 1000) / seconds}
                )
            if not goals or reached - previous < 0.002:
                break
            previous = reached
        if not goals:
            break
    return points


def ours(folder: str, method: str, bits: int | None, source: str) -> list[dict[str, Any]]:
    from distimvh import Index, train

    with tempfile.TemporaryDirectory() as path:
        build = timed(lambda: Index.build(f"{folder}/{source}", path, train(f"{folder}/{source}", method, bits)))
        index = Index.open(path, n_threads=1)
        size = sum(file.stat().st_size for file in Path(path).rglob("*") if file.is_file()) / len(index)
        points = sweep(
            folder,
            lambda Q, n, depth: index.search(Q, 10, probes=n, rerank=depth).rows,
            PROBES if method == "imh-cells" else [None],
        )
        return [
            {"index": f"{method} {index.n_bits}, {source}", "bytes/row": size, "build_s": build} | point
            for point in points
        ]


def _faiss_search(index: Any, queries: np.ndarray, probes: int, depth: int) -> np.ndarray:
    import faiss

    faiss.extract_index_ivf(index).nprobe, index.k_factor = probes, depth / 10
    return index.search(queries, 10)[1]


def faiss_build(folder: str, factory: str) -> dict[str, Any]:
    import faiss

    X = np.load(f"{folder}/base.npy")
    index = faiss.index_factory(X.shape[1], factory)
    build = timed(lambda: (index.train(X[:: -(-len(X) // 100_000)]), index.add(X)))
    faiss.write_index(index, f"{folder}/faiss")
    return {
        "index": f"FAISS {factory}",
        "bytes/row": len(faiss.serialize_index(index.base_index)) / len(X),
        "build_s": build,
    }


def faiss_run(folder: str, whole: bool) -> Any:
    import faiss

    faiss.omp_set_num_threads(1)
    index, queries = faiss.read_index(f"{folder}/faiss"), np.load(f"{folder}/queries.npy")
    if whole:
        return sweep(folder, lambda *arguments: _faiss_search(index, *arguments), PROBES)
    return min(timed(lambda: _faiss_search(index, queries[:2000], 16, 100)) for _ in range(3))


def theirs(folder: str, factory: str) -> list[dict[str, Any]]:
    blas = {"OPENBLAS_CORETYPE": blas_kernels()[-1]}
    facts = in_process(__spec__.name, "faiss_build", folder, factory, env=blas)
    settings = [blas | {"FAISS_SIMD_LEVEL": level} for level in faiss_levels() if level != "NONE"] or [blas]
    best = min(settings, key=lambda env: in_process(__spec__.name, "faiss_run", folder, False, env=env))
    return [facts | point for point in in_process(__spec__.name, "faiss_run", folder, True, env=best)]


def prepare(folder: Path, base: np.ndarray, queries: np.ndarray, truth: np.ndarray | None = None) -> None:
    from distimvh import convert
    from distimvh.index.search.exact import exact_neighbors
    from distimvh.runners import ThreadRunner
    from distimvh.sources.vectors import as_vectors

    base, queries = base.astype(np.float32), queries.astype(np.float32)
    if truth is None:
        truth = exact_neighbors(ThreadRunner(1), [(as_vectors(base), 0, np.arange(len(base)))], queries, 10, "l2")[0]
    for name, array in {"base": base, "queries": queries, "truth": truth}.items():
        np.save(folder / name, array)
    convert(folder / "base.npy", folder / "base.zarr")


def fastest(points: list[dict[str, Any]], prefix: str = "", suffix: str = "") -> dict[str, Any]:
    good = [
        p for p in points if p["recall"] >= TARGET and p["index"].startswith(prefix) and p["index"].endswith(suffix)
    ]
    return max(good, key=lambda point: point["queries/s"], default={"index": prefix, "queries/s": 0.0})


def main() -> None:
    from distimvh.locations import locate
    from distimvh.workflows.plots import Line, draw

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", default="docs/figures/neighbors.png")
    parser.add_argument("--ours-only", action="store_true")
    arguments, mnist = parser.parse_args(), load_set("mnist")[0]["X"]
    base, queries, truth = (load(texmex(part)) for part in ("base", "query", "groundtruth"))
    sets = {
        "SIFT": (
            (base, queries[:5000], truth[:5000]),
            ["IVF1024,PQ32x4fs", "IVF2048,PQ64x4fs", "IVF2048,RaBitQfs"],
            (256, 512),
        ),
        "MNIST": ((mnist[:-5000], mnist[-5000:]), ["IVF512,PQ98x4fs", "IVF512,PQ196x4fs", "IVF512,RaBitQfs"], (512,)),
        "a tenth of SIFT": ((base[::10], queries[:5000]), [], ()),
    }
    results, panels = {}, {}
    for name, (data, factories, scans) in sets.items():
        with tempfile.TemporaryDirectory() as folder:
            prepare(Path(folder), *data)
            runs = [
                ("imh-cells", None, "base.npy"),
                ("imh-cells", None, "base.zarr"),
                *(("itq", bits, "base.npy") for bits in scans),
            ]
            points = results[name] = [
                point for run in runs for point in in_process(__spec__.name, "ours", folder, *run)
            ]
            points += [
                point
                for factory in factories
                if not arguments.ours_only
                for point in theirs(folder, f"{factory},RFlat")
            ]
        show(
            f"{name}: the fastest setting with recall@10 of {TARGET}",
            [fastest(points, index) for index in dict.fromkeys(p["index"] for p in points)],
        )
        for index, group in itertools.groupby(points if factories else [], lambda point: point["index"]):
            front: list[dict[str, Any]] = []
            for point in sorted(group, key=lambda point: -point["recall"]):
                front += [point] if not front or point["queries/s"] > front[-1]["queries/s"] else []
            panels.setdefault(name, []).append(
                Line(index, [p["queries/s"] for p in front], [p["recall"] for p in front])
            )
    sift = results["SIFT"]
    cells = min(
        (fastest(sift, "imh-cells", source) for source in (".npy", ".zarr")), key=lambda point: point["queries/s"]
    )
    rows = [
        {"what": "over the best FAISS setting"}
        | against(cells["queries/s"] / (fastest(sift, "FAISS")["queries/s"] or np.nan), 1),
        {"what": "over our full scan"} | against(cells["queries/s"] / fastest(sift, "itq")["queries/s"], 3),
        {"what": "bytes per vector, the model included"} | against(cells["bytes/row"], ceiling=40),
        {"what": "query time at 1M over 100,000 rows"}
        | against(fastest(results["a tenth of SIFT"])["queries/s"] / cells["queries/s"], ceiling=4),
    ]
    show("imh-cells on the SIFT corpus, from the slower of .npy and Zarr", rows)
    draw(locate(arguments.plot), "One thread, re-ranked from the source vectors", "queries/s", "recall@10", panels, 2)


if __name__ == "__main__":
    main()
