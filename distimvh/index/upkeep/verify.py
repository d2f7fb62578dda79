"""Checking every file that a version refers to."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from typing import Any

from distimvh.errors import DamagedError
from distimvh.index.handle import Handle
from distimvh.index.kinds import storage_of
from distimvh.index.upkeep.repair import repair_files
from distimvh.locations import Location
from distimvh.progress import phase
from distimvh.storage.commits import manifest_file, read_manifest
from distimvh.storage.files import read_checked
from distimvh.storage.ledger import page_path
from distimvh.storage.models import model_file, read_model
from distimvh.storage.tombstones import read_stored, tombstone_path

_FILES_PER_TASK = 16
_NO_SOURCE = "only codes can be made again; restore it from a copy, or build the index again with --overwrite"


@dataclass(frozen=True)
class Verified:
    """The result of `verify`: how many files were checked, and the names of the files that were repaired."""

    files: int
    repaired: tuple[str, ...] = ()


def _problem(check: Callable[..., Any], *args: Any) -> str | None:
    """Call `check(*args)`, and return the message of the damage that it finds, if any."""
    try:
        check(*args)
    except DamagedError as error:
        return str(error)
    return None


def _check_files(files: list[tuple[Location, str]]) -> list[str | None]:
    """Return what is wrong with each file, or None. Every byte is read, whatever is cached."""
    return [_problem(read_checked, *file) for file in files]


def _damage(handle: Handle) -> tuple[int, dict[Location, str]]:
    """Return the number of a version's files, and what is wrong with each damaged file."""
    snapshot, manifest, root = handle.snapshot, handle.manifest, handle.root
    problems = {manifest_file(root, manifest.version): _problem(read_manifest, root, manifest.version)}
    if model := manifest.settings.model:
        problems[model_file(root, model)] = _problem(read_model, root, model)
    files = [(root / dropped.path, dropped.digest) for dropped in manifest.dropped]
    for tombstones in manifest.tombstones:
        file = root / tombstone_path(tombstones)
        problems[file] = problems.get(file) or _problem(read_stored, root, tombstones)
    for page in manifest.pages:
        problems[root / page_path(page)] = _problem(read_checked, root / page_path(page), page.digest)
    is_listed = not any(problems[root / page_path(page)] for page in manifest.pages)
    if manifest.calibration:
        files.append((root / manifest.calibration.path, manifest.calibration.digest))
    storage = storage_of(snapshot)
    for sidecar in snapshot.sidecars if is_listed else ():
        listings = [(root / path, digest) for path, digest in storage.listings(sidecar).items()]
        problems |= {file: _problem(read_checked, file, digest) for file, digest in listings}
        if not any(problems[file] for file, _ in listings):
            files += [(root / path, digest) for path, digest in storage.listed_files(sidecar).items()]
    for ref in snapshot.segments if is_listed else ():
        folder = snapshot.folder(ref)
        problem = problems[folder / "segment.json"] = _problem(read_checked, folder / "segment.json", ref.digest)
        if not problem:
            files += [(folder / name, digest) for name, digest in snapshot.segment(ref).files.items()]
            files += [shard.file(name) for shard in snapshot.shards_of(ref) for name in shard.record.files]
    files = list(dict.fromkeys(files))  # Several references may share a segment.
    if not problems[manifest_file(root, manifest.version)]:
        handle.check_workers()
    tasks = [(files[i : i + _FILES_PER_TASK],) for i in range(0, len(files), _FILES_PER_TASK)]
    with phase("verify", len(files), "files") as advance:
        found = handle.runner.run(_check_files, tasks, done=lambda i, _: advance(len(tasks[i][0])))
    problems |= {file: problem for (file, _), problem in zip(files, chain(*found), strict=True)}
    return len(problems), {file: problem for file, problem in problems.items() if problem}


def verify(handle: Handle, repair: bool = False) -> Verified:
    """Check every file of the handle's version, after repairing if asked. Raise an error that names any damage."""
    count, problems = _damage(handle)
    damaged = set(problems)
    with handle.snapshot.reading():
        if problems and repair:
            handle.snapshot.check_not_vacuumed()
            refusals = repair_files(handle, damaged)
            count, problems = _damage(handle)
            problems = {
                file: f"{file}: is damaged, and cannot be repaired: {refusals.get(file, _NO_SOURCE)}"
                for file in problems
            }
        if problems:
            raise DamagedError("\n".join(problems.values()))
    return Verified(count, tuple(sorted(map(str, damaged))))
