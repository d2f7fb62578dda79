"""Freeing the files that no kept version refers to.

A vacuum first commits the list of what it will remove, and raises the epoch that new file names carry. So a writer that
began earlier finds its own files on the list and starts again, and a writer that begins later uses other names.

A full disk has no room for that commit. The vacuum then first removes the few files that can go without a commit, and
goes on with short lists, each of which makes room for a longer list.
"""

import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

from distimvh.errors import FullDiskError, InputError
from distimvh.index.handle import Handle
from distimvh.index.kinds import storage_of
from distimvh.index.write.transaction import update
from distimvh.locations import Location
from distimvh.storage.commits import read_manifest, read_newest, top_path
from distimvh.storage.ledger import page_path
from distimvh.storage.manifest import KIND_FOLDER, Manifest, Page, SegmentRef, SidecarRef
from distimvh.storage.segment import shard_file
from distimvh.storage.snapshot import Snapshot
from distimvh.storage.tombstones import tombstone_path

_AREAS = ("segments", KIND_FOLDER, "ledgers", "tombstones", "dropped", "derived", "staging")
_GROWTH = 16  # A path takes under 128 bytes of a list, and frees a block of the disk at least.


def _as_seconds(age: str | float | timedelta) -> float:
    """Return an age in seconds. Text needs a unit, since a bare 7 may be meant as days."""
    from dask.utils import parse_timedelta

    with suppress(KeyError, ValueError, IndexError, TypeError):
        seconds = float(parse_timedelta(age.strip() if isinstance(age, str) else age))
        lacks_unit = isinstance(age, str) and seconds and not age.strip()[-1].isalpha()
        lacks_number = isinstance(age, str) and not age.strip()[0].isdigit()
        if 0 <= seconds < float("inf") and not lacks_unit and not lacks_number:
            return seconds
    raise InputError(f"cannot read the age {age!r}; write a number and a unit, such as 30m, 12h or 7d")


class _Kept:
    """The files of the versions that were current after the cutoff. `oldest` is the first of those versions."""

    def __init__(self, newest: Snapshot, cutoff: float) -> None:
        self.paths: set[str] = set()
        refs: set[SegmentRef] = set()
        pages: set[Page] = set()
        self._unused_shards: dict[str, set[str]] = {}  # By segment: the files of shards that no version refers to.
        self._sidecars: set[SidecarRef] = set()
        self._kind_files: set[str] = set()
        manifest = newest.manifest
        while True:
            snapshot = Snapshot(newest.root, manifest)
            unread = tuple(page for page in manifest.segment_pages if page not in pages)
            pages.update(unread)
            for ref in set(replace(snapshot.segment_ledger, pages=unread)) - refs:
                refs.add(ref)
                self._keep_shards(snapshot, ref)
            self.paths.update(map(page_path, manifest.pages))
            self._keep_kind_files(snapshot, pages)
            self.paths.update(map(tombstone_path, manifest.tombstones))
            self.paths.update(dropped.path for dropped in manifest.dropped)
            if manifest.time <= cutoff or manifest.version <= newest.manifest.oldest:
                break
            manifest = read_manifest(newest.root, manifest.version - 1)
        self.oldest = manifest.version

    def _keep_shards(self, snapshot: Snapshot, ref: SegmentRef) -> None:
        self.paths |= {f"segments/{ref.name}", f"derived/{ref.name}"}
        folder, used = snapshot.folder(ref), {shard.number for shard in snapshot.shards_of(ref)}
        unused = {
            shard_file(folder, name, number).url.removeprefix(f"{snapshot.root.url}/")
            for number, shard in enumerate(snapshot.segment(ref).shards)
            if number not in used
            for name in shard.files
        }
        path = f"segments/{ref.name}"
        self._unused_shards[path] = self._unused_shards.get(path, unused) & unused

    def _keep_kind_files(self, snapshot: Snapshot, pages: set[Page]) -> None:
        unread = tuple(page for page in snapshot.manifest.sidecar_pages if page not in pages)
        pages.update(unread)
        paths = [snapshot.manifest.calibration.path] if snapshot.manifest.calibration else []
        storage = storage_of(snapshot)  # A retraining or a build may have changed the kind since.
        for sidecar in set(replace(snapshot.sidecars, pages=unread)) - self._sidecars:
            self._sidecars.add(sidecar)
            paths += [*storage.listings(sidecar), *storage.listed_files(sidecar)]
        self._kind_files.update(paths)
        self.paths.update(map(top_path, paths))

    def garbage_of(self, name: str) -> str | None:
        """Return the path to remove in order to free the file `name`, or None if the file is kept."""
        top = top_path(name)
        if name.partition("/")[0] in _AREAS and top not in self.paths:
            return top
        if name.startswith(f"{KIND_FOLDER}/") and "/receipts/" not in name and name not in self._kind_files:
            return name
        return name if name.endswith(".partial") or name in self._unused_shards.get(top, ()) else None


