"""Recording where sources have moved to."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from distimvh.errors import InputError
from distimvh.index.handle import Handle
from distimvh.index.originals.content import read_contents, unread_part
from distimvh.index.write.transaction import Outcome, update
from distimvh.migrate.parts import parts_in_folder
from distimvh.runners import Runner
from distimvh.sources.base import Source
from distimvh.storage.manifest import Batch, Manifest, Part
from distimvh.storage.snapshot import Snapshot


class _Offer:
    """A source whose content is known, as a whole and file by file."""

    def __init__(self, source: Source, runner: Runner) -> None:
        if source.origin is None:
            raise InputError("only files can be linked; for an array in memory use Index.open(..., sources=)")
        self.source, self._runner = source, runner
        unread, contents = [unread_part(file) for file in source.files()], read_contents(source, runner)
        self.contents, self._content = [contents.whole, *contents.files], contents.whole
        self._parts = tuple(replace(part, content=own) for part, own in zip(unread, contents.files, strict=True))

    def linked(self, batches: Sequence[Batch]) -> tuple[list[Batch], int]:
        """Return the batches, pointing at this source wherever it has their content, and how many rows now do."""
        files = defaultdict(list)
        for part in self._parts:
            files[part.content].append(part)
        result, n_rows = [], 0
        for batch in batches:
            found = [part.content in files for part in batch.parts]
            if not (found and all(found)) and (parts := self._holding_all(batch)):
                result.append(replace(batch, source=self.source.origin, parts=parts))
                n_rows += batch.n_rows
                continue
            parts = tuple(
                _moved(part, files[part.content]) if is_here else part
                for part, is_here in zip(batch.parts, found, strict=True)
            )
            result.append(
                replace(batch, source=self.source.origin if found and all(found) else batch.source, parts=parts)
            )
            n_rows += sum(part.n_rows for part, is_here in zip(batch.parts, found, strict=True) if is_here)
        return result, n_rows

    def _holding_all(self, batch: Batch) -> tuple[Part, ...] | None:
        """Return new parts for a batch if this source holds all its rows, though not in the recorded files."""
        if batch.content == self._content:
            return (replace(self._parts[0], items=batch.items),) if len(self._parts) == 1 else self._parts
        return parts_in_folder(batch, self.source, self._runner)


def _moved(part: Part, files: list[Part]) -> Part:
    """Return a part that points at the next of `files`, so that equal parts take equal files in turn."""
    files.append(files.pop(0))
    return replace(files[-1], items=part.items)


def relink(handle: Handle, sources: Sequence[Source]) -> Outcome:
    """Point each part at whichever file of `sources` has its content. Other files in a folder are ignored."""
    offers, n_linked = [_Offer(source, handle.runner) for source in sources], 0

    def change(now: Snapshot) -> Manifest | None:
        nonlocal n_linked
        batches, n_linked = list(now.batches), 0
        for offer in offers:
            batches, n_rows = offer.linked(batches)
            n_linked += n_rows
            if not n_rows:
                raise InputError(
                    f"{offer.source.name} does not hold the vectors of any build or add of {now.root}; check the path"
                )
        if batches == list(now.batches):
            return None
        return replace(now.manifest, batch_pages=(), latest_batches=tuple(batches))

    changed = update(handle, lambda transaction: transaction.apply("relink", change))
    handle.originals.forget(content for offer in offers for content in offer.contents)
    return Outcome(changed, n_linked)
