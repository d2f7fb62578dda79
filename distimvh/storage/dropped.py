"""The fingerprints of deleted rows that segments no longer hold: a file for each span that has such rows.

A fingerprint lets a sync recognise a deleted row in a rewritten source file, even after a compaction.
"""

import numpy as np

from distimvh.digests import digest_bytes
from distimvh.locations import Location
from distimvh.storage.files import read_checked
from distimvh.storage.manifest import DroppedRows
from distimvh.storage.row_set import SPAN_ROWS

_ENTRY = np.dtype([("offset", "<u4"), ("fingerprint", "<u8")])


def read_dropped(root: Location, dropped: DroppedRows) -> tuple[np.ndarray, np.ndarray]:
    """Return a span's dropped rows, ascending, and their fingerprints."""
    entries = read_checked(root / dropped.path, dropped.digest).view(_ENTRY)
    return dropped.span * SPAN_ROWS + entries["offset"].astype(np.int64), entries["fingerprint"]


def write_dropped(root: Location, epoch: int, rows: np.ndarray, fingerprints: np.ndarray) -> DroppedRows:
    """Store the fingerprints of one or more ascending rows of one span."""
    entries = np.empty(len(rows), _ENTRY)
    entries["offset"], entries["fingerprint"] = rows % SPAN_ROWS, fingerprints
    data = entries.tobytes()
    digest = digest_bytes(data)
    dropped = DroppedRows(f"{epoch}-{digest}", digest, int(rows[0]) // SPAN_ROWS)
    (root / dropped.path).write(data)
    return dropped
