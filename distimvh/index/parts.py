"""The rows of a shard that a search may return."""

from dataclasses import dataclass

import numpy as np

from distimvh.kernels.scan import Run, as_run
from distimvh.storage.segment import StoredShard
from distimvh.storage.snapshot import Snapshot


@dataclass(frozen=True)
class ShardPart:
    shard: StoredShard

    @property
    def nbytes(self) -> int:
        return self.shard.record.n_rows * self.shard.layout.n_bytes

    def eligible(self) -> np.ndarray | None:
        """A mask over the shard's positions; None if all count."""
        return None

    def select(self, values: np.ndarray) -> np.ndarray:
        mask = self.eligible()
        return values if mask is None else values[mask]

    def run(self) -> Run:
        return as_run(self.shard.column("codes"), self.shard.start, self.shard.offsets(), self.eligible())


def shard_parts(snapshot: Snapshot) -> list[ShardPart]:
    return [ShardPart(shard) for shard in snapshot.shards]
