"""How formats 1 and 2 read their sources, as explicit options.

They took every column of numbers in the file's order, and packed arrays as they are stored, and never read a JSON
object by column. Codes and digests hold what was read then, so a batch keeps that reading, and the first batch passes
it on to queries and new rows.
Each format also had its own rules for the top of a text file. `layout_rules` holds that format's number, until a file
is at hand from which to work out the explicit layout.
"""

from dataclasses import replace
from typing import Any

from distimvh.locations import Location, locate
from distimvh.sources.base import Options
from distimvh.sources.format_names import READERS, TABLE_FORMATS, TEXT, extension_of, format_of

_OLD_READING = {"by_position": True, "as_stored": True}


def _with_old_reading(record: dict[str, Any]) -> dict[str, Any]:
    if not (origin := record.get("source")):
        return record
    options = origin["options"] | _OLD_READING
    options["layout_rules"] = 1 if options.pop("first_release", False) else 2
    if (options.get("format") or extension_of(locate(origin["url"]))) == "json":
        options["rows_by_name"] = True
    return record | {"source": origin | {"options": options}}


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


def with_older_layout(file: Location, options: Options) -> Options:
    """Return recorded options, with the layout in which an older format read this file if it is a text table."""
    if not options.layout_rules or options.layout or not file.is_file() or format_of(file, options.format) not in TEXT:
        return options
    from distimvh.migrate.text_layouts import older_layout
    from distimvh.sources.formats import text_codes, text_vectors, word_vectors

    holds_codes = text_vectors.wants_codes(options) and not text_codes.has_a_value_per_bit(file)
    if options.layout_rules == 2 and (holds_codes or word_vectors.holds_words(file, options)):
        return options
    return replace(options, layout=older_layout(file, options.header, options.layout_rules))
