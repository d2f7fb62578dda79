"""Checking every file that a version refers to."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from distimvh.errors import DamagedError
from distimvh.index.handle import Handle
from distimvh.locations import Location
from distimvh.progress import phase
from distimvh.storage.commits import read_manifest
from distimvh.storage.files import read_checked
from distimvh.storage.models import read_model
from distimvh.storage.tombstones import tombstone_path

_FILES_PER_TASK = 16


@dataclass(frozen=True)
class Verified:
    """How many files were checked, and the names of any that were repaired."""

    files: int
    repaired: tuple[str, ...] = ()


def _problem(check: Callable[..., Any], *args: Any) -> str | None:
    try:
        check(*args)
    except DamagedError as error:
        return str(error)
    return None


def check_files(files: list[tuple[Location, str]]) -> list[str | None]:
    """The task. It reads every byte, whatever is cached."""
    return [_problem(read_checked, *file) for file in files]


def verify(handle: Handle) -> Verified:
    snapshot, manifest = handle.snapshot, handle.manifest
    problems = [_problem(read_manifest, handle.root, manifest.version)]
    if manifest.settings.model:
        problems.append(_problem(read_model, handle.root, manifest.settings.model))
    files: list[tuple[Location, str]] = []
    if manifest.tombstones:
        files.append((handle.root / tombstone_path(manifest.tombstones), manifest.tombstones.digest))
    for ref in manifest.segments:
        folder = snapshot.folder(ref)
        problems.append(_problem(read_checked, folder / "segment.json", ref.digest))
        if not problems[-1]:
            files += [(folder / name, digest) for name, digest in snapshot.segment(ref).files.items()]
            files += [shard.file(kind) for shard in snapshot.shards_of(ref) for kind in shard.record.files]
    handle.check_workers()
    tasks = [(files[i : i + _FILES_PER_TASK],) for i in range(0, len(files), _FILES_PER_TASK)]
    with phase("verify", len(files), "files") as advance:
        for found in handle.runner.run(check_files, tasks, done=lambda i: advance(len(tasks[i][0]))):
            problems += found
    with snapshot.reading():
        if found := [problem for problem in problems if problem]:
            raise DamagedError("\n".join(found))
    return Verified(len(problems))
