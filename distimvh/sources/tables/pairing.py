"""Checking that items and vectors have the same rows, in all and file by file."""

import re

from distimvh.errors import InputError
from distimvh.sources.base import Source
from distimvh.sources.tables.raw import RawTable


def _label(url: str) -> list[int] | str:
    """What pairs a file with another: the numbers in its name, or else the name, without extensions."""
    stem = url.rpartition("/")[2].partition(".")[0]
    return list(map(int, re.findall(r"\d+", stem)[-1:])) or stem


def _unequal_pair(raw: RawTable, source: Source) -> str:
    """The first two files that pair by name, as all do, and differ in length. Empty if there are none."""
    files = [(file.origin.url, len(file)) for file in source.files() if file.origin]
    if len(files) < 2 or [_label(url) for url, _ in files] != [_label(url) for url, _ in raw.file_rows]:
        return ""
    for (vectors, n_vectors), (items, n_items) in zip(files, raw.file_rows, strict=True):
        if n_vectors != n_items:
            return f"{vectors} has {n_vectors:,} rows, but {items} has {n_items:,}"
    return ""


def check_rows(raw: RawTable, source: Source, name: str) -> None:
    unequal = _unequal_pair(raw, source)
    if len(raw) != len(source):
        raise InputError(
            f"{name}: has {len(raw):,} rows, but {source.name} has {len(source):,}{unequal and f' ({unequal})'}; "
            "give one per vector in the same order, without rows of totals or units"
        )
    if unequal:
        raise InputError(
            f"{unequal}, so later rows would get the wrong ids; give each file of vectors its own items, or if only "
            "the order of all rows counts, join the items into one file"
        )
