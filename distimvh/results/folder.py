"""A folder of Parquet parts that one job fills. Readers of Parquet skip the names that begin with an underscore."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from distimvh.errors import ExistsError, NotFoundError
from distimvh.locations import Location, PathLike, locate

_MARKER, _FINISHED = "_distimvh.json", "_SUCCESS"


def is_folder(output: PathLike) -> bool:
    """Whether `output` names a folder: text that ends in "/", or a `Path` (which drops that) with no extension."""
    return output.endswith("/") if isinstance(output, str) else not locate(output).suffix


@dataclass(frozen=True)
class PartsFolder:
    """The output folder of one job: numbered Parquet parts, the job's record, and a mark once all is written."""

    location: Location

    @classmethod
    def claim(cls, output: PathLike, job: dict[str, Any], overwrite: bool) -> "PartsFolder":
        """Take the folder `output` for a job. The same job resumes there, and another job needs `overwrite`.

        `job` must name all that the parts depend on.
        """
        folder, job = cls(locate(output)), json.loads(json.dumps(job, default=str))
        try:
            earlier = json.loads(folder.marker.read())
        except (NotFoundError, ValueError):
            earlier = None
        if earlier == job:
            return folder
        names = [name for name in folder.location.children() if not name.startswith(".")]
        if folder.location.is_file() or (names and _MARKER not in names):
            raise ExistsError(f"{folder.location} already exists and is no folder of results; choose another name")
        if names and not overwrite:
            differing = [name for name in job if not isinstance(earlier, dict) or earlier.get(name) != job[name]]
            raise ExistsError(
                f"{folder.location} belongs to another job, whose {differing[0] if differing else 'record'} differs; "
                "choose another name, or pass --overwrite (overwrite=True)"
            )
        for name in sorted(set(names) - {_MARKER}, key=lambda name: name != _FINISHED):
            (folder.location / name).delete()
        folder.marker.write(json.dumps(job, indent=1).encode())
        return folder

    @property
    def marker(self) -> Location:
        return self.location / _MARKER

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
        return (self.location / _FINISHED).is_file()

    def part(self, number: int) -> Location:
        return self.location / f"part-{number:06d}.parquet"

    def missing(self, n_parts: int) -> list[int]:
        """Return the numbers of the parts yet to be written. If there are any, remove the folder's finished mark."""
        names = set(self.location.children())
        numbers = [number for number in range(n_parts) if self.part(number).name not in names]
        if numbers and _FINISHED in names:
            (self.location / _FINISHED).delete()
        return numbers

    def finish(self) -> None:
        """Remove what only a rerun would need, and mark the folder as whole."""
        for name in self.location.children():
            if name.endswith(".partial") or name == self.work.name:
                (self.location / name).delete()
        if not self.is_finished:
            (self.location / _FINISHED).write(b"")
