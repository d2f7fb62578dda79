"""Queries/s at a given recall on one thread: `nearest` beside FAISS, LoRANN, SymphonyQG and an earlier release.

Each index is swept to the fastest setting that reaches the recall on the 4,000 queries, and then takes turns with
`nearest`. All times are CPU time. The rivals' indexes, build times and settings are kept for later runs.
"""

import argparse
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.common import show
from benchmarks.neighbor_sets import NAMES
from benchmarks.neighbors import report
from benchmarks.neighbors.cache import DEFAULT_CACHE, Corpus, open_corpus
from benchmarks.neighbors.entrants import Entrant, of_checkout
from benchmarks.neighbors.peers import CAN_BE_HELD, LIBRARIES, peers_named
from benchmarks.neighbors.race import MAIN_GOAL, Heat, race
from benchmarks.neighbors.server import CHECKOUT
from benchmarks.neighbors.sweeps import Goal, by_probes_and_depth
from distimvh.locations import locate
from distimvh.workflows.plots import draw

GOALS = [MAIN_GOAL, Goal(100, 0.95), Goal(10, 0.99)]
PLOTTED_GOALS = [Goal(10, 0.9), MAIN_GOAL, Goal(10, 0.99)]
N_IMH_CELLS = 1024  # The most that a sweep probes.


def goal(text: str) -> Goal:
    k, recall = text.split(":")
    if not (1 <= int(k) <= 100 and 0.7 <= float(recall) < 1):
        raise argparse.ArgumentTypeError(f"{text}: k must be from 1 to 100, and the recall from 0.7 to below 1")
    return Goal(int(k), float(recall))


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.neighbors", description=__doc__)
    add = parser.add_argument
    add("sets", nargs="*", default=NAMES, help=f"any of {', '.join(NAMES)}")
    add("--release", type=lambda path: Path(path).resolve(), metavar="CHECKOUT", help="an earlier release to race")
    add("--peers", nargs="*", default=list(LIBRARIES), metavar="NAME", help="only those whose names start so, or none")
    add("--goals", nargs="+", type=goal, default=GOALS, metavar="K:RECALL", help="default: 10:0.95 100:0.95 10:0.99")
    add("--turns", type=int, choices=range(1, 100), default=3, metavar="N", help="the best of N counts; default: 3")
    add("--no-avx2", action="store_true", help="leave out the sides that are held to AVX2")
    add("--no-bits", action="store_true", help="leave out the builds with --bits")
    add("--imh-cells", action="store_true", help="race that method too")
    add("--plot", metavar="FILE", help="draw recall@10 of 0.9, 0.95 and 0.99 against queries/s")
    add("--cache", type=Path, default=DEFAULT_CACHE, help="default: %(default)s")
    add("--prepare", action="store_true", help="only build and sweep the rivals")
    add("--kept-only", action="store_true", help="leave out the peers that are not built and swept yet")
    add(
        "--again",
        nargs="+",
        default=[],
        choices=["release", "sweeps"],
        help="rebuild the release; sweep the peers anew",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.sets) - set(NAMES):
        parser.error(f"no set is called {', '.join(unknown)}")
    if unknown := [name for name in arguments.peers if name.partition(" ")[0] not in LIBRARIES]:
        parser.error(f"{', '.join(unknown)}: a peer's name starts with one of {', '.join(LIBRARIES)}")
    if arguments.release and not (arguments.release / "distimvh").is_dir():
        parser.error(f"{arguments.release} is no checkout of distimvh")
    arguments.goals = list(dict.fromkeys(arguments.goals + (PLOTTED_GOALS if arguments.plot else [])))
    arguments.avx2 = not arguments.no_avx2 and MAIN_GOAL in arguments.goals
    return arguments


def prepared_peers(corpus: Corpus, arguments: argparse.Namespace) -> list[Entrant]:
    peers = peers_named(arguments.peers, corpus)
    peers += [peer.on_avx2() for peer in peers if arguments.avx2 and peer.library in CAN_BE_HELD]
    for peer in peers:
        goals = [MAIN_GOAL] if peer.held else arguments.goals
        if "sweeps" in arguments.again:
            peer.forget_sweeps(goals)
        if not arguments.kept_only:
            peer.prepare(goals)
        for each in goals:
            if not peer.is_swept(each):
                print(f"{corpus.name}: {peer.name} is left out at {each}, since it has not been swept")
            elif not peer.points(each):
                print(f"{corpus.name}: {peer.name} does not reach {each} within the sweep's limits")
    return peers


def show_sweeps(corpus: Corpus, rivals: list[Entrant], goals: list[Goal]) -> None:
    rows = [
        {"goal": str(each), "index": rival.name, "setting": point.setting, "recall": point.recall}
        | {"queries/s": len(corpus.queries) / point.seconds, "build, s": rival.build().seconds}
        for each in goals
        for rival in rivals
        if rival.is_swept(each) and not (rival.held and rival.library == report.RELEASE)
        for point in rival.points(each)[:1]
    ]
    show(f"{corpus.name}: the sweeps' best settings, roughly timed", rows)


def run_set(corpus: Corpus, arguments: argparse.Namespace, scratch: Path) -> list[Heat]:
    """Print a set's tables. What this checkout builds lies in `scratch`, and is never kept."""
    rivals, ratios = prepared_peers(corpus, arguments), []
    ours = partial(of_checkout, "nearest", CHECKOUT, corpus, scratch)
    if arguments.release:
        release = partial(of_checkout, report.RELEASE, arguments.release, corpus, corpus.folder)
        if "release" in arguments.again:
            release().forget_index()
        was_kept = release().is_built()
        release().prepare(arguments.goals)
        rivals += [release(), release().on_avx2()] if arguments.avx2 else [release()]
    if arguments.prepare:
        show_sweeps(corpus, rivals, arguments.goals)
        return []
    if arguments.release:
        ratios = report.build_ratios(corpus.name, ours(), release(), was_kept)
        if not arguments.no_bits:
            n_bits = 4 * corpus.queries.shape[1]
            ratios.append(report.bits_ratio(ours(n_bits=n_bits), release(n_bits=n_bits)))
    if arguments.imh_cells:
        sweep = partial(by_probes_and_depth, n_lists=N_IMH_CELLS)
        rivals.append(replace(ours(method="imh-cells"), library="imh-cells", sweep=sweep))
        rivals[-1].prepare(arguments.goals)
    heats = race(ours(), rivals, arguments.goals, arguments.avx2, arguments.turns)
    for each in arguments.goals:
        report.show_laps(corpus.name, heats, each)
    if ratios := report.speed_ratios(corpus.name, heats) + ratios:
        show(f"{corpus.name}: nearest", ratios)
    return heats


def main() -> None:
    arguments, panels = parse(), {}
    for name in arguments.sets:
        with tempfile.TemporaryDirectory() as scratch:
            panels[name] = report.lines_of(run_set(open_corpus(name, arguments.cache), arguments, Path(scratch)))
    if arguments.plot and not arguments.prepare:
        draw(locate(arguments.plot), "One thread; each library at its best", "queries/s", "recall@10", panels, 2)


if __name__ == "__main__":
    main()
