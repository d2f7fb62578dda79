"""What compaction does to the inverted lists, once it has chosen the shards to rewrite.

The rows that those shards drop must leave their lists too, so the list files that hold any are rewritten. Layers are
merged where their shards are. Large layers are merged once they are alike in size, since a query reads its lists from
every layer.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from distimvh.index.kinds.ivf.storage.layers import Dropped, Input, Merge, even_ranges, write_layers
from distimvh.index.kinds.ivf.storage.list_files import read_layer
from distimvh.index.kinds.storage import Replacement, Workspace
from distimvh.index.rows.columns import shards_between
from distimvh.index.rows.eligible import ShardPart
from distimvh.storage.manifest import SidecarRef
from distimvh.storage.snapshot import Snapshot


def deleted_shares(snapshot: Snapshot, parts: Sequence[ShardPart]) -> list[float]:
    """Return the deleted share of each shard's layer, since a shard's rows lie all over the layer's files."""
    if not parts:
        return []
    firsts = [layer.first_row for layer in snapshot.sidecars]
    layers = np.searchsorted(firsts, [part.shard.start for part in parts], "right")
    deleted = np.bincount(layers, [part.n_deleted for part in parts])
    stored = np.bincount(layers, [part.shard.record.n_rows for part in parts])
    return (deleted[layers] / stored[layers]).tolist()


def _groups(snapshot: Snapshot, stretches: Sequence[Sequence[ShardPart]], large: int) -> list[list[SidecarRef]]:
    """Split the layers into groups of neighbours, each of which is to become one layer."""
    stretch_of = {part.shard.key: number for number, parts in enumerate(stretches) for part in parts}
    groups: list[list[SidecarRef]] = []
    before = None
    for layer in snapshot.sidecars:
        numbers = {stretch_of.get(shard.key) for shard in shards_between(snapshot, layer.first_row, layer.stop_row)}
        number = numbers.pop() if len(numbers) == 1 else None
        group = [*groups.pop(), layer] if number is not None and number == before else [layer]
        while groups and large <= _n_rows(group) and _n_rows(groups[-1]) < 1.5 * _n_rows(group):
            group = groups.pop() + group
        groups.append(group)
        before = number
    return groups


def _n_rows(layers: Sequence[SidecarRef]) -> int:
    return sum(layer.n_rows for layer in layers)


def _lists_of_deleted(part: ShardPart) -> np.ndarray:
    """Return the numbers of the lists that hold a shard's deleted rows."""
    live = part.eligible()
    assert live is not None
    return np.unique(part.shard.column("cells")[~live])


def compact_layers(
    workspace: Workspace, base: Snapshot, stretches: Sequence[Sequence[ShardPart]], large: int
) -> Replacement:
    """Write the layers that replace some of `base`'s. A layer counts as large from `large` rows on."""
    root = base.root
    dropping = [part for parts in stretches for part in parts if part.n_deleted]
    groups, merges = [], []
    for group in _groups(base, stretches, large):
        first_row, stop_row = group[0].first_row, group[-1].stop_row
        parts = [part for part in dropping if part.shard.start < stop_row and first_row < part.shard.stop]
        bounds = tuple(row for part in parts for row in (part.shard.start, part.shard.stop))
        dropped = Dropped(base.manifest.tombstones, bounds, first_row) if parts else Dropped()
        inputs = [Input(file, layer.first_row - first_row) for layer in group for file in read_layer(root, layer)]
        if len(group) > 1:
            merges.append(Merge(inputs, even_ranges(root, inputs, workspace.runner), dropped))
        elif parts:
            lists = np.unique(np.concatenate(workspace.runner.run(_lists_of_deleted, [(part,) for part in parts])))
            worn = [each for each in inputs if ((each.file.first_cell <= lists) & (lists < each.file.stop_cell)).any()]
            ranges = [(each.file.first_cell, each.file.stop_cell) for each in worn]
            merges.append(Merge(worn, ranges, dropped, [each.file for each in inputs if each not in worn]))
        else:
            continue
        groups.append(group)
    written = write_layers(root, workspace, merges)
    new = [
        replace(layer, first_row=group[0].first_row, stop_row=group[-1].stop_row)
        for layer, group in zip(written, groups, strict=True)
        if layer
    ]
    return Replacement([layer for group in groups for layer in group], new)
