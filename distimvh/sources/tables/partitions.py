"""Hive's partitions: a folder named `lang=de` gives the rows of the files below it a column."""

import re
from urllib.parse import unquote

import pyarrow as pa

from distimvh.locations import Location
from distimvh.progress import log
from distimvh.sources.parts import fixed_prefix
from distimvh.sources.tables.kinds import is_number
from distimvh.sources.tables.raw import ExtendedPiece, RawPiece

_NULL = "__HIVE_DEFAULT_PARTITION__"
_PADDING = re.compile(r"^0+(?=\d)")

Partitions = dict[str, str | None]


def _in_folders(path: str) -> Partitions:
    """Return the partitions that the folders in a file's path name."""
    pairs = (folder.partition("=") for folder in path.split("/")[:-1])
    return {unquote(name): None if value == _NULL else unquote(value) for name, sign, value in pairs if name and sign}


def partitions_of(table: Location, parts: list[Location], index_schema: pa.Schema | None) -> list[Partitions]:
    """For each part, those below the table's own folder.

    An index that exists takes those that it has from anywhere in the path, so that one partition can be
    added alone. It takes no others, since the files that it holds would then seem to have changed.
    """
    below = [_in_folders(part.url[len(fixed_prefix(table.url)) :]) for part in parts]
    if index_schema is None:
        return below
    kept = {field.name.casefold(): field.type for field in index_schema}
    if lacking := next((name for own in below for name in own if name.casefold() not in kept), None):
        log.warning("%s: the index was built without the partition column %r, so it is left out", table, lacking)
    found = (_in_folders(part.url).items() for part in parts)
    return [
        {name: _spelled(value, kept[name.casefold()]) for name, value in own if name.casefold() in kept}
        for own in found
    ]


def _spelled(value: str | None, kind: pa.DataType) -> str | None:
    """Return a partition's value for a column of this type. Zeros pad a folder's number only so that it sorts."""
    return _PADDING.sub("", value) if value and is_number(kind) else value


def with_partitions(piece: RawPiece, partitions: Partitions) -> RawPiece:
    """Return a piece with a column of text for each partition. A column that the file has itself stays as it is."""
    stored = set(map(str.casefold, piece.schema.names))
    added = {name: value for name, value in partitions.items() if name.casefold() not in stored}
    return ExtendedPiece.of(piece, {name: pa.scalar(value, pa.large_string()) for name, value in added.items()})
