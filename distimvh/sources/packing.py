"""Arrays that xarray and netCDF store packed, after the CF conventions: value = stored × scale_factor + add_offset."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from distimvh.errors import InputError
from distimvh.sources.base import SameRows, Source
from distimvh.sources.memory import ArraySource

_FILLS = ("_FillValue", "missing_value")
_ATTRIBUTES = ("scale_factor", "add_offset", "_Unsigned", *_FILLS)


def packing_in(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the attributes that say how an array is packed."""
    return {name: attributes[name] for name in _ATTRIBUTES if name in attributes and attributes[name] is not None}


@dataclass(frozen=True)
class _Packing:
    scale: float
    offset: float
    fills: tuple[float, ...]  # The stored values that stand for a missing one.
    is_unsigned: bool  # Whether signed integers hold the bits of unsigned ones.

    @property
    def changes_values(self) -> bool:
        return (self.scale, self.offset, self.is_unsigned) != (1, 0, False)


def _numbers(value: Any) -> list[Any]:
    """In Zarr v3, xarray writes a float fill value as the base64 of its eight bytes."""
    if isinstance(value, str) and value.endswith("="):
        value = np.frombuffer(base64.b64decode(value), "<f8")
    return np.asarray(value, None if np.asarray(value).dtype.kind in "iu" else np.float64).ravel().tolist()


def _parsed(attributes: Mapping[str, Any], source: Source) -> _Packing:
    try:
        (scale,), (offset,) = _numbers(attributes.get("scale_factor", 1)), _numbers(attributes.get("add_offset", 0))
        fills = [fill for name in _FILLS for fill in _numbers(attributes.get(name, [])) if not np.isnan(fill)]
    except (TypeError, ValueError):
        raise InputError(
            f"{source.name}: its scale_factor, add_offset or fill value is not one number; save the values unpacked"
        ) from None
    is_unsigned = source.dtype.kind == "i" and attributes.get("_Unsigned") in ("true", b"true")
    return _Packing(scale, offset, tuple(fills), is_unsigned)


class _Unpacked(SameRows):
    """Another source's values, unpacked. A fill value is an error, as NaN is."""

    def __init__(self, inner: Source, packing: _Packing) -> None:
        super().__init__(inner, inner.shape, np.dtype(np.float32) if packing.changes_values else inner.dtype)
        self._packing, self.is_secondary, self.fetches_rows = packing, inner.is_secondary, inner.fetches_rows

    def part(self, start: int, stop: int) -> Source:
        return self if self.origin else ArraySource(self.load(start, stop), self.name, start)

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._unpacked(self.inner.read(start, stop), start)

    def fetch_row(self, row: int) -> np.ndarray:
        return self._unpacked(self.inner.fetch_row(row)[None], row)[0]

    def _unpacked(self, stored: np.ndarray, first_row: int) -> np.ndarray:
        packing = self._packing
        for fill in packing.fills:
            if (is_missing := stored == fill).any():
                row, column = np.argwhere(is_missing)[0]
                raise InputError(
                    f"{self.name}: row {first_row + row:,} holds the fill value {fill:g} in column {column:,}, which "
                    "marks it as missing; remove that row or replace the value"
                )
        if not packing.changes_values:
            return stored
        if packing.is_unsigned:
            stored = stored.view(stored.dtype.str.replace("i", "u"))
        return (stored.astype(np.float64) * packing.scale + packing.offset).astype(np.float32)


def unpacked(source: Source, attributes: Mapping[str, Any]) -> Source:
    """The values that a source stands for, given its `packing_in` attributes."""
    if not attributes or source.dtype.kind not in "iuf":
        return source
    packing = _parsed(attributes, source)
    return _Unpacked(source, packing) if packing.changes_values or packing.fills else source
