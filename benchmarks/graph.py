"""`graph -k 15` with training and building, beside a warm pynndescent at equal recall. One thread, and CPU time.

Recall is that of 1,000 rows. pynndescent trades time for recall by its own k, here called its width. It is measured at
the two widths whose recalls lie on either side of ours, and its time is interpolated. Its runs are kept.
"""

import argparse
import tempfile
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import against, hardware, recall, show
from benchmarks.neighbor_sets import true_rows
from benchmarks.neighbors.cache import DEFAULT_CACHE, Corpus, kept, key, open_corpus
from benchmarks.neighbors.entrants import AS_IT_IS
from benchmarks.neighbors.server import CHECKOUT, Server
from benchmarks.neighbors.sides import Distimvh, NNDescent

K, TARGET, N_CHECKED, FLOOR = 15, 0.95, 1000, 2.5
WIDTHS = (16, 20, 24, 30, 40, 60)
FIRST_WIDTHS = {"glosses": 16, "sift": 16, "gist": 20}
Run = dict[str, Any]


def without_own(neighbors: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.array([line[line != row][:K] for line, row in zip(neighbors, rows, strict=True)])


def run(corpus: Corpus, side: Any, k: int) -> Run:
    """The seconds and the recall of one side's graph."""
    X = corpus.rows
    checked = np.random.default_rng(0).choice(len(X), N_CHECKED, replace=False)
    truth = kept(
        corpus.folder / f"graph-truth-{key(K, N_CHECKED)}.json",
        lambda: without_own(true_rows(X, X[checked], corpus.metric, k=K + 1), checked).tolist(),
    )
    with tempfile.TemporaryDirectory() as folder:
        make = partial(side, corpus.base, corpus.metric, Path(folder, "index"))
        with Server(make, AS_IT_IS) as server:
            neighbors, seconds = server.call("graph", k)
    return {"seconds": seconds, "recall": recall(without_own(neighbors[checked], checked), np.array(truth), K)}


def their_runs(corpus: Corpus, wanted: float, again: bool, kept_only: bool) -> list[Run]:
    """Step through the widths until the recall `wanted` lies between two of them. Narrowest first."""
    runs, rung = {}, WIDTHS.index(FIRST_WIDTHS[corpus.name])
    while 0 <= rung < len(WIDTHS) and rung not in runs:
        width = WIDTHS[rung]
        file = corpus.folder / f"pynndescent-{key(version('pynndescent'), hardware(), K, N_CHECKED, width)}.json"
        if again:
            file.unlink(missing_ok=True)
        if kept_only and not file.exists():
            break
        side = f"pynndescent, width {width}" + file.exists() * ", kept"
        runs[rung] = {"side": side} | kept(file, partial(run, corpus, NNDescent, width))
        rung += 1 if runs[rung]["recall"] < wanted else -1
    return [runs[rung] for rung in sorted(runs)]


def lead(ours: Run, theirs: list[Run]) -> Run:
    """Our speed over theirs. Their log time is taken as linear in their log misses, and is never extrapolated."""
    scores = [-np.log(1.0001 - each["recall"]) for each in (ours, *theirs)]
    seconds = np.exp(np.interp(scores[0], scores[1:], np.log([each["seconds"] for each in theirs])))
    at = "equal recall"
    if not theirs[0]["recall"] <= ours["recall"] <= theirs[-1]["recall"]:
        at = "a lower recall" if theirs[-1]["recall"] < ours["recall"] else "a higher recall"
    return {"what": f"speed over pynndescent's at {at}"} | against(seconds / ours["seconds"], FLOOR)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("sets", nargs="*", default=list(FIRST_WIDTHS), help=f"any of {', '.join(FIRST_WIDTHS)}")
    add("--cache", type=Path, default=DEFAULT_CACHE, help="default: %(default)s")
    add("--prepare", type=float, metavar="RECALL", help="only run pynndescent, on either side of this recall")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--again", action="store_true", help="measure pynndescent anew")
    either.add_argument("--kept-only", action="store_true", help="never run pynndescent")
    arguments = parser.parse_args()
    if unknown := set(arguments.sets) - set(FIRST_WIDTHS):
        parser.error(f"no set is called {', '.join(unknown)}")
    for name in arguments.sets:
        corpus = open_corpus(name, arguments.cache)
        if arguments.prepare:
            show(name, their_runs(corpus, arguments.prepare, arguments.again, arguments.kept_only))
            continue
        ours = {"side": "distimvh"} | run(corpus, partial(Distimvh, checkout=CHECKOUT), K)
        theirs = their_runs(corpus, ours["recall"], arguments.again, arguments.kept_only)
        show(name, [ours, *theirs])
        show(name, [{"what": "recall"} | against(ours["recall"], TARGET), *([lead(ours, theirs)] if theirs else [])])


if __name__ == "__main__":
    main()
