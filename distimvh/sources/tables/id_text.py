"""Ids as the text that an index keeps. Text stays byte for byte, numbers become their digits, and UUIDs 8-4-4-4-12."""

import re
from decimal import Decimal

import pyarrow as pa
from pyarrow import compute, types

from distimvh.errors import BadIdsError
from distimvh.progress import log
from distimvh.sources.tables.casts import ARROW_ERRORS, plain, uuid_text
from distimvh.sources.tables.kinds import is_bytes, is_text, is_uuid

_EXACT_BELOW = {16: 2.0**11, 32: 2.0**24, 64: 2.0**53}  # By a float's bits. From here on, it skips whole numbers.
_NUMBER = re.compile(r"-?\d+(\.\d+(e\+\d\d)?)?")


def id_text(column: pa.ChunkedArray, name: str, first_row: int = 0) -> pa.Array:
    """A column of ids as text, of which none may be empty. Errors count the rows from `first_row`."""
    ids = _as_text(plain(column), name, first_row)
    empty = compute.fill_null(compute.or_(compute.equal(ids, ""), compute.ends_with(ids, "\0")), True)
    if (row := compute.index(empty, True).as_py()) >= 0:
        raise BadIdsError(
            f"{name}: row {first_row + row:,} has an empty id, or one that ends in NUL; give every row an id"
        )
    return ids


def _as_text(ids: pa.Array, name: str, first_row: int) -> pa.Array:
    if not len(ids):
        return pa.array([], pa.large_string())
    if is_uuid(ids.type):
        return uuid_text(ids)
    if types.is_floating(ids.type):
        ids = _whole_numbers(ids, name, first_row)
    elif types.is_decimal(ids.type) and ids.type.scale:
        ids = pa.array([None if value is None else _digits(value) for value in ids.to_pylist()], pa.large_string())
    if not (is_text(ids.type) or is_bytes(ids.type) or types.is_integer(ids.type) or types.is_decimal(ids.type)):
        raise BadIdsError(f"{name}: its ids are {ids.type}; give them as text or whole numbers")
    try:
        return ids.cast(pa.large_string())
    except ARROW_ERRORS:
        raise BadIdsError(f"{name}: its ids are not UTF-8 text; write binary ids in hexadecimal") from None


def _digits(value: Decimal) -> str:
    """Return a decimal's digits without trailing zeros, so that its column's scale does not count."""
    text = format(value, "f")
    return text.rstrip("0").removesuffix(".") if "." in text else text


def _whole_numbers(ids: pa.Array, name: str, first_row: int) -> pa.Array:
    """Floats as integers, if none has a fraction or may have been rounded."""
    values = ids.cast(pa.float64())
    has_fraction = compute.not_equal(compute.floor(values), values)
    is_rounded = compute.greater_equal(compute.abs(values), _EXACT_BELOW[ids.type.bit_width])
    for found, problem in ((has_fraction, "is no whole number"), (is_rounded, "is a float that may have lost digits")):
        if (row := compute.index(found, True).as_py()) >= 0:
            raise BadIdsError(
                f"{name}: the id {values[row]} in row {first_row + row:,} {problem}; "
                "give the ids as text or whole numbers of an integer type"
            )
    return values.cast(pa.int64())


def other_spellings(ids: pa.Array, *, of_integers: bool) -> tuple[pa.Array, pa.Array]:
    """Return the ids such as 7.0, and their other spelling, 7; with `of_integers`, also the reverse.

    There are none unless all the ids are whole numbers, since 1.0 beside 1.1 is a name.
    """
    if compute.match_substring_regex(ids, r"^-?\d+(\.0+|(\.\d+)?[eE]\+\d\d)?$").false_count:
        return ids[:0], ids[:0]
    is_float = compute.match_substring_regex(ids, "[.eE]")
    floats, integers = ids.filter(is_float), ids.filter(compute.invert(is_float)) if of_integers else ids[:0]
    digits = pa.array([_digits(Decimal(text)) for text in floats.to_pylist()], ids.type)
    as_floats = compute.replace_substring_regex(integers, r"^(.+)$", r"\1.0")
    return pa.concat_arrays([floats, integers]), pa.concat_arrays([digits, as_floats])


def warn_of_floats(some_ids: pa.Array, name: str) -> None:
    """Warn if these are whole numbers, of which some are spelled as floats."""
    texts = some_ids.to_pylist()
    if not all(_NUMBER.fullmatch(text) and Decimal(text) == Decimal(text).to_integral_value() for text in texts):
        return
    if odd := next((text for text in texts if "." in text), None):
        log.warning(
            "%s: ids are kept as they are written, so %r is not the id %r; if that was meant, save them as integers",
            *(name, odd, _digits(Decimal(odd))),
        )
