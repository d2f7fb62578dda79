"""Freeing the files that no kept version refers to.

A vacuum first commits the list of what it will remove, and raises the epoch that new file names carry. So a writer
that began earlier finds its own files on the list and starts again, and one that begins later uses other names.
"""

import time
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

from distimvh.errors import InputError
from distimvh.index.handle import Handle
from distimvh.index.write.transaction import update
from distimvh.storage.commits import read_manifest
from distimvh.storage.manifest import Manifest
from distimvh.storage.snapshot import Snapshot
from distimvh.storage.tombstones import tombstone_path

_AREAS = ("segments", "tombstones", "derived")


def as_seconds(age: str | float | timedelta) -> float:
    """Text needs a unit, since a bare 7 may be meant as days and would be read as seconds."""
    from dask.utils import parse_timedelta

    with suppress(KeyError, ValueError, IndexError, TypeError):
        seconds = float(parse_timedelta(age.strip() if isinstance(age, str) else age))
        lacks_unit = isinstance(age, str) and seconds and not age.strip()[-1].isalpha()
        lacks_number = isinstance(age, str) and not age.strip()[0].isdigit()
        if 0 <= seconds < float("inf") and not lacks_unit and not lacks_number:
            return seconds
    raise InputError(f"cannot read the age {age!r}; write a number and a unit, such as 30m, 12h or 7d")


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

    update(handle, lambda transaction: transaction.apply("vacuum", change))
    for path in garbage:
        (handle.root / path).delete()
    return sum(garbage.values())
