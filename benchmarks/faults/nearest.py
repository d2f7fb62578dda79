"""The cases that depend on how an index is stored, for `nearest`."""

from pathlib import Path

from benchmarks.faults import crashes, damage


def kills_of_nearest(folder: Path) -> str:
    return crashes.seeded_kills(folder, 100, "nearest")


def crashes_of_nearest(folder: Path) -> str:
    return crashes.crash_at_each_write(folder, method="nearest")


def damage_to_nearest(folder: Path) -> str:
    return damage.every_file(folder, "nearest")
