"""Freeing the files that no kept version refers to.

A vacuum first commits the list of what it will remove, and raises the epoch that new file names carry. So a writer
that began earlier finds its own files on the list and starts again, and one that begins later uses other names.
"""

import re
import time
from dataclasses import replace
from datetime import timedelta

from distimvh.errors import InputError
from distimvh.index.changes import apply, on_newest
from distimvh.index.handle import Handle
from distimvh.storage.commits import read_manifest
from distimvh.storage.manifest import Manifest
from distimvh.storage.snapshot import Snapshot
from distimvh.storage.tombstones import tombstone_path

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_AREAS = ("segments", "tombstones", "derived")


def as_seconds(age: str | float | timedelta) -> float:
    text = f"{age.total_seconds():f}" if isinstance(age, timedelta) else str(age).strip().lower()
    match = re.fullmatch(r"(\d+\.?\d*) *([smhdw]?)", text)
    if not match or (isinstance(age, str) and not match[2] and float(match[1])):
        raise InputError(f"cannot read the age {age!r}; write a number and a unit, such as 30m, 12h or 7d")
    return float(match[1]) * _UNITS.get(match[2], 1)


def _kept(snapshot: Snapshot, cutoff: float) -> tuple[set[str], int]:
    """The paths of every version that was current after the cutoff, and the oldest of those versions."""
    paths, manifest = set(), snapshot.manifest
    while True:
        paths |= {f"{area}/{ref.name}" for ref in manifest.segments for area in ("segments", "derived")}
        paths |= {tombstone_path(manifest.tombstones)} if manifest.tombstones else set()
        if manifest.time <= cutoff or manifest.version <= snapshot.manifest.oldest:
            return paths, manifest.version
        manifest = read_manifest(snapshot.root, manifest.version - 1)


def _garbage(snapshot: Snapshot, kept: set[str], cutoff: float) -> dict[str, int]:
    """Each path to remove, and its size. Anything written since the cutoff may belong to a running job."""
    sizes: dict[str, int] = {}
    recent = set()
    for name, stat in snapshot.root.files().items():
        unit = "/".join(name.split("/")[:2])
        if unit in kept or name.partition("/")[0] not in _AREAS:
            if not name.endswith(".partial"):
                continue
            unit = name
        sizes[unit] = sizes.get(unit, 0) + stat.size
        if stat.modified > cutoff:
            recent.add(unit)
    return {unit: size for unit, size in sizes.items() if unit not in recent}


def vacuum(handle: Handle, older_than: str | float | timedelta) -> int:
    """Returns the bytes freed."""
    age = as_seconds(older_than)
    cutoff = time.time() - age if age else float("inf")  # A store's clock may run ahead of ours.
    garbage: dict[str, int] = {}

    def change(now: Snapshot) -> Manifest | None:
        kept, oldest = _kept(now, cutoff)
        garbage.clear()
        garbage.update(_garbage(now, kept, cutoff))
        if not garbage:
            return None
        return replace(now.manifest, epoch=now.manifest.epoch + 1, oldest=oldest, removed=tuple(sorted(garbage)))

    on_newest(handle, lambda base: apply(handle, base, "vacuum", change, set()))
    for path in garbage:
        (handle.root / path).delete()
    return sum(garbage.values())
