"""Recall@10 against queries/s on one thread: `nearest` and imh-cells, beside FAISS's inverted files and SymphonyQG.

Each index is swept, and keeps its fastest setting that reaches 0.95 on the test queries. The winners then take turns in
one process, with `nearest` at its defaults beside them.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common import against, best_times, blas_kernels, in_process, recall, show, timed
from benchmarks.neighbor_sets import NAMES, load_neighbor_set, true_rows
from benchmarks.peers import KINDS, TARGET
from benchmarks.scan import AVX2, faiss_levels

ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
SWEPT_QUERIES, SINGLE_QUERIES = 1000, 200
UNTUNED = "no settings"


class Contest(NamedTuple):
    factories: tuple[str, ...]
    over_faiss: float
    has_graph: bool = False


CONTESTS = {
    "sift": Contest(("IVF1024,PQ64x4fs", "IVF2048,PQ64x4fs"), 3, has_graph=True),
    "glosses": Contest(("IVF512,PQ96x4fs", "IVF512,PQ192x4fs", "IVF1024,PQ192x4fs"), 3, has_graph=True),
    "headwords": Contest(("IVF512,PQ96x4fs", "IVF512,PQ192x4fs", "IVF1024,PQ192x4fs"), 3),
    "mnist": Contest(("IVF256,PQ98x4fs", "IVF512,PQ98x4fs", "IVF512,PQ196x4fs"), 1.5),
}


def make(folder: str, metric: str, spec: list[str]) -> Any:
    return KINDS[spec[0]](Path(folder), metric, spec[1])


def build(folder: str, metric: str, spec: list[str]) -> dict[str, Any]:
    """Ours includes writing the index, and follows a small build that loads its kernels. The peers' leave that out."""
    if spec[0] == "ours":
        with tempfile.TemporaryDirectory() as small:
            np.save(f"{small}/base.npy", np.load(f"{folder}/queries.npy"))
            make(small, metric, spec).build()
    side = make(folder, metric, spec)
    seconds = timed(side.build)
    getattr(side, "save", lambda: None)()
    size = sum(file.stat().st_size for file in (side.path, *side.path.rglob("*")) if file.is_file())
    return {"build_s": seconds, "bytes/row": size / len(np.load(f"{folder}/base.npy", mmap_mode="r"))}


def faiss_time(folder: str, spec: list[str]) -> float:
    side, queries = make(folder, "l2", spec), np.load(f"{folder}/queries.npy")[:SWEPT_QUERIES]
    side.open()
    return best_times(partial(side.search, queries, 16, 100), repeats=5)[0]


