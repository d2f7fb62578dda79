"""What an inverted list holds for one row. The rest of the storage moves records as opaque rows of bytes.

A record is the row's number within its layer in six bytes, the residual's squared norm and its factor as float32, and
the residual's code; with leading axes, its entry on those follows. `kernels/ivf/codes.py` and `leading.py` fill and
read all but the number.
"""

import numpy as np

from distimvh.kernels.ivf.codes import CODE_AT, NORM_AT, field
from distimvh.storage.manifest import Settings

_NUMBER_BYTES = 6


def least_record_bytes(settings: Settings) -> int:
    """The size of a record without an entry on the leading axes, which only the model tells."""
    return CODE_AT + settings.n_bytes


def row_numbers(records: np.ndarray) -> np.ndarray:
    return records[:, :8].view("<i8")[:, 0] & (1 << 8 * _NUMBER_BYTES) - 1


def set_row_numbers(records: np.ndarray, rows: np.ndarray) -> None:
    records[:, :4].view("<u4")[:, 0] = rows & 0xFFFFFFFF
    records[:, 4:_NUMBER_BYTES].view("<u2")[:, 0] = rows >> 32


def squared_norms(records: np.ndarray) -> np.ndarray:
    """Return each residual's squared norm, at the quantiser's scale."""
    return field(records, NORM_AT)
