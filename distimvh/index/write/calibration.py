"""Keeping an index's recall calibration true as its rows change."""

from dataclasses import replace

from distimvh.digests import digest_bytes
from distimvh.index.kinds import kind_of
from distimvh.index.originals.choosing import Originals
from distimvh.index.originals.distances import Exact
from distimvh.index.write.transaction import Transaction
from distimvh.storage.commits import top_path
from distimvh.storage.files import write_file
from distimvh.storage.manifest import CalibrationRef, Manifest
from distimvh.storage.snapshot import Snapshot

_CHANGE = 0.05  # The share of rows that must have come or gone. Measuring scans the index, so its cost is spread thin.


class Recalibration:
    """Renews a transaction's calibration. It measures at most once, however often the commit is tried."""

    def __init__(self, transaction: Transaction, originals: Originals) -> None:
        self._transaction, self._originals = transaction, originals
        self._measured: CalibrationRef | None = None

    def applied_to(self, manifest: Manifest) -> Manifest:
        """Return a proposed manifest with a new calibration, if its kind uses one and it is outdated."""
        if self._measured is None and _is_outdated(manifest):
            self._measured = self._measure(Snapshot(self._transaction.root, manifest))
            return replace(manifest, calibration=self._measured)
        return replace(manifest, calibration=self._measured) if self._measured else manifest

    def _measure(self, snapshot: Snapshot) -> CalibrationRef | None:
        transaction, manifest, kind = self._transaction, snapshot.manifest, kind_of(snapshot)

        def exact() -> Exact:
            return Exact(self._originals.vectors(snapshot, kind, transaction.runner), transaction.runner)

        if (data := kind.storage.calibrate(snapshot, transaction.runner, exact)) is None:
            return None
        digest = digest_bytes(data)
        calibration = CalibrationRef(f"{transaction.newest_epoch}-{digest}", digest, manifest.next_row, manifest.n_rows)
        transaction.written.add(top_path(calibration.path))
        write_file(snapshot.root / calibration.path, data)
        return calibration


def lacks_thresholds(manifest: Manifest) -> bool:
    """Whether searches of this version use the cautious probe policy, for want of a calibration of today's kind."""
    return manifest.calibration is not None and manifest.calibration.is_provisional


def _is_outdated(manifest: Manifest) -> bool:
    if (calibration := manifest.calibration) is None or lacks_thresholds(manifest):
        return True
    n_added = manifest.next_row - calibration.next_row
    n_deleted = calibration.n_rows + n_added - manifest.n_rows
    return n_added + n_deleted >= _CHANGE * calibration.n_rows