def race(folder: str, metric: str, specs: list[list[str]]) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Every setting's recall and rough speed; and for each index, its best setting's speed, taking turns."""
    queries, truth = np.load(f"{folder}/queries.npy"), np.load(f"{folder}/truth.npy")
    points, finalists = [], []
    for spec in specs:
        side, own = make(folder, metric, spec), []
        side.open()
        for setting in side.settings(queries[:SWEPT_QUERIES], truth[:SWEPT_QUERIES]):
            found, search = [], partial(side.search, **setting)
            seconds = timed(lambda found=found, search=search: found.append(search(queries)))
            point = {"index": side.name, "setting": setting, "recall": recall(found[0], truth)}
            own.append((point | {"queries/s": len(queries) / seconds}, search))
        points += [point for point, _ in own]
        reaching = [pair for pair in own if pair[0]["recall"] >= TARGET]
        fastest = sorted(reaching, key=lambda pair: -pair[0]["queries/s"])[:2]
        untuned = [(point | {"index": UNTUNED}, search) for point, search in own if not point["setting"]]
        finalists += fastest + untuned

    def singly(search: Callable[..., Any]) -> None:
        for number in range(SINGLE_QUERIES):
            search(queries[number : number + 1])

    batches = best_times(*(partial(search, queries) for _, search in finalists), repeats=4)
    singles = best_times(*(partial(singly, search) for _, search in finalists), repeats=3)
    results = [
        point | {"queries/s": len(queries) / batch, "one query, ms": 1e3 * single / SINGLE_QUERIES}
        for (point, _), batch, single in zip(finalists, batches, singles, strict=True)
    ]
    return points, list({each["index"]: each for each in sorted(results, key=lambda each: each["queries/s"])}.values())


def best(results: list[dict[str, Any]], prefix: str) -> dict[str, Any]:
    return max((each for each in results if each["index"].startswith(prefix)), key=lambda each: each["queries/s"])


def run_contest(name: str, folder: str) -> list[dict[str, Any]]:
    """Prints the results, and returns the points of the curves."""
    contest, (base, queries, metric) = CONTESTS[name], load_neighbor_set(name)
    for file, array in {"base": base, "queries": queries, "truth": true_rows(base, queries, metric)}.items():
        np.save(f"{folder}/{file}", array)
    inverted = [["faiss", factory] for factory in contest.factories]
    graphs = [["graph", "32"]] if contest.has_graph and find_spec("rabitqlib") else []
    specs = [["ours", "nearest"], ["ours", "imh-cells"], *inverted, *graphs]
    env = ONE_THREAD | {"OPENBLAS_CORETYPE": blas_kernels()[-1]}
    builds = {
        make(folder, metric, spec).name: in_process(__spec__.name, "build", folder, metric, spec, env=env)
        for spec in specs
    }
    levels = [env | {"FAISS_SIMD_LEVEL": level} for level in faiss_levels() if level != "NONE"] or [env]
    env = min(levels, key=lambda env: in_process(__spec__.name, "faiss_time", folder, inverted[-1], env=env))
    points, results = in_process(__spec__.name, "race", folder, metric, specs, env=env)
    results = [each | builds.get(each["index"], builds["nearest"]) for each in results]
    show(f"{name}: the fastest setting with recall@10 of {TARGET}", results[::-1])
    ours, untuned, theirs = best(results, "nearest"), best(results, UNTUNED), best(results, "FAISS")
    held = ONE_THREAD | AVX2 | {"FAISS_SIMD_LEVEL": "AVX2", "OPENBLAS_CORETYPE": "Haswell"}
    rival = ["faiss", theirs["index"].split()[1]]
    narrow = in_process(__spec__.name, "race", folder, metric, [specs[0], rival], env=held)[1]
    ratios = {
        "recall with no settings": against(untuned["recall"], TARGET),
        "queries/s over FAISS, with no settings": against(
            untuned["queries/s"] / theirs["queries/s"], contest.over_faiss
        ),
        "queries/s over FAISS": against(ours["queries/s"] / theirs["queries/s"], contest.over_faiss),
        "the same on AVX2": against(best(narrow, "nearest")["queries/s"] / best(narrow, "FAISS")["queries/s"], 1.5),
        "build time over that FAISS index's": against(ours["build_s"] / theirs["build_s"], ceiling=0.5),
        "one query's time over imh-cells'": against(
            ours["one query, ms"] / best(results, "imh-cells")["one query, ms"], ceiling=1
        ),
    }
    if graphs:
        ratios["queries/s over SymphonyQG"] = against(ours["queries/s"] / best(results, "Symph")["queries/s"], 1)
    show(f"{name}: nearest", [{"what": what} | figures for what, figures in ratios.items()])
    return [point | builds[point["index"]] for point in points]


def lines_of(points: list[dict[str, Any]]) -> list[Any]:
    """For each index, the settings that no other of its own beats in both recall and speed."""
    from distimvh.workflows.plots import Line

    lines = []
    for index in dict.fromkeys(point["index"] for point in points):
        front: list[dict[str, Any]] = []
        for point in sorted((each for each in points if each["index"] == index), key=lambda each: -each["recall"]):
            front += [point] if not front or point["queries/s"] > front[-1]["queries/s"] else []
        label = f"{index} ({front[0]['build_s']:.0f} s, {front[0]['bytes/row']:,.0f} B)"
        lines.append(Line(label, [point["queries/s"] for point in front], [point["recall"] for point in front]))
    return lines


def main() -> None:
    from distimvh.locations import locate
    from distimvh.workflows.plots import draw

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", help=f"any of {', '.join(NAMES)}")
    parser.add_argument("--plot", default="docs/figures/neighbors.png")
    arguments, panels = parser.parse_args(), {}
    for name in arguments.sets or NAMES:
        with tempfile.TemporaryDirectory() as folder:
            panels[name] = lines_of(run_contest(name, folder))
    title = "One thread; with each index's build time and bytes per row"
    draw(locate(arguments.plot), title, "queries/s", "recall@10", panels, 2)


if __name__ == "__main__":
    main()
