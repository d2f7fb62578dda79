"""A folder of Parquet parts that one job fills.

Polars reads every file of a folder that is not empty, whatever its name. So a finished folder holds only its parts and
empty files, and the name of one such file says which job the folder belongs to.
"""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from distimvh.digests import digest_json
from distimvh.errors import ExistsError
from distimvh.locations import Location, PathLike, locate
from distimvh.migrate.job_records import old_markers
from distimvh.sources.job_folders import FINISHED, MARKER

_HINT_DIGITS = 4


def is_folder(output: PathLike) -> bool:
    """Whether `output` names a folder: text that ends in "/", or a `Path` (which drops that) with no extension."""
    return output.endswith("/") if isinstance(output, str) else not locate(output).suffix


def _digests(job: dict[str, Any]) -> dict[str, str]:
    """Return a digest of each entry of a job, in which 1.0 counts as 1."""

    def number(text: str) -> float:
        return int(float(text)) if float(text).is_integer() else float(text)

    plain = json.loads(json.dumps(job, default=str), parse_float=number)
    return {name: digest_json(name, value) for name, value in plain.items()}


def _marker_of(job: dict[str, Any]) -> str:
    """Return the marker's name: a digest of the job, and a hint for each entry, which tells how another job differs."""
    digests = _digests(job)
    return MARKER + "-".join([digest_json(digests), *sorted(each[:_HINT_DIGITS] for each in digests.values())])


def _other_job(marker: str, job: dict[str, Any]) -> str:
    """Say how the job of a folder's `marker` differs from `job`."""
    if not marker.startswith(MARKER):
        return "a job of another release"
    hints = marker.split("-")
    differing = [name for name, digest in _digests(job).items() if digest[:_HINT_DIGITS] not in hints]
    return f"another job, whose {differing[0] if differing else 'record'} differs"


@dataclass(frozen=True)
class PartsFolder:
    """The output folder of one job: numbered Parquet parts, the job's marker, and a mark once all is written."""

    location: Location
    marker_name: str = MARKER

    @classmethod
    def claim(cls, output: PathLike, job: dict[str, Any], overwrite: bool) -> "PartsFolder":
        """Take the folder `output` for a job. The same job resumes there, and another job needs `overwrite`.

        `job` must name all that the parts depend on.
        """
        folder = cls(locate(output), _marker_of(job))
        names = [name for name in folder.location.children() if not name.startswith(".")]
        markers = [name for name in names if name.startswith(MARKER)] + old_markers(names)
        if markers == [folder.marker_name]:
            return folder
        if folder.location.is_file() or (names and not markers):
            raise ExistsError(f"{folder.location} already exists and is no folder of results; choose another name")
        if names and not overwrite:
            raise ExistsError(
                f"{folder.location} belongs to {_other_job(markers[0], job)}; choose another name, or pass "
                "--overwrite (overwrite=True)"
            )
        for name in sorted(names, key=lambda name: (name in markers, name != FINISHED)):
            (folder.location / name).delete()
        folder.marker.write(b"")
        return folder

    @property
    def marker(self) -> Location:
        return self.location / self.marker_name

    @property
    def work(self) -> Location:
        """The subfolder for the files that the job's stages pass to each other."""
        return self.location / "_work"

    def make_work_private(self) -> None:
        """Let only this user read `work`, which may hold vectors that the parts do not."""
        if self.work.is_local:
            with suppress(OSError):  # A folder that cannot be made fails, with its cause, at the first write.
                os.mkdir(self.work.url, 0o700)

    @property
    def is_finished(self) -> bool:
        return (self.location / FINISHED).is_file()

    def part(self, number: int) -> Location:
        return self.location / f"part-{number:06d}.parquet"

    def missing(self, n_parts: int) -> list[int]:
        """Return the numbers of the parts yet to be written. If there are any, remove the folder's finished mark."""
        names = set(self.location.children())
        numbers = [number for number in range(n_parts) if self.part(number).name not in names]
        if numbers and FINISHED in names:
            (self.location / FINISHED).delete()
        return numbers

    def finish(self) -> None:
        """Remove what only a rerun would need, and mark the folder as whole."""
        for name in self.location.children():
            if name.endswith(".partial") or name == self.work.name:
                (self.location / name).delete()
        if not self.is_finished:
            (self.location / FINISHED).write(b"")
