"""How formats 1 and 2 read their sources, as explicit options.

They took every column of numbers in the file's order, and packed arrays as they are stored. Codes and digests hold
what was read then, so a batch keeps that reading, and the first batch passes it on to queries and new rows.
"""

from typing import Any

from distimvh.locations import locate
from distimvh.sources.format_names import READERS, TABLE_FORMATS, extension_of

_OLD_READING = {"by_position": True, "as_stored": True}


def _with_old_reading(record: dict[str, Any]) -> dict[str, Any]:
    if not (origin := record.get("source")):
        return record
    return record | {"source": origin | {"options": origin["options"] | _OLD_READING}}


def _passed_on(first_file: dict[str, Any] | None) -> dict[str, bool]:
    """The options that may have made a difference to this file, or without one, to an array or a frame in memory."""
    kind = extension_of(locate(first_file["url"])) if first_file else ""
    if kind not in READERS:
        return _OLD_READING
    return {"by_position": kind in TABLE_FORMATS, "as_stored": READERS[kind][0] == "hdf5"}


def read_by_first_release(origin: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a source that format 1 recorded, marked so that its text is read as it was then."""
    return origin | {"options": origin["options"] | {"first_release": True}}


def upgraded_batch(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields of today's `Batch`. Only format 3 writes `reading`, and a page of a ledger has no format number."""
    if "reading" in fields:
        return fields
    parts = fields.get("parts", [])
    reading = _passed_on((parts or [fields])[0].get("source")) if fields["first_row"] == 0 else None
    return _with_old_reading(fields) | {"parts": list(map(_with_old_reading, parts)), "reading": reading}
