"""The warning for a filter that no row passes."""

from collections.abc import Sequence
from typing import Any

from distimvh.index.rows.eligible import ShardPart, filtered, shard_parts
from distimvh.progress import log
from distimvh.runners import Runner
from distimvh.storage.snapshot import Snapshot


def _any_eligible(parts: Sequence[ShardPart]) -> bool:
    return any(len(part.positions()) for part in parts)


def warn_if_unmatched(snapshot: Snapshot, where: Any, runner: Runner) -> None:
    """Warn if no live row passes the filter. This reads the filter's columns, so call it only for an empty result."""
    if not snapshot.manifest.n_rows:
        return
    parts = filtered(snapshot, shard_parts(snapshot), where)
    step = -(-len(parts) // runner.slots)
    tasks = [(parts[start : start + step],) for start in range(0, len(parts), step)]
    if not any(runner.run(_any_eligible, tasks, sticky=True)):
        conditions = where if isinstance(where, list | tuple) else [where]
        log.warning("no row matches the filter %s", " and ".join(repr(str(condition)) for condition in conditions))
