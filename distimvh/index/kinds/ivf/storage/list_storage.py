"""The storage of `nearest`: each row's list number in its shard, and its record in the inverted lists.

A shard's task writes its records to a list file of its own. Finishing the write shuffles those files into one layer.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distimvh.errors import DamagedError
from distimvh.index.kinds.base import Kind
from distimvh.index.kinds.ivf.calibrating.trials import FEWEST_ROWS, calibrate
from distimvh.index.kinds.ivf.exclusion import Exclusion
from distimvh.index.kinds.ivf.inverted_file import InvertedFile
from distimvh.index.kinds.ivf.lists import list_store
from distimvh.index.kinds.ivf.records import quantiser_of
from distimvh.index.kinds.ivf.storage.compaction import compact_layers, deleted_shares
from distimvh.index.kinds.ivf.storage.layers import shuffle, write_layers
from distimvh.index.kinds.ivf.storage.list_files import ListFile, folder_path, layer_path, read_layer, write_list_file
from distimvh.index.kinds.ivf.storage.record_layout import least_record_bytes, set_row_numbers
from distimvh.index.kinds.ivf.storage.repair import repair_list_files
from distimvh.index.kinds.storage import Replacement, ShardContent, ShardFiles, SourceVectors, Storage, Workspace
from distimvh.index.rows.eligible import ShardPart
from distimvh.locations import Location
from distimvh.progress import phase
from distimvh.runners import Runner
from distimvh.storage import checked_json
from distimvh.storage.files import read_checked
from distimvh.storage.manifest import SidecarRef
from distimvh.storage.segment import Layout, Receipt
from distimvh.storage.snapshot import Snapshot


@dataclass(frozen=True)
class ListStorage(Storage):
    """A storage whose sidecars are layers of inverted lists, and whose payload is the lists' records."""

    kind: Kind

    shard_bytes = 48 << 20  # Few shards make few requests in the shuffle.

    @property
    def row_bytes(self) -> int:
        return super().row_bytes + least_record_bytes(self.settings)

    def write_shard(self, folder: Location, layout: Layout, number: int, content: ShardContent) -> ShardFiles:
        sidecar = None
        if (records := content.payload) is not None:
            offsets = content.columns.get("rows", np.arange(len(records)))
            set_row_numbers(records, content.start + offsets)
            file = write_list_file(self.root, folder.name, number, content.columns["cells"], records)
            sidecar = checked_json.plain(file)
        return ShardFiles(super().write_shard(folder, layout, number, content).digests, sidecar)

    def _list_file(self, receipt: Receipt) -> ListFile:
        return checked_json.parse_line(ListFile, checked_json.dump_line(receipt.sidecar), self.root)

    def can_resume(self, receipt: Receipt) -> bool:
        if receipt.sidecar is None:
            return True
        try:
            file = self._list_file(receipt)
            read_checked(self.root / file.path, file.digest)
        except DamagedError:
            return False
        return True

    def finish_write(self, workspace: Workspace, receipts: Sequence[Receipt]) -> SidecarRef | None:
        files = [self._list_file(receipt) for receipt in receipts if receipt.sidecar]
        if not files:  # A compaction has copied these shards, and `compact` rewrites their lists.
            return None
        merge = shuffle(self.root, files, workspace.runner)
        (workspace.written if merge.kept else workspace.spent).add(folder_path(files[0].folder))
        return write_layers(self.root, workspace, [merge])[0]

    def deleted_shares(self, snapshot: Snapshot, parts: Sequence[ShardPart]) -> list[float]:
        return deleted_shares(snapshot, parts)

    def compact(
        self, workspace: Workspace, snapshot: Snapshot, stretches: Sequence[Sequence[ShardPart]]
    ) -> Replacement:
        return compact_layers(workspace, snapshot, stretches, large=self.largest_shard // 2)

    def listings(self, sidecar: SidecarRef) -> dict[str, str]:
        return {layer_path(sidecar.name): sidecar.digest}

    def listed_files(self, sidecar: SidecarRef) -> dict[str, str]:
        return {file.path: file.digest for file in read_layer(self.root, sidecar)}

    def repair(
        self, snapshot: Snapshot, damaged: set[Location], runner: Runner, find_vectors: Callable[[], SourceVectors]
    ) -> dict[Location, str]:
        return repair_list_files(self.kind, snapshot, damaged, runner, find_vectors)

    def calibrate(self, snapshot: Snapshot, runner: Runner, exact: Callable[[], Any]) -> bytes | None:
        n_rows = snapshot.manifest.n_rows
        if n_rows < FEWEST_ROWS:
            return None
        ivf = InvertedFile(self.kind, list_store(snapshot, quantiser_of(snapshot)), Exclusion(snapshot, n_rows))
        with phase("measure recall"):
            return calibrate(ivf, runner, exact).to_bytes()
