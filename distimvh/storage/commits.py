"""Finding the current version, and making the next. Creating its manifest is the commit; there are no locks."""

import os
import re
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from distimvh.errors import ConflictError, DamagedError, InputError, NotFoundError, StorageError
from distimvh.limits import whole_number
from distimvh.locations import Location
from distimvh.migrate.manifests import upgraded_manifest
from distimvh.storage import checked_json
from distimvh.storage.manifest import Manifest

FOLDERS = {
    "manifests",
    "latest",
    "models",
    "segments",
    "cells",
    "ledgers",
    "tombstones",
    "dropped",
    "derived",
    "staging",
}
_MANIFEST = re.compile(r"[0-9]{8,}\.json")


class StaleError(ConflictError):
    """Another writer has taken away what a change was built on. It can be done again from the start."""


@dataclass(frozen=True)
class _Hint:
    version: int


def manifest_file(root: Location, version: int) -> Location:
    return root / f"manifests/{version:08d}.json"


def top_path(path: str) -> str:
    """The segment's folder, or the like, that a path of the index lies in; or the path itself."""
    return "/".join(path.split("/")[:2])


def read_manifest(root: Location, version: int) -> Manifest:
    location = manifest_file(root, version)
    try:
        manifest = checked_json.parse(Manifest, location.read(), location, upgraded_manifest)
    except NotFoundError:
        raise checked_json.damaged(location, "is missing") from None
    if manifest.version != version:
        raise checked_json.damaged(location, f"holds version {manifest.version}")
    return manifest


def newest_version(root: Location) -> int:
    """0 if nothing is committed. The hint spares a listing, and keeps a lost manifest from going unnoticed."""
    hinted = 0
    with suppress(NotFoundError, DamagedError, InputError):  # The manifests can tell what is wrong, if anything.
        hinted = checked_json.parse(_Hint, (root / "latest").read(), root / "latest").version
    # A hint may lag. Looking two ahead finds that out even if one manifest is lost.
    if hinted and not any(manifest_file(root, hinted + ahead).is_file() for ahead in (1, 2)):
        return hinted
    listed = [int(name[:-5]) for name in (root / "manifests").children() if _MANIFEST.fullmatch(name)]
    return max([hinted, *listed])


def read_newest(root: Location) -> Manifest:
    if version := newest_version(root):
        return read_manifest(root, version)
    if FOLDERS.intersection(root.children()):
        raise NotFoundError(f"{root}: its build has not finished; run the same build again to resume it")
    raise NotFoundError(f"{root}: no index here; check the path, or make one with `distimvh build`")


def read_kept(root: Location, version: int, newest: Manifest) -> Manifest:
    """Return the manifest of a version that a user names. No vacuum up to `newest` may have taken its files."""
    version = whole_number("version", version, 1)
    if not newest.oldest <= version <= newest.version:
        problem = f"version {version} has been vacuumed" if version < newest.oldest else f"has no version {version}"
        raise NotFoundError(
            f"{root}: {problem}; choose one from {newest.oldest} to {newest.version}, which `distimvh info` lists"
        )
    return read_manifest(root, version)


def commit(
    root: Location,
    base: Manifest | None,
    operation: str,
    change: Callable[[Any], Manifest | None],
    written: Collection[str] = (),
) -> tuple[Manifest, bool]:
    """Apply `change` to the newest version. Returns the resulting manifest, and whether this call made it.

    `change` runs again whenever another writer gets in first, and returns None if there is nothing left to do.
    `written` holds the paths, named in `base`'s epoch, that the new version will refer to; `change` may add to it.
    """
    token = os.urandom(16).hex()
    while True:
        version = base.version if base else 0
        if not manifest_file(root, version + 1).is_file():
            proposed = change(base)
            if proposed is None:
                assert base
                return base, False
            removed = proposed.removed if operation == "vacuum" else ()
            proposed = replace(
                proposed, version=version + 1, operation=operation, time=time.time(), commit=token, removed=removed
            )
            if manifest_file(root, version + 1).create(checked_json.dump(proposed)):
                return _announce(root, proposed), True
        base = read_manifest(root, version + 1)
        if base.commit == token:
            return _announce(root, base), True
        if any(top_path(path) in written for path in base.removed):
            raise StaleError(f"{root}: a vacuum removed this job's files while it ran; run it again")


def _announce(root: Location, manifest: Manifest) -> Manifest:
    with suppress(StorageError):  # The commit stands without it.
        (root / "latest").write(checked_json.dump(_Hint(manifest.version)), durable=False)
    return manifest
