"""How well an index's codes use their bits."""

from typing import Any

import numpy as np

from distimvh.index.rows.eligible import shard_parts
from distimvh.storage.snapshot import Snapshot

_SAMPLE_BITS = 1 << 27
_SAMPLE_SHARDS = 64


def code_statistics(snapshot: Snapshot) -> dict[str, Any]:
    """Return the share of distinct codes and the balance of the bits. A large index is sampled evenly."""
    n_bits, parts = snapshot.manifest.settings.n_bits, shard_parts(snapshot)
    if snapshot.manifest.n_rows * n_bits > _SAMPLE_BITS:
        parts = parts[:: -(-len(parts) // _SAMPLE_SHARDS)]
    step = -(-sum(part.nbytes for part in parts) * 8 // _SAMPLE_BITS)
    codes = np.concatenate([part.shard.column("codes")[part.positions()[::step]] for part in parts])
    if not len(codes):
        return {}
    ones = np.unpackbits(codes, axis=1, count=n_bits).mean(axis=0)
    return {
        "rows_examined": len(codes),
        "distinct_share": len(np.unique(codes.view(f"V{codes.shape[1]}"))) / len(codes),
        "bit_balance": {"least": float(ones.min()), "mean": float(ones.mean()), "most": float(ones.max())},
    }
