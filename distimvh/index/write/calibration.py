"""Keeping an index's recall curve true as its rows change."""

from dataclasses import replace

from distimvh.digests import digest_bytes
from distimvh.index.links.distances import Exact
from distimvh.index.links.finding import Links
from distimvh.index.spaces import space_of
from distimvh.index.write.transaction import Transaction
from distimvh.storage.files import write_file
from distimvh.storage.manifest import CurveRef, Manifest
from distimvh.storage.snapshot import Snapshot

_CHANGE = 0.05  # The share of rows that must have come or gone. Measuring scans the index, so its cost is spread thin.


class Calibration:
    """Measures at most once, however often a commit is tried."""

    def __init__(self, transaction: Transaction, links: Links) -> None:
        self._transaction, self._links = transaction, links
        self._measured: CurveRef | None = None

    def applied_to(self, manifest: Manifest) -> Manifest:
        """A proposed manifest, with a new curve if its space needs one and the old is out of date."""
        if self._measured is None and _is_outdated(manifest):
            self._measured = self._measure(Snapshot(self._transaction.root, manifest))
        return replace(manifest, curve=self._measured) if self._measured else manifest

    def _measure(self, snapshot: Snapshot) -> CurveRef | None:
        transaction, manifest, space = self._transaction, snapshot.manifest, space_of(snapshot)

        def exact() -> Exact:
            return Exact(self._links.vectors(snapshot, space, transaction.runner), transaction.runner)

        if (data := space.measure_recall(snapshot, transaction.runner, exact)) is None:
            return None
        digest = digest_bytes(data)
        curve = CurveRef(f"{transaction.newest_epoch}-{digest}", digest, manifest.next_row, manifest.n_rows)
        transaction.written.add(f"cells/{curve.name}")
        write_file(snapshot.root / curve.path, data)
        return curve


def _is_outdated(manifest: Manifest) -> bool:
    if (curve := manifest.curve) is None:
        return True
    n_added = manifest.next_row - curve.next_row
    n_deleted = curve.n_rows + n_added - manifest.n_rows
    return n_added + n_deleted >= _CHANGE * curve.n_rows
