"""The folders of results that earlier releases wrote, which hold their job's whole record in place of a marker."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from distimvh.locations import Location

_RECORD = "_distimvh.json"


def upgrade_record(folder: Location, marker_of: Callable[[dict[str, Any]], str]) -> None:
    """Replace a folder's record, if it has one, by the empty file that `marker_of` names for that job."""
    if (file := folder / _RECORD).is_file():
        job = {}  # A damaged record still shows that the folder holds results.
        with suppress(ValueError, TypeError):
            job = dict(json.loads(file.read()))
        (folder / marker_of(job)).write(b"")
        file.delete()
