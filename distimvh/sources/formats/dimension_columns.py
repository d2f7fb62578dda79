"""Which columns of a typed table are the dimensions of its vectors, where each has a column of its own."""

import json
import re
import shlex
from collections import Counter

import pyarrow as pa

from distimvh.sources.formats.arrow_values import is_number, plain_type
from distimvh.sources.headings import NOT_FEATURES, OUT_OF_ORDER, is_like_an_id

_NOT_DIMENSIONS = {"", *NOT_FEATURES}
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_NUMBERED = re.compile(r"(\D*)([0-9]{1,9})")
_SHOWN = 5


def _index_columns(schema: pa.Schema) -> list[str]:
    """Those in which pandas has stored a data frame's index."""
    try:
        listed = json.loads((schema.metadata or {})[b"pandas"])["index_columns"]
        return [name for name in listed if isinstance(name, str)]
    except (KeyError, TypeError, ValueError, RecursionError):
        return []


def names_of_rows(schema: pa.Schema) -> set[str]:
    """The columns that name or label a row, and so hold neither its vector nor a part of it."""
    headed = {name for name in schema.names if name.strip().casefold() in _NOT_DIMENSIONS}
    return {*headed, *filter(_UNNAMED_INDEX.fullmatch, schema.names), *_index_columns(schema)}


def dimensions(schema: pa.Schema, skipped: set[str]) -> list[pa.Field]:
    """The other columns of numbers, in the table's order; or none, unless there are several."""
    unwanted = skipped | names_of_rows(schema)
    fields = [field.with_type(plain_type(field.type)) for field in schema if field.name not in unwanted]
    numbers = [field for field in fields if is_number(field.type)]
    return numbers if len(numbers) > 1 else []


def _unlike_the_rest(fields: list[pa.Field]) -> list[pa.Field]:
    """Those of another type than most, and whole numbers that are headed like ids."""
    counts = Counter(field.type for field in fields)
    usual = max(counts, key=lambda kind: (counts[kind], pa.types.is_floating(kind)))
    like_ids = {field.name for field in fields if pa.types.is_integer(field.type) and is_like_an_id(field.name)}
    return [field for field in fields if field.type != usual or field.name in like_ids]


def _are_out_of_order(names: list[str]) -> bool:
    """As x0, x1, x10, x2 are."""
    numbered = [match for name in names if (match := _NUMBERED.fullmatch(name))]
    numbers = [int(match[2]) for match in numbered]
    return len({match[1] for match in numbered}) == 1 and numbers != sorted(numbers)


def doubt_about(fields: list[pa.Field]) -> str:
    """A warning, if these dimensions may not be the ones that are meant."""
    if odd := _unlike_the_rest(fields):
        listed = ", ".join(f"{field.name!r} ({field.type})" for field in odd[:_SHOWN])
        more = f" and {len(odd) - _SHOWN:,} more" if len(odd) > _SHOWN else ""
        remedy = " ".join(f"--skip-column {shlex.quote(field.name)}" for field in odd[:_SHOWN])
        return (
            f"its {len(fields):,} dimensions include {listed}{more}, unlike the rest; to leave out ids or other facts, "
            f"pass {remedy} (skip_columns=)"
        )
    if _are_out_of_order([field.name for field in fields]):
        return OUT_OF_ORDER
    return ""
