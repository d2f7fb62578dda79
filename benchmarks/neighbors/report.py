"""The heats as tables, as ratios beside their floors, and as lines of a plot."""

from collections.abc import Callable
from typing import Any

from benchmarks.common import against, show
from benchmarks.neighbors.entrants import Entrant
from benchmarks.neighbors.peers import CAN_BE_HELD, LIBRARIES
from benchmarks.neighbors.race import MAIN_GOAL, Heat, Lap
from benchmarks.neighbors.sweeps import Goal
from distimvh.workflows.plots import Line

RELEASE = "release"
OVER_RELEASE = {"gist": 4, "glosses": 1.8, "headwords": 1.8, "mnist": 1.8, "sift": 1.25}
OVER_PEERS = {"gist": 1.2, "glosses": 0.9, "headwords": 0.9, "mnist": 0.9, "sift": 0.9}
BUILD_OVER_RELEASE = {"gist": 2.5, "sift": 1.3}
Row = dict[str, Any]


def _ours(heat: Heat, held: bool = False, tuned: bool = True) -> list[Lap]:
    return [lap for lap in heat.ours if lap.entrant.held == held and bool(lap.setting) == tuned]


def _lead(ours: list[Lap], theirs: Lap, single: bool = False) -> float | None:
    """How many times as fast the best of our laps is."""
    if single:
        return max((theirs.single_seconds / lap.single_seconds for lap in ours), default=None)
    return max((theirs.seconds / lap.seconds for lap in ours), default=None)


def show_laps(name: str, heats: list[Heat], goal: Goal) -> None:
    """Each index's best lap. Ours ran in every heat, so the last column is not quite a quotient of the rates."""
    rows: dict[tuple[str, bool], Row] = {}
    laps = [(heat, lap) for heat in heats if heat.goal == goal for lap in heat.ours + heat.theirs]
    for heat, lap in sorted(laps, key=lambda pair: pair[1].seconds):
        build, setting = lap.entrant.build(), ", ".join(f"{option}={value}" for option, value in lap.setting.items())
        row = {
            "index": lap.entrant.name,
            "setting": setting or "none",
            "recall": lap.recall,
            "queries/s": len(lap.entrant.corpus.queries) / lap.seconds,
            "one query, ms": lap.single_seconds and 1e3 * lap.single_seconds,
            "build, s": build.seconds,
            "bytes/row": build.bytes_per_row,
            "nearest over it": _lead(_ours(heat, lap.entrant.held), lap) if lap in heat.theirs else None,
        }
        rows.setdefault((lap.entrant.name, bool(lap.setting)), row)
    show(f"{name}: the fastest settings with {goal}", list(rows.values()))


def _least_lead(
    heats: list[Heat], what: str, counts: Callable[[Lap], bool], floor: float | None, single: bool = False, **ours: bool
) -> list[Row]:
    """Our lead over the closest of the rivals' laps that count; no row if there is none."""
    leads = [
        (_lead(_ours(heat, **ours), lap, single), lap.entrant.name)
        for heat in heats
        for lap in heat.theirs
        if counts(lap) and _ours(heat, **ours)
    ]
    return [{"what": what, "rival": min(leads)[1]} | against(min(leads)[0], floor)] if leads else []


def _from(*libraries: str, held: bool | None = None, tuned: bool = True) -> Callable[[Lap], bool]:
    def counts(lap: Lap) -> bool:
        return lap.entrant.library in libraries and held in (None, lap.entrant.held) and bool(lap.setting) == tuned

    return counts


def speed_ratios(name: str, heats: list[Heat]) -> list[Row]:
    """A peer that is faster on AVX2 counts with the CPU as it is, too."""
    main = [heat for heat in heats if heat.goal == MAIN_GOAL]
    release, peers = _from(RELEASE, held=False), _from(*LIBRARIES)
    over_release, over_peers = OVER_RELEASE[name], OVER_PEERS[name]
    not_held = _from(*(library for library in LIBRARIES if library not in CAN_BE_HELD))
    rows = [
        *_least_lead(main, "queries/s over the release", release, over_release),
        *_least_lead(main, "  both on AVX2", _from(RELEASE, held=True), over_release, held=True),
        *_least_lead(main, "  both with no settings", _from(RELEASE, tuned=False), None, tuned=False),
        *_least_lead(main, "queries/s over the fastest peer", peers, over_peers),
        *_least_lead(main, "  both on AVX2", _from(*CAN_BE_HELD, held=True), over_peers, held=True),
        *_least_lead(main, "  we on AVX2, over peers that cannot be held to it", not_held, None, held=True),
        *_least_lead(main, "  we with no settings", peers, None, tuned=False),
        *_least_lead(main, "one warm query's speed over the release's", release, 2, single=True),
        *_least_lead(main, "one warm query's speed over FAISS's", _from("FAISS"), None, single=True),
    ]
    for goal in dict.fromkeys(heat.goal for heat in heats if heat.goal != MAIN_GOAL):
        others = [heat for heat in heats if heat.goal == goal]
        rows += _least_lead(others, f"{goal}: queries/s over the release", release, None)
        rows += _least_lead(others, f"{goal}: queries/s over the fastest peer", peers, None)
    return rows


def build_ratios(name: str, ours: Entrant, release: Entrant, was_kept: bool) -> list[Row]:
    new, old = ours.build(), release.build()
    speed = against(old.seconds / new.seconds, BUILD_OVER_RELEASE.get(name))
    size = against(new.bytes_per_row / old.bytes_per_row, ceiling=2.2)
    return [
        {"what": "training and building, speed over the release's", "rival": RELEASE + was_kept * ", kept"} | speed,
        {"what": "bytes per row over the release's", "rival": RELEASE} | size,
    ]


def bits_ratio(ours: Entrant, release: Entrant) -> Row:
    ratio = against(ours.build().bytes_per_row / release.build().bytes_per_row, ceiling=1.1)
    return {"what": f"  both with --bits {ours.options['n_bits']}", "rival": RELEASE} | ratio


def lines_of(heats: list[Heat]) -> list[Line]:
    """Each library's fastest lap at each goal of k=10."""
    laps = [(heat.goal, lap) for heat in heats if heat.goal.k == 10 for lap in heat.ours + heat.theirs if lap.setting]
    fastest: dict[str, dict[Goal, Lap]] = {}
    for goal, lap in sorted(laps, key=lambda pair: (pair[0], pair[1].seconds)):
        fastest.setdefault(lap.entrant.library, {}).setdefault(goal, lap)
    return [
        Line(
            library,
            [len(lap.entrant.corpus.queries) / lap.seconds for lap in own.values()],
            [lap.recall for lap in own.values()],
        )
        for library, own in fastest.items()
    ]
