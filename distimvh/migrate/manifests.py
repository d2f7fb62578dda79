"""Turning a manifest of format 1 or 2 into a `Manifest`. Segments and models need no change.

An old manifest may refer to files in an old encoding. Each such reference becomes a subclass of the newest format's,
which decodes its own file.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distimvh.locations import Location
from distimvh.migrate.readings import read_by_first_release
from distimvh.progress import log
from distimvh.storage.checked_json import NEWEST_FORMAT, from_plain
from distimvh.storage.manifest import CalibrationRef, Manifest, Tombstones
from distimvh.storage.row_set import RowSet, spans_of


@dataclass(frozen=True)
class _RowList(Tombstones):
    """Format 1's tombstones: all the deleted rows before `next_row` in one file, as ascending int64."""

    next_row: int

    is_reusable = False

    @property
    def spans(self) -> range:
        return spans_of(0, self.next_row)

    def decode(self, data: np.ndarray) -> RowSet:
        bitmaps = dict(RowSet.of(data.view("<i8")).bitmaps)
        empty = np.zeros_like(next(iter(bitmaps.values())))
        return RowSet(dict.fromkeys(self.spans, empty) | bitmaps)


@dataclass(frozen=True)
class _RecallCurve(CalibrationRef):
    """Format 2's calibration. It was measured for another probe policy, so only the recall of the codes' order applies.

    The file is float32: 48 thresholds, 7 distances, and recalls by [4 first probes, 7 k, 4 depths, 48 thresholds].
    """

    has_thresholds: bool = False  # Marks the reference in a manifest of format 3.

    is_provisional = True

    def decode(self, calibration_class: Any, data: np.ndarray) -> Any:
        recalls = data.view("<f4")[48 + 7 :].reshape(4, 7, 4, 48)
        code_recalls = np.interp(np.arange(1, 101), (1, 2, 5, 10, 20, 50, 100), recalls[-1, :, 0, -1])
        return replace(calibration_class.blank(np.empty(0)), code_recalls=code_recalls)


def upgraded_manifest(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a `Manifest` from those of any format. `format` stays as it is until a writer commits."""
    fields = dict(stored)
    if fields["format"] == 1:
        return _from_format_1(fields)
    if fields["format"] == 2:
        curve = fields.pop("curve")
        fields["calibration"] = curve and from_plain(_RecallCurve, curve)
    elif (calibration := fields["calibration"]) and not calibration.pop("has_thresholds", True):
        fields["calibration"] = from_plain(_RecallCurve, calibration)
    return fields


def _from_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    segments, batches, deleted = (fields.pop(name) for name in ("segments", "batches", "tombstones"))
    for batch in batches:
        del batch["n_deleted"]
        if batch["source"]:
            batch["source"] = read_by_first_release(batch["source"])
    tombstones = []
    if deleted:
        whole_file = {"span": 0, "start": 0, "stop": 8 * deleted["n_rows"], "next_row": fields["next_row"]}
        tombstones.append(from_plain(_RowList, deleted | whole_file))
    return fields | {
        "latest_segments": segments,
        "latest_batches": batches,
        "tombstones": tombstones,
        "stored_rows": sum(segment["n_rows"] for segment in segments),
        "settled_row": segments[0]["stop_row"] if segments else 0,
        "digests_from": fields["next_row"],
    }


def warn_of_upgrade(root: Location, replaced: Manifest | None) -> None:
    """Warn if a commit has replaced a manifest of an older format, since earlier releases can no longer read it."""
    if replaced and replaced.format < NEWEST_FORMAT:
        log.warning("%s now has format %d; all who read it must upgrade distimvh", root, NEWEST_FORMAT)


def lacks_digests(manifest: Manifest, rows: Any) -> Any:
    """Return whether a row, or each of an array of rows, is a vector that format 1 indexed without a digest.

    A reader recovers such a digest from the source. That is no help once the source has been rewritten, or where
    the stored bytes themselves are needed.
    """
    return (rows < manifest.digests_from) & (manifest.settings.model is not None)


def with_all_digests(manifest: Manifest) -> Manifest:
    """Return a manifest whose rows have all been encoded again, with the record that each now has a digest."""
    return replace(manifest, digests_from=0)
