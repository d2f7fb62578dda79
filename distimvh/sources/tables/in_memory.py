"""Tables from Python objects."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from distimvh.errors import InputError
from distimvh.sources.memory import comes_from
from distimvh.sources.tables.casts import ARROW_ERRORS


def _with_times_kept(table: pa.Table, given: Callable[[str], Any]) -> pa.Table:
    """Arrow gives Python's dates and times the type of the first, which may drop an hour or a zone of the others."""
    for field in table.schema:
        if pa.types.is_date(field.type) or pa.types.is_timestamp(field.type):
            values = given(field.name)
            if not isinstance(values, list | tuple) and str(getattr(values, "dtype", "")) != "object":
                continue
            has_zone = bool(getattr(field.type, "tz", None))
            for value in values:
                if not isinstance(value, datetime) or value != value:  # NaT is a null.
                    continue
                if bool(value.tzinfo) != has_zone or (pa.types.is_date(field.type) and value.time() != time.min):
                    raise pa.ArrowTypeError(f"column {field.name!r} holds {value} among {field.type} values")
    return table


def _columns_of(rows: list[Any]) -> dict[str, list[Any]]:
    """A column for every key of any row, with null where a row lacks it."""
    if (odd := next((number for number, row in enumerate(rows) if not isinstance(row, Mapping)), None)) is not None:
        raise TypeError(f"row {odd:,} is not a dict")
    return {key: [row.get(key) for row in rows] for key in dict.fromkeys(key for row in rows for key in row)}


def _as_column(values: Any) -> Any:
    """Python's and NumPy's values as they are, unless Arrow would refuse them.

    UUIDs become text. Integers beyond int64 become uint64, or else decimals.
    """
    if isinstance(values, range):
        values = list(values)
    if not isinstance(values, list | tuple) and str(getattr(values, "dtype", "")) != "object":
        return values
    first = next((value for value in values if value is not None), None)
    if isinstance(first, UUID):
        return [str(value) if isinstance(value, UUID) else value for value in values]
    if type(first) is int:
        for kind in (None, pa.uint64()):
            with suppress(OverflowError):
                return pa.array(values, kind, from_pandas=comes_from(values, "pandas"))
        return pa.array(values, pa.decimal256(76))
    return values


def _from_columns(columns: Mapping[str, Any]) -> pa.Table:
    return _with_times_kept(pa.table({name: _as_column(values) for name, values in columns.items()}), columns.get)


def _from_frame(frame: Any) -> pa.Table:
    """Without a column of ids, its index gives them, unless that merely counts the rows."""
    index, has_ids = frame.index, "id" in (str(name).casefold() for name in frame.columns)
    counts_rows = index.name is None and (getattr(index, "start", None), getattr(index, "step", None)) == (0, 1)
    if str(index.name).casefold() == "id" or not (has_ids or counts_rows or index.nlevels > 1):
        frame = frame.rename_axis("id").reset_index(allow_duplicates=True)
    table = pa.Table.from_pandas(frame, preserve_index=False)
    return _with_times_kept(table, frame.get)


def without_index(data: Any) -> Any:
    """Return a pandas data frame whose index gives no ids: a named one becomes a column. Other data stays as it is."""
    if comes_from(data, "pandas") and data.ndim == 2:
        return data.reset_index(drop=data.index.name is None or data.index.name in data.columns)
    return data


def table_in_memory(data: Any, name: str) -> pa.Table:
    """A table from a mapping, a data frame, an Arrow object, a list of dicts, or ids alone."""
    try:
        if isinstance(data, Mapping):
            return _from_columns(data)
        if comes_from(data, "pandas") and data.ndim == 2:
            return _from_frame(data)
        if hasattr(data, "schema"):
            return pa.table(data)
        values = [data] if isinstance(data, str | bytes | int | float | np.number | UUID | Decimal) else data
        values = values if hasattr(values, "dtype") or hasattr(values, "type") else list(values)
        if isinstance(values, list) and values and isinstance(values[0], Mapping):
            return _from_columns(_columns_of(values))
        return pa.table({"id": _as_column(values.ravel() if isinstance(values, np.ndarray) else values)})
    except (*ARROW_ERRORS, TypeError, ValueError) as error:
        raise InputError(
            f"{name}: cannot be read as a table ({error}); give columns of one length and one type each"
        ) from None
