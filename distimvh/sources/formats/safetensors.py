"""safetensors files: the length of a JSON header, the header, and then the tensors' bytes, which are mapped."""

import json
import sys
from math import prod
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from distimvh.locations import Location
from distimvh.sources.base import Options, Source, parsing
from distimvh.sources.formats.raw import RawSource
from distimvh.sources.formats.refused import Refused

_LENGTH_BYTES = 8
_MAX_HEADER = 100_000_000  # The format's own limit.
_TYPES: dict[str, Any] = {
    "BOOL": "?",
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    **{f"I{8 * size}": f"<i{size}" for size in (1, 2, 4, 8)},
    **{f"U{8 * size}": f"<u{size}" for size in (1, 2, 4, 8)},
}


class _Tensor(NamedTuple):
    """An entry of the header. Its bytes are counted from the header's end."""

    start: int
    stop: int
    name: str
    type_name: str
    shape: tuple[int, ...]


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value <= sys.maxsize


def _tensor(name: str, entry: dict[str, Any]) -> _Tensor:
    type_name, shape, (start, stop) = str(entry["dtype"]), tuple(entry["shape"]), entry["data_offsets"]
    if len(shape) > 64 or not all(map(_is_count, (*shape, start, stop - start))):
        raise ValueError(f"tensor {name!r} has an impossible shape or place")
    if type_name in _TYPES and prod(shape) * np.dtype(_TYPES[type_name]).itemsize != stop - start:
        raise ValueError(f"tensor {name!r} is {shape} {type_name}, but has {stop - start:,} bytes")
    return _Tensor(start, stop, name, type_name, shape)


def _read_header(location: Location) -> tuple[list[_Tensor], int]:
    """The tensors, which must fill the rest of the file without gaps or overlaps, and where that rest begins."""
    size = location.size()
    length = int.from_bytes(location.read(0, _LENGTH_BYTES), "little")
    offset = _LENGTH_BYTES + length
    if length > _MAX_HEADER or offset > size:
        raise ValueError(f"it gives its header {length:,} bytes, and has {size:,} in all")
    entries = json.loads(location.read(_LENGTH_BYTES, offset).decode())
    tensors = sorted(_tensor(name, entry) for name, entry in entries.items() if name != "__metadata__")
    end = 0
    for tensor in tensors:
        if tensor.start != end:
            raise ValueError(f"tensor {tensor.name!r} does not begin where the one before it ends")
        end = tensor.stop
    if size < offset + end:
        raise location.cut_short(size, offset + end)
    if size > offset + end:
        raise ValueError(f"{size - offset - end:,} bytes follow its last tensor")
    return tensors, offset


def _source(location: Location, tensor: _Tensor, offset: int) -> Source:
    if tensor.type_name not in _TYPES:
        reason = f"{location}:{tensor.name}: holds {tensor.type_name:.20} values; save it again as float32 or bfloat16"
        return Refused(location, reason, tensor.shape)
    return RawSource(location, tensor.shape, _TYPES[tensor.type_name], offset + tensor.start)


def arrays(location: Location, options: Options) -> dict[str, Source]:
    """Each tensor by name. Those with fewer than two dimensions are secondary."""
    with parsing(location, "a safetensors file"):
        tensors, offset = _read_header(location)
    found = {tensor.name: _source(location, tensor, offset) for tensor in tensors}
    for source in found.values():
        source.is_secondary = len(source.shape) < 2
    return found
