"""Recording where sources have moved to."""

from collections.abc import Sequence
from dataclasses import replace

from distimvh.errors import InputError
from distimvh.index.handle import Handle
from distimvh.index.rows.vectors import read_content
from distimvh.index.write.transaction import Outcome, update
from distimvh.sources.base import Source
from distimvh.storage.manifest import Manifest
from distimvh.storage.snapshot import Snapshot


def relink(handle: Handle, sources: Sequence[Source]) -> Outcome:
    """Point each batch at whichever of `sources` has its content."""
    moved = {}
    for source in sources:
        if source.origin is None:
            raise InputError("only files can be linked; for an array in memory use Index.open(..., sources=)")
        stamp, content = source.stamp(), read_content(source, handle.runner)
        moved[content] = source, stamp

    def change(now: Snapshot) -> Manifest | None:
        for content, (source, _) in moved.items():
            if all(batch.content != content for batch in now.manifest.batches):
                raise InputError(
                    f"{source.name} does not hold the vectors of any build or add of {now.root}; check the path"
                )
        batches = tuple(
            replace(b, source=moved[b.content][0].origin, stamp=moved[b.content][1]) if b.content in moved else b
            for b in now.manifest.batches
        )
        return None if batches == now.manifest.batches else replace(now.manifest, batches=batches)

    changed = update(handle, lambda transaction: transaction.apply("relink", change))
    return Outcome(changed, sum(batch.n_rows for batch in handle.manifest.batches if batch.content in moved))
