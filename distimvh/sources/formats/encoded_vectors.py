"""A vector in one cell as the bytes of its numbers, or as those bytes in base64. `--as` names their type."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from distimvh.limits import MAX_MAGNITUDE
from distimvh.sources.format_names import NUMBER_TYPES
from distimvh.sources.formats.vector_cells import Refusal

_BASE64 = re.compile(rb"\s*[A-Za-z0-9+/_\-\r\n]{8,}={0,2}\s*")
_NOT_BASE64 = re.compile(rb"(?=.*\d)[0-9a-fA-F-]{20,}")  # Digests and UUIDs use only letters of base64.
_LEAST_PEAK = 1e-30  # A row of smaller floats has its bytes in the wrong order.


def _as_bytes(cell: str | bytes) -> bytes:
    return cell.encode() if isinstance(cell, str) else cell


def is_base64(cell: object) -> bool:
    """Whether a cell may be base64. A long word may be, too."""
    if not isinstance(cell, str | bytes):
        return False
    return bool(_BASE64.fullmatch(_as_bytes(cell))) and not _NOT_BASE64.fullmatch(_as_bytes(cell))


def _from_base64(cell: str | bytes) -> bytes:
    """Decode either alphabet, with or without padding and line breaks. Anything else is a `ValueError`."""
    letters = b"".join(_as_bytes(cell).split())
    return base64.b64decode(letters + b"=" * (-len(letters) % 4), altchars=b"-_", validate=True)


@dataclass(frozen=True)
class ByteForm:
    """How a column's cells hold their vectors."""

    number_type: str  # A key of `NUMBER_TYPES`.
    is_base64: bool
    n_bytes: int  # Of one vector.

    @property
    def _stored(self) -> np.dtype:
        return np.dtype(NUMBER_TYPES[self.number_type])

    @property
    def dim(self) -> int:
        return max(1, self.n_bytes // self._stored.itemsize)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32) if self.number_type == "bfloat16" else self._stored.newbyteorder("=")

    def _bytes_of(self, cell: object, row: int, refuse: Refusal) -> bytes:
        if not cell or not isinstance(cell, str | bytes):
            raise refuse(row, "has no vector; remove that row, or fill it")
        try:
            data = _from_base64(cell) if self.is_base64 else _as_bytes(cell)
        except ValueError:
            raise refuse(row, f"holds {cell[:40]!r}, which is not base64; remove that row, or correct it") from None
        if len(data) != self.n_bytes:
            problem = f"has {len(data):,} bytes, but earlier rows have {self.n_bytes:,}"
            raise refuse(row, f"{problem}; remove that row, or correct it")
        if len(data) % self._stored.itemsize:
            raise refuse(row, f"has {len(data):,} bytes, no whole number of {self.number_type}; pass another --as")
        return data

    def rows(self, cells: pa.Array, refuse: Refusal) -> np.ndarray:
        """Return the cells' vectors, (n, dim)."""
        data = b"".join(self._bytes_of(cell, row, refuse) for row, cell in enumerate(cells.to_pylist()))
        rows = np.frombuffer(data, self._stored).reshape(len(cells), self.dim)
        if self.number_type == "bfloat16":  # The upper half of a float32.
            rows = (rows.astype(np.uint32) << 16).view(np.float32)
        rows = rows.astype(self.dtype)
        if rows.dtype.kind == "f":
            self._refuse_nonsense(rows, refuse)
        return rows

    def _refuse_nonsense(self, rows: np.ndarray, refuse: Refusal) -> None:
        """Floats that are read as another type, or in another byte order, take wild exponents."""
        with np.errstate(invalid="ignore"):
            peaks = np.abs(rows).max(axis=1).astype(np.float64)
        is_sound = (peaks == 0) | ((peaks >= _LEAST_PEAK) & (peaks <= MAX_MAGNITUDE))
        if not is_sound.all():
            row = int(is_sound.argmin())
            raise refuse(
                row,
                f"holds {peaks[row]:g} when it is read as {self.number_type}; correct that row, or if the numbers "
                f"have another type, pass it as --as (format=): {', '.join(NUMBER_TYPES)}",
            )


def byte_form_of(first_cells: Sequence[object], number_type: str | None) -> ByteForm | None:
    """Return how a column holds vectors of `number_type`. None if that is no type, or the cells hold no such thing."""
    cells = [cell for cell in first_cells if cell and isinstance(cell, str | bytes)]
    if number_type is None or number_type not in NUMBER_TYPES or not cells:
        return None
    spelled = [cell for cell in cells if is_base64(cell)]
    if 2 * len(spelled) <= len(cells):
        return ByteForm(number_type, False, len(cells[0])) if isinstance(cells[0], bytes) else None
    letters = b"".join(_as_bytes(spelled[0]).split()).rstrip(b"=")
    return ByteForm(number_type, True, len(letters) * 3 // 4)
