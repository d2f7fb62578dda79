"""Tables from Python objects."""

from collections.abc import Callable, Mapping
from datetime import datetime, time
from typing import Any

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


def table_in_memory(data: Any, name: str) -> pa.Table:
    """A table from a mapping, a data frame, an Arrow object, a list of dicts, or ids alone."""
    try:
        if isinstance(data, Mapping):
            return _with_times_kept(pa.table(dict(data)), data.get)
        if comes_from(data, "pandas") and data.ndim == 2:
            table = pa.Table.from_pandas(data, preserve_index=str(data.index.name).casefold() == "id")
            return _with_times_kept(table, data.get)
        if hasattr(data, "schema"):
            return pa.table(data)
        values = [data] if isinstance(data, str | bytes | int | np.integer) else data
        values = values if hasattr(values, "dtype") or hasattr(values, "type") else list(values)
        if isinstance(values, list) and values and isinstance(values[0], Mapping):
            columns = _columns_of(values)
            return _with_times_kept(pa.table(columns), columns.get)
        return pa.table({"id": values.ravel() if isinstance(values, np.ndarray) else values})
    except (*ARROW_ERRORS, TypeError) as error:
        raise InputError(
            f"{name}: cannot be read as a table ({error}); give columns of one length and one type each"
        ) from None
