"""Reading a manifest of format 1. Its segments and models need no change."""

from typing import Any

WITHOUT_PARTS = '"parts":[]'  # In the JSON of a batch of format 1, until its parts are found.


def upgraded_fields(body: dict[str, Any]) -> dict[str, Any]:
    """The fields of today's `Manifest`. `format` stays as it is until a writer commits."""
    if body["format"] > 1:
        return body
    fields = dict(body)
    segments, batches, tombstones = (fields.pop(name) for name in ("segments", "batches", "tombstones"))
    for batch in batches:
        del batch["n_deleted"]
        if batch["source"]:
            batch["source"]["options"]["first_release"] = True
    return fields | {
        "latest_segments": segments,
        "latest_batches": batches,
        "tombstones": [tombstones] if tombstones else [],
        "stored_rows": sum(segment["n_rows"] for segment in segments),
        "settled_row": segments[0]["stop_row"] if segments else 0,
        "digests_from": fields["next_row"],
    }
