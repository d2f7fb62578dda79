"""Finding the fastest setting at which an index reaches a recall. Each search ends within about 3% of its setting."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common import recall
from benchmarks.neighbors.server import Server

FINENESS, N_SCOUTING_QUERIES = 1.03, 1000


class Goal(NamedTuple):
    k: int
    recall: float

    def __str__(self) -> str:
        return f"recall@{self.k} of {self.recall}"


class Point(NamedTuple):
    """A setting, with its recall and the time of a pass of the queries."""

    setting: dict[str, Any]
    recall: float
    seconds: float


@dataclass(frozen=True)
class Trials:
    """An open index, with the queries to try on it."""

    server: Server
    queries: np.ndarray
    truth: np.ndarray
    goal: Goal

    def run(self, **setting: Any) -> Point:
        hits, seconds = self.server.call("batch", self.queries, self.goal.k, setting)
        return Point(setting, recall(hits, self.truth, self.goal.k), seconds)

    def reaches(self, point: Point) -> bool:
        return point.recall >= self.goal.recall

    def least_depth(self, probes: int, most: int) -> int | None:
        """How many candidates hold enough true neighbours. One search tells, since re-ranking them is exact."""
        candidates, truth = self.server.call("candidates", self.queries, probes, most), self.truth[:, : self.goal.k]
        is_true = np.array([np.isin(found, true) for found, true in zip(candidates, truth, strict=True)])
        enough = np.cumsum(is_true.sum(axis=0)) / truth.size >= self.goal.recall
        return max(self.goal.k, int(np.argmax(enough)) + 1) if enough.any() else None


def least(suffices: Callable[[float], bool], low: float, high: float) -> float | None:
    """The least effort from `low` to `high` that suffices. Doubling comes first, so that no trial is very costly."""
    failed, effort = low, low
    while not suffices(effort):
        if effort == high:
            return None
        failed, effort = effort, min(2 * effort, high)
    while effort > FINENESS * failed:
        middle = (effort * failed) ** 0.5
        failed, effort = (failed, middle) if suffices(middle) else (middle, effort)
    return effort


def _least_point(trials: Trials, run: Callable[[float], Point], low: float, high: float) -> list[Point]:
    effort = least(lambda effort: trials.reaches(run(effort)), low, high)
    return [] if effort is None else _retimed(trials, [run(effort)], 1)


def by_recall(trials: Trials) -> list[Point]:
    """`nearest`: `recall=` from three times the goal's misses to a tenth of them. From 0.99, with re-ranking too."""
    run, misses, points = cache(trials.run), 1 - trials.goal.recall, []
    for more in [{}, {"rerank": 2 * trials.goal.k}] if trials.goal.recall >= 0.99 else [{}]:
        points += _least_point(trials, lambda e, more=more: run(recall=round(1 - misses / e, 4), **more), 1 / 3, 10)
    return sorted(points, key=lambda point: point.seconds)


def by_breadth(trials: Trials) -> list[Point]:
    """A graph: the breadth of its search."""
    run = cache(trials.run)
    return _least_point(trials, lambda ef: run(ef=round(ef)), trials.goal.k, 2560)


def by_probes_and_depth(trials: Trials, n_lists: int) -> list[Point]:
    """An inverted file: more probes need less re-ranking. A part of the queries finds the region of the best trade."""
    part = replace(trials, queries=trials.queries[:N_SCOUTING_QUERIES], truth=trials.truth[:N_SCOUTING_QUERIES])
    ladder = np.unique(np.geomspace(1, n_lists, round(np.log(n_lists) / np.log(1.12))).round()).astype(int).tolist()
    deepest = 800 + 20 * trials.goal.k
    doubling = [*range(0, len(ladder) - 1, 6), len(ladder) - 1]
    enough = next((rung for rung in doubling if part.least_depth(ladder[rung], deepest)), None)
    if enough is None:
        return []
    scouted: list[Point] = []
    for point in _with_least_depths(part, ladder[max(enough - 5, 0) :], deepest):
        scouted.append(point)
        if len(scouted) > 4 and min(each.seconds for each in scouted[-3:]) > min(each.seconds for each in scouted):
            break
    if not scouted:
        return []
    best = ladder.index(_retimed(part, scouted, 2)[0].setting["probes"])
    around = islice(_with_least_depths(trials, ladder[max(best - 1, 0) :], deepest), 3)
    return _retimed(trials, list(around), 1)[:2]


def _with_least_depths(trials: Trials, ladder: list[int], deepest: int) -> Iterator[Point]:
    """Each number of probes that can reach the goal, with the least depth at which it does."""
    for probes in ladder:
        if (depth := trials.least_depth(probes, deepest)) is None:
            continue
        for _ in range(4):  # Ties may fall another way than among the candidates, so a little more may be needed.
            if trials.reaches(point := trials.run(probes=probes, rerank=depth)):
                deepest = min(deepest, 2 * depth)
                yield point
                break
            depth = int(depth * FINENESS) + 1


def _retimed(trials: Trials, points: list[Point], n_turns: int) -> list[Point]:
    """Fastest first, after more passes in turns, so that a slow spell of the machine does not choose the setting."""
    for _ in range(n_turns):
        points = [point._replace(seconds=min(point.seconds, trials.run(**point.setting).seconds)) for point in points]
    return sorted(points, key=lambda point: point.seconds)
