"""The empty files that mark a job's folder of results, which may in turn be given as a source or a table."""

from collections.abc import Collection

from distimvh.errors import InputError
from distimvh.locations import Location

MARKER, FINISHED = "_distimvh-", "_SUCCESS"  # The marker's name goes on with a digest of its job.


def refuse_unfinished(folder: Location, names: Collection[str]) -> None:
    """Refuse a folder with these `names` in it, if a job has yet to write some of its parts."""
    if FINISHED not in names and any(name.startswith(MARKER) for name in names):
        raise InputError(f"{folder}: the job that writes it has not finished; run that job again to resume it")
