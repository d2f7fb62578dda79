"""Reading a manifest of an older format. Its segments and models need no change."""

from typing import Any

import numpy as np

from distimvh.migrate.readings import read_by_first_release

WITHOUT_PARTS = '"parts":[]'  # In the JSON of a batch of format 1, until its parts are found.


def code_recalls_of_curve(data: np.ndarray) -> np.ndarray:
    """For k from 1 to 100, the recall of the codes' order in a recall curve of format 2. Nothing else in it applies.

    The file is float32: 48 thresholds, 7 distances, and recalls by [4 first probes, 7 k, 4 depths, 48 thresholds].
    """
    recalls = data.view("<f4")[48 + 7 :].reshape(4, 7, 4, 48)
    return np.interp(np.arange(1, 101), (1, 2, 5, 10, 20, 50, 100), recalls[-1, :, 0, -1])


def upgraded_fields(body: dict[str, Any]) -> dict[str, Any]:
    """The fields of today's `Manifest`. `format` stays as it is until a writer commits."""
    fields = dict(body)
    if body["format"] == 2:
        curve = fields.pop("curve")
        fields["calibration"] = curve and curve | {"has_thresholds": False}
    if body["format"] > 1:
        return fields
    segments, batches, tombstones = (fields.pop(name) for name in ("segments", "batches", "tombstones"))
    for batch in batches:
        del batch["n_deleted"]
        if batch["source"]:
            batch["source"] = read_by_first_release(batch["source"])
    return fields | {
        "latest_segments": segments,
        "latest_batches": batches,
        "tombstones": [tombstones] if tombstones else [],
        "stored_rows": sum(segment["n_rows"] for segment in segments),
        "settled_row": segments[0]["stop_row"] if segments else 0,
        "digests_from": fields["next_row"],
    }
