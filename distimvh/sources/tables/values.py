"""Arrow values as Python objects, the same whether or not pandas is installed.

Python's times stop at microseconds, so those in nanoseconds become text, spelled as Python would with more digits.
"""

import re
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from distimvh.sources.tables.kinds import decoded, is_list, with_members

_SECONDS = re.compile(r"(\d+:\d\d:\d\d)(?:\.(\d{6}))?")


def as_arrow(values: Any) -> Any:
    """A NumPy vector of numbers as an Arrow array, and anything else as it is.

    `pyarrow.array` would import pandas where that is installed, which takes longer than a search.
    """
    if not isinstance(values, np.ndarray) or values.ndim != 1 or values.dtype.kind not in "iuf":
        return values
    plain = np.require(values, values.dtype.newbyteorder("="), ["C", "A"])
    return pa.Array.from_buffers(pa.from_numpy_dtype(plain.dtype), len(plain), [None, pa.py_buffer(plain)])


def python_values(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    """Like `to_pylist`."""
    if not holds_nanoseconds(column.type):
        return column.to_pylist()
    return [_spelled(value, column.type) for value in column.cast(_as_counts(column.type)).to_pylist()]


def _is_in_nanoseconds(kind: pa.DataType) -> bool:
    return getattr(kind, "unit", None) == "ns"


def holds_nanoseconds(kind: pa.DataType) -> bool:
    """Whether a type, or any of its members, counts time in nanoseconds."""
    kind = decoded(kind)
    return _is_in_nanoseconds(kind) or any(holds_nanoseconds(kind.field(i).type) for i in range(kind.num_fields))


def _as_counts(kind: pa.DataType) -> pa.DataType:
    kind = decoded(kind)
    return pa.int64() if _is_in_nanoseconds(kind) else with_members(kind, _as_counts)


def _spelled(value: Any, kind: pa.DataType) -> Any:
    """A value of `_as_counts(kind)`, with text in place of each count of nanoseconds."""
    kind = decoded(kind)
    if value is None:
        return None
    if types.is_struct(kind):
        return {field.name: _spelled(value[field.name], field.type) for field in kind}
    if types.is_map(kind):
        return [(_spelled(key, kind.key_type), _spelled(item, kind.item_type)) for key, item in value]
    if is_list(kind):
        return [_spelled(member, kind.value_type) for member in value]
    return _time_text(value, kind) if _is_in_nanoseconds(kind) else value


def _time_text(count: int, kind: pa.DataType) -> str:
    microseconds, rest = divmod(count, 1000)
    if types.is_timestamp(kind):
        coarse = pa.timestamp("us", kind.tz)
    else:
        coarse = pa.duration("us") if types.is_duration(kind) else pa.time64("us")
    text = str(pa.scalar(microseconds, coarse).as_py())
    return _SECONDS.sub(lambda match: f"{match[1]}.{match[2] or '000000'}{rest:03}", text, count=1) if rest else text