def _garbage(snapshot: Snapshot, kept: _Kept, cutoff: float) -> dict[str, int]:
    """Return the size of each path to remove. Files newer than the cutoff stay: a running write may need them."""
    sizes: dict[str, int] = {}
    recent = set()
    for name, stat in snapshot.root.files().items():
        if unit := kept.garbage_of(name):
            sizes[unit] = sizes.get(unit, 0) + stat.size
            if stat.modified > cutoff:
                recent.add(unit)
    return {unit: size for unit, size in sizes.items() if unit not in recent}


def _remove(handle: Handle, cutoff: float, most: int | None = None) -> dict[str, int]:
    """Commit the list of the garbage, or of its `most` largest paths, remove the paths, and return their sizes."""
    garbage: dict[str, int] = {}

    def change(now: Snapshot) -> Manifest | None:
        kept = _Kept(now, cutoff)
        garbage.clear()
        garbage.update(Counter(_garbage(now, kept, cutoff)).most_common(most))
        if not garbage:
            return None
        return replace(now.manifest, epoch=now.manifest.epoch + 1, oldest=kept.oldest, removed=tuple(sorted(garbage)))

    update(handle, lambda transaction: transaction.apply("vacuum", change))
    for path in garbage:
        (handle.root / path).delete()
    return garbage


def _make_room(root: Location, cutoff: float) -> int:
    """Remove the files that no version refers to and no commit can, and return their size.

    Such files are the hint `latest`, radius tables, abandoned temporary files, and receipts. A recent write that has
    yet to commit keeps its receipts, so that it can resume.
    """
    newest = Snapshot(root, read_newest(root))
    kept = _Kept(newest, cutoff)
    garbage, n_bytes = _garbage(newest, kept, cutoff), 0
    for name, stat in root.files().items():
        top = top_path(name)
        is_spent = "/receipts/" in name and (top in kept.paths or top in garbage)
        is_abandoned = (name.startswith("staging/") or name.endswith(".partial")) and kept.garbage_of(name) in garbage
        if is_spent or is_abandoned or name == "latest" or name.startswith("derived/"):
            (root / name).delete()
            n_bytes += stat.size
    return n_bytes


def vacuum(handle: Handle, older_than: str | float | timedelta) -> int:
    """Remove the files that only versions replaced more than `older_than` ago use. Return the bytes freed."""
    age = _as_seconds(older_than)
    cutoff = time.time() - age if age else float("inf")  # A store's clock may run ahead of ours.
    with suppress(FullDiskError):
        return sum(_remove(handle, cutoff).values())
    n_bytes, most = _make_room(handle.root, cutoff), _GROWTH
    while True:
        removed = _remove(handle, cutoff, most)
        n_bytes += sum(removed.values())
        if len(removed) < most:
            return n_bytes
        most *= _GROWTH
