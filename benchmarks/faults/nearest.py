"""The cases that depend on how an index is stored, for `nearest`."""

from pathlib import Path

from benchmarks.faults import crashes, damage
from benchmarks.faults.outcome import Outcome


def kills_of_nearest(folder: Path) -> Outcome:
    return crashes.seeded_kills(folder, 100, "nearest")


def damage_to_nearest(folder: Path) -> Outcome:
    return damage.every_file(folder, "nearest")
