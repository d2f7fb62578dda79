"""The radius lookup's tables. A table is made when first needed, and again if its file is lost or damaged."""

from contextlib import suppress

import numpy as np

from distimvh.cache import CACHE
from distimvh.digests import digest_bytes
from distimvh.errors import InputError, NotFoundError, StorageError
from distimvh.kernels.hamming.radius import Table, as_table, build_table, table_bytes
from distimvh.storage.segment import StoredShard


def substring_table(shard: StoredShard, first: int, bits: int) -> Table:
    """Return the table of a shard's codes by their `bits` bits from `first` on."""
    location = shard.root / f"derived/{shard.folder.name}/{shard.number}-{first}-{bits}"
    n_rows, origin = shard.record.n_rows, f"{shard.record.files['codes']} {first} {bits}".encode()

    def load() -> np.ndarray:
        """Read or make the table. Its file ends in a digest that ties it to the shard's codes."""
        with suppress(NotFoundError, InputError):
            stored = location.view(0, table_bytes(n_rows) + 32)
            if digest_bytes(origin, stored[:-32]).encode() == stored[-32:].tobytes():
                return stored[:-32]
        data = build_table(shard.column("codes"), first, bits)
        with suppress(StorageError):  # A reader may not be allowed to write.
            location.write(data, digest_bytes(origin, data).encode(), durable=False)
        return data

    seen = None
    with suppress(NotFoundError):
        seen = location.stat() if location.is_local else None
    return as_table(CACHE.get((origin, seen), load), n_rows)
