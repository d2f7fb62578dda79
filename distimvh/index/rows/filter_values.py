"""The values of a filter's conditions, from text to the types of their columns."""

import re
from contextlib import suppress
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
from pyarrow import compute, types

from distimvh.errors import InputError
from distimvh.sources.tables.kinds import is_uuid

_UNITS = ("s", "ms", "us", "ns")
_FRACTION = re.compile(r"-?\d+\.(\d+)")
_HAS_ZONE = re.compile(r"[T ].*\d(Z|[+-]\d\d(:?\d\d)?)$")


def column_of(field: pa.Field) -> compute.Expression:
    """The column in a type that Arrow can compare."""
    column = compute.field(field.name)
    return column.cast(field.type.storage_type) if isinstance(field.type, pa.BaseExtensionType) else column


def scalar_of(field: pa.Field, value: str) -> pa.Scalar:
    """Parse `value` in the column's type, or in a finer type if needed. Unfit text raises Arrow's own error."""
    kind = field.type
    if is_uuid(kind):
        try:
            return pa.scalar(UUID(value).bytes, kind.storage_type)
        except ValueError as error:
            raise pa.ArrowInvalid(str(error)) from None
    kind = getattr(kind, "storage_type", kind)
    if types.is_decimal(kind) and (fraction := _FRACTION.fullmatch(value)) and len(fraction[1]) > kind.scale:
        return pa.scalar(Decimal(value))
    if types.is_timestamp(field.type):
        return _time(field, value)
    if types.is_time(kind):
        return pa.scalar(f"1970-01-01T{value}").cast(pa.timestamp("ns")).cast(pa.time64("ns"))
    is_fraction = types.is_integer(kind) and not re.fullmatch(r"-?\d+", value)
    return pa.scalar(value).cast(pa.float64() if is_fraction else kind)


def instant_of(value: str) -> pa.Scalar | None:
    """Parse `value` as a time with a zone; None if the text is anything else."""
    with suppress(pa.ArrowInvalid):
        return pa.scalar(value).cast(pa.timestamp("ns", "UTC"))
    return None


def _time(field: pa.Field, value: str) -> pa.Scalar:
    """Parse `value` for a column of timestamps. A time without a zone is taken to be in the column's zone."""
    zone, has_zone = field.type.tz, bool(_HAS_ZONE.search(value))
    if has_zone and not zone:
        raise InputError(f"column {field.name!r} holds times without a zone, and {value!r} has one; leave it out")
    time = _parsed(value, field.type.unit, zone if has_zone else None)
    if has_zone or not zone:
        return time
    try:
        return compute.assume_timezone(time, zone)
    except pa.ArrowInvalid:
        raise InputError(
            f"column {field.name!r} holds times in {zone}, where {value!r} is not one instant; "
            "end it with an offset, such as +01:00 or Z"
        ) from None


def _parsed(value: str, coarsest: str, zone: str | None) -> pa.Scalar:
    """Parse a timestamp, in the first unit from `coarsest` on that holds all its digits."""
    for unit in _UNITS[_UNITS.index(coarsest) : -1]:
        with suppress(pa.ArrowInvalid):
            return pa.scalar(value).cast(pa.timestamp(unit, zone))
    return pa.scalar(value).cast(pa.timestamp("ns", zone))
