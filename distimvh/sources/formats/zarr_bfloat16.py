"""Zarr arrays of bfloat16, as TensorStore writes them. The library lacks that type, so it reads their bits."""

from typing import Any

import numpy as np

from distimvh.sources.narrow_floats import bfloat16


def _bits(fill_value: Any) -> int:
    """A fill value is a number, the name of one, or its bits in hexadecimal."""
    if isinstance(fill_value, str) and fill_value.startswith("0x"):
        return int(fill_value, 16)
    return int(np.array(float(fill_value or 0)).astype(bfloat16()).view(np.uint16))


def as_bits(metadata: dict[str, Any]) -> dict[str, Any] | None:
    """The metadata of the same array as uint16, if it holds bfloat16."""
    for field, type_name in (("data_type", "uint16"), ("dtype", "<u2")):
        if metadata.get(field) == "bfloat16":
            return metadata | {field: type_name, "fill_value": _bits(metadata.get("fill_value"))}
    return None
