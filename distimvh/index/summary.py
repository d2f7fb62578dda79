"""What `info` says of an index."""

from typing import Any

from distimvh.index.handle import Handle


def summarise(handle: Handle) -> dict[str, Any]:
    manifest, settings = handle.manifest, handle.manifest.settings
    return {
        "version": manifest.version,
        "rows": manifest.n_rows,
        "bits": settings.n_bits,
        "view": settings.view,
        "metric": settings.metric,
        "shards": len(handle.snapshot.shards),
    }
