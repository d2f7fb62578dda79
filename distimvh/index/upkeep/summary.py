"""The facts that `info` shows about an index."""

from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from distimvh.index.kinds import kind_of
from distimvh.index.rows.columns import count_live
from distimvh.index.rows.eligible import shard_parts
from distimvh.index.write.drift import index_drift
from distimvh.storage.commits import read_manifest
from distimvh.storage.manifest import Manifest
from distimvh.storage.snapshot import Snapshot

_VERSIONS = 20


def _describe_version(manifest: Manifest) -> dict[str, Any]:
    facts = {
        "version": manifest.version,
        "operation": manifest.operation,
        "time": datetime.fromtimestamp(manifest.time, UTC).isoformat(timespec="seconds"),
        "rows": manifest.n_rows,
    }
    if (restore := manifest.last_restore) and restore.version == manifest.version:
        facts["restored"] = restore.restored
    return facts


def summarise(snapshot: Snapshot) -> dict[str, Any]:
    manifest, settings = snapshot.manifest, snapshot.manifest.settings
    numbers = range(max(manifest.oldest, manifest.version - _VERSIONS + 1), manifest.version + 1)
    versions = [read_manifest(snapshot.root, number) for number in numbers]
    drift = index_drift(snapshot)
    columns = []
    if manifest.schema:
        from distimvh.storage.items import parse_schema

        columns = [{"column": field.name, "type": str(field.type)} for field in parse_schema(manifest.schema)]
    return {
        "format": manifest.format,
        "version": manifest.version,
        "rows": manifest.n_rows,
        "deleted_rows": manifest.n_deleted,
        "next_row": manifest.next_row,
        "bits": settings.n_bits,
        "view": settings.view,
        "metric": settings.metric,
        "shards": len(snapshot.shards),
        **kind_of(snapshot).describe(snapshot),
        "drift": drift and asdict(drift),
        "columns": columns,
        "versions": list(map(_describe_version, versions)),
        "segments": [
            {
                "name": ref.name,
                "first_row": ref.first_row,
                "rows": ref.n_rows,
                "deleted": sum(part.n_deleted for part in shard_parts(snapshot, snapshot.shards_of(ref))),
                "shards": len(snapshot.shards_of(ref)),
            }
            for ref in snapshot.segments
        ],
        "batches": [
            {
                "first_row": b.first_row,
                "rows": b.n_rows,
                "deleted": b.n_rows - count_live(snapshot, b.first_row, b.stop_row),
                "key": b.key,
                "source": b.source and str(b.source),
                "parts": len(b.parts) or None,
            }
            for b in snapshot.batches
            if not b.is_undone
        ],
    }
