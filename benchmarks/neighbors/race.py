"""The timed turns. Rivals are opened one at a time, since on a large set they do not fit into memory together.

Each takes turns with `nearest` in a heat, and a ratio is only ever formed within one heat.
"""

from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common import recall
from benchmarks.neighbors.cache import Corpus
from benchmarks.neighbors.entrants import Entrant
from benchmarks.neighbors.server import Server
from benchmarks.neighbors.sweeps import Goal, by_recall

MAIN_GOAL = Goal(10, 0.95)
CLOSE = 1.3  # A sweep's times are rough, so one that is within this factor of the best may be the best.


class Lane(NamedTuple):
    """An open index with a setting. An empty setting is the default."""

    entrant: Entrant
    server: Server
    setting: dict[str, Any]


class Lap(NamedTuple):
    """A lane's best turn. Single queries are timed at the main goal alone."""

    entrant: Entrant
    setting: dict[str, Any]
    recall: float
    seconds: float
    single_seconds: float | None


class Heat(NamedTuple):
    goal: Goal
    ours: list[Lap]
    theirs: list[Lap]


def _run_heat(corpus: Corpus, goal: Goal, ours: list[Lane], theirs: list[Lane], n_turns: int) -> Heat:
    """A first turn warms each lane up, and gives its recall."""
    lanes = ours + theirs

    def turn(method: str) -> list[Any]:
        return [lane.server.call(method, corpus.queries, goal.k, lane.setting) for lane in lanes]

    recalls = [recall(hits, corpus.truth, goal.k) for hits, _ in turn("batch")]
    batches = np.min([[seconds for _, seconds in turn("batch")] for _ in range(n_turns)], axis=0).tolist()
    singles = [None] * len(lanes)
    if goal == MAIN_GOAL:
        singles = np.min([turn("singly") for _ in range(n_turns)], axis=0).tolist()
    figures = zip(lanes, recalls, batches, singles, strict=True)
    laps = [Lap(lane.entrant, lane.setting, *measured) for lane, *measured in figures]
    for lap in laps:
        assert not lap.setting or lap.recall >= goal.recall - 0.001, f"{lap.entrant.name} fell to {lap.recall:.4f}"
    return Heat(goal, laps[: len(ours)], laps[len(ours) :])


def _lanes(entrant: Entrant, server: Server, goal: Goal) -> list[Lane]:
    """An entrant's best settings; and for `nearest`, the default."""
    points = entrant.points(goal, server)
    settings = [point.setting for point in points if point.seconds <= CLOSE * points[0].seconds]
    if entrant.sweep is by_recall and not entrant.held and goal == MAIN_GOAL:
        settings.append({})
    return [Lane(entrant, server, setting) for setting in settings]


def _contenders(rivals: list[Entrant], goal: Goal) -> list[Entrant]:
    """By the sweeps: each library's fastest index, and any other that comes close to the fastest of all."""
    able = [rival for rival in rivals if (goal == MAIN_GOAL or not rival.held) and rival.is_swept(goal)]
    seconds = {rival.name: rival.points(goal)[0].seconds for rival in able if rival.points(goal)}
    able = sorted((rival for rival in able if rival.name in seconds), key=lambda rival: seconds[rival.name])
    firsts = {(rival.library, rival.held): rival.name for rival in reversed(able)}.values()
    return [rival for rival in able if rival.name in firsts or seconds[rival.name] <= CLOSE * min(seconds.values())]


def race(ours: Entrant, rivals: list[Entrant], goals: list[Goal], held_too: bool, n_turns: int) -> list[Heat]:
    """A heat for each goal and each rival that contends for it. The rivals must have been swept."""
    run, heats = partial(_run_heat, ours.corpus, n_turns=n_turns), []
    contenders = {goal: _contenders(rivals, goal) for goal in goals}
    with ExitStack() as stack:
        server = stack.enter_context(ours.opened())
        lanes = {goal: _lanes(ours, server, goal) for goal in goals}
        if held_too and MAIN_GOAL in goals:
            held = ours.on_avx2()
            lanes[MAIN_GOAL] += _lanes(held, stack.enter_context(held.opened()), MAIN_GOAL)
        for rival in rivals:
            if entered := [goal for goal in goals if rival in contenders[goal]]:
                with rival.opened() as server:
                    heats += [run(goal, lanes[goal], _lanes(rival, server, goal)) for goal in entered]
        heats += [run(goal, lanes[goal], []) for goal in goals if not contenders[goal]]
    return heats
