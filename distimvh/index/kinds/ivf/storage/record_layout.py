"""What an inverted list holds for one row. The rest of the storage moves records as opaque rows of bytes.

A record is the row's number within its layer in six bytes, the residual's squared norm and its factor as float32, and
the residual's code. The kernels in `kernels/ivf/codes.py` fill and scan all but the number, and define the offsets.
"""

import numpy as np

from distimvh.kernels.ivf.codes import CODE_AT, NORM_AT, field
from distimvh.storage.manifest import Settings

_NUMBER_BYTES = 6


def record_bytes(settings: Settings) -> int:
    return CODE_AT + settings.n_bytes


def row_numbers(records: np.ndarray) -> np.ndarray:
    return records[:, :8].view("<i8")[:, 0] & (1 << 8 * _NUMBER_BYTES) - 1


def set_row_numbers(records: np.ndarray, rows: np.ndarray) -> None:
    records[:, :4].view("<u4")[:, 0] = rows & 0xFFFFFFFF
    records[:, 4:_NUMBER_BYTES].view("<u2")[:, 0] = rows >> 32


def squared_norms(records: np.ndarray) -> np.ndarray:
    """Return each residual's squared norm, at the quantiser's scale."""
    return field(records, NORM_AT)


def residual_codes(records: np.ndarray) -> np.ndarray:
    """Return a copy of each residual's code."""
    return records[:, CODE_AT:].copy()
