"""The one pass over a source of format 1, which recorded a checksum of a whole batch and nothing of its rows.

The pass takes a checksum of each block. Their sum proves that the source holds what was indexed, and from then on
each block's checksum proves that block. So the digests of a block's rows, once they have been computed from a block
with the right checksum, are as good as stored ones.

Only the checksums, eight bytes a block, travel to tasks. The pass leaves the digests in the cache of the process that
read them, and a process that lacks a block's digests reads that block alone.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distimvh.cache import CACHE
from distimvh.errors import InputError
from distimvh.index.originals.content import Contents, Stretch, add_up, read_hashes, stretches
from distimvh.kernels.rows import checksum_of, digests_of
from distimvh.progress import phase
from distimvh.runners import Runner
from distimvh.sources.base import Source


class _Block(NamedTuple):
    """A range of a file's rows, and its share of the file's checksum."""

    start: int
    stop: int
    checksum: int

    def digests(self, file: Source) -> np.ndarray:
        """Return the digests that the block's rows had when they were indexed."""

        def read() -> np.ndarray:
            hashes = read_hashes(file, self.start, self.stop)
            if checksum_of(hashes, self.start) != self.checksum:
                raise _changed(file)
            return digests_of(hashes)

        return CACHE.get(("recovered digests", self), read)


@dataclass(frozen=True)
class Proof:
    """The blocks of a file that was found to hold what was indexed, in order."""

    blocks: tuple[_Block, ...]

    def digests(self, file: Source, rows: np.ndarray) -> np.ndarray:
        """Return the digests of ascending rows. `file` is read only for blocks whose digests are not cached."""
        digests = np.empty(len(rows), np.uint32)
        cuts = rows.searchsorted([0, *(block.stop for block in self.blocks)])
        for number in np.flatnonzero(np.diff(cuts)).tolist():
            block, inside = self.blocks[number], slice(cuts[number], cuts[number + 1])
            digests[inside] = block.digests(file)[rows[inside] - block.start]
        return digests


def prove(file: Source, content: str | None, runner: Runner) -> Proof:
    """Return the proof of one file or array, or fail unless it has this content. A cached proof spares the pass."""

    def read() -> Proof:
        contents, proofs = _read_pass(file, runner)
        if contents.whole != content:
            raise _changed(file)
        return proofs[0]

    return CACHE.get(("proof", content), read)


def read_folder(folder: Source, runner: Runner) -> Contents:
    """Return the checksums of a folder and of its files, and leave each file's proof in the cache for `prove`.

    The folder is not read again until one of its files is written.
    """

    def read() -> Contents:
        contents, proofs = _read_pass(folder, runner)
        for content, proof in zip(contents.files, proofs, strict=True):
            CACHE.get(("proof", content), lambda proof=proof: proof)  # type: ignore[misc]
        return contents

    origins = repr([file.origin for file in folder.files()])
    return CACHE.get(("folder contents", origins), read, version=folder.version())


def _read_pass(source: Source, runner: Runner) -> tuple[Contents, list[Proof]]:
    """Read a source, a block to a task. Return its checksums, and the blocks of each of its files."""
    file_starts = np.cumsum([0, *map(len, source.files())])
    blocks = stretches(source, np.union1d(source.edges(), file_starts).tolist())
    runner = runner if source.origin else runner.in_process()
    if not runner.shares_memory:
        runner.check_reach(source.some_files())
    tasks = [(block, runner.portion(source, block.start, block.stop)) for block in blocks]
    with phase("checksum", len(source)) as advance:
        checksums = runner.run(_read_block, tasks, done=lambda i, _: advance(blocks[i].stop - blocks[i].start))
    by_file: list[list[_Block]] = [[] for _ in source.files()]
    for block, (_, share_of_file) in zip(blocks, checksums, strict=True):
        by_file[block.first_file].append(_within_file(block, share_of_file))
    return add_up(source, blocks, checksums), [Proof(tuple(own)) for own in by_file]


def _read_block(block: Stretch, source: Source) -> tuple[int, int]:
    """Return a block's shares of the source's checksum and of its file's, and cache its rows' digests."""
    hashes = read_hashes(source, block.start, block.stop)
    share_of_source, share_of_file = block.checksums(hashes)
    CACHE.get(("recovered digests", _within_file(block, share_of_file)), lambda: digests_of(hashes))
    return share_of_source, share_of_file


def _within_file(block: Stretch, checksum: int) -> _Block:
    (file_start,) = block.file_starts
    return _Block(block.start - file_start, block.stop - file_start, checksum)


def _changed(file: Source) -> InputError:
    return InputError(f"{file.name} has changed since it was indexed")
