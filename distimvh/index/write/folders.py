"""Comparing a folder with what the index has taken from it, file by file.

A file is held if a recorded part has its content and items. Its version spares the reading while that is unchanged.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, NamedTuple

from distimvh.index.originals.content import read_contents, unread_part
from distimvh.index.rows.columns import count_live
from distimvh.index.write.encode import file_ranges
from distimvh.locations import locate
from distimvh.migrate.folders import BatchSplitter
from distimvh.runners import Runner
from distimvh.sources.base import Origin, Source
from distimvh.sources.parts import fixed_prefix, for_each_file
from distimvh.storage.ledger import beginning
from distimvh.storage.manifest import Batch, Manifest, Part
from distimvh.storage.snapshot import Snapshot

if TYPE_CHECKING:
    from distimvh.index.write.new_items import NewItems


class _Recorded(NamedTuple):
    """A part that the index has recorded, and its first row."""

    row: int
    part: Part

    def is_whole(self, snapshot: Snapshot) -> bool:
        return count_live(snapshot, self.row, self.row + self.part.n_rows) == self.part.n_rows


@dataclass
class Difference:
    """What one version of an index lacks of a folder, and what else an add will change."""

    lacking: list[int]  # Numbers of the folder's files.
    split: dict[int, Batch] = field(default_factory=dict)  # Batches whose files have been found, by first row.
    revised: dict[int, Part] = field(default_factory=dict)  # By first row.
    dropped: list[_Recorded] = field(default_factory=list)
    rewritten: dict[int, _Recorded] = field(default_factory=dict)  # By a lacking file's number: its last version.
    gone: list[_Recorded] = field(default_factory=list)  # The last versions of the other files that a sync drops.

    def recorded_in(self, manifest: Manifest, snapshot: Snapshot) -> Manifest:
        """Return `manifest` with the snapshot's batches, after recording the split batches and revised parts."""
        if not self.split and not self.revised:
            return manifest
        batches = [self.split.get(batch.first_row, batch) for batch in snapshot.batches]
        revised = (
            replace(batch, parts=tuple(self.revised.get(row, part) for row, part in batch.placed_parts()))
            for batch in batches
        )
        return replace(manifest, batch_pages=(), latest_batches=tuple(revised))


class Folder:
    """A folder that is being added. Its files' contents are kept, so comparing again after a lost race is quick."""

    def __init__(self, source: Source, items: "NewItems | None", runner: Runner, *, upsert: bool, sync: bool) -> None:
        assert source.origin
        self._source, self._runner, self._upsert, self._sync = source, runner, upsert, sync
        self._url, self._files = source.origin.url, source.files()
        self.ranges = file_ranges(source)
        digests = items.digests(self.ranges) if items else [None] * len(self._files)
        unread = for_each_file(unread_part, self._files)
        self._parts = [replace(part, items=own) for part, own in zip(unread, digests, strict=True)]
        self._listed = {_place(part.source) for part in self._parts}
        self._splitter = BatchSplitter(source, self._parts, items, runner)

    def learn(self, numbers: Collection[int], contents: Collection[str]) -> None:
        """Keep the contents of the files with these numbers."""
        for number, content in zip(numbers, contents, strict=True):
            self._parts[number] = replace(self._parts[number], content=content)

    def parts(self, numbers: Collection[int]) -> tuple[Part, ...]:
        return tuple(self._parts[number] for number in numbers)

    def compare(self, snapshot: Snapshot) -> Difference:
        """Return which files a version of the index lacks, and which of its parts have moved or gone."""
        difference = Difference([], self._splitter.split(snapshot))
        related = self._related(snapshot, difference)
        claimed, doubtful = self._unchanged(related, snapshot)
        self._read_if_familiar(doubtful, related)
        twins = self._twins(doubtful, snapshot, difference)
        # Files in their old places come first, so that no copy is taken for one that has moved.
        for match in (self._in_place, self._moved):
            for number in list(twins):
                own, unclaimed = self._parts[number], [each for each in twins[number] if each.row not in claimed]
                if rows := match(own, unclaimed, snapshot):
                    claimed.update(rows)
                    difference.revised |= dict.fromkeys(rows, own)
                    del twins[number]
        if self._sync:
            difference.dropped = [each for each in related if each.row not in claimed and self._has_left(each.part)]
            difference.revised |= {each.row: Part(each.part.n_rows, None) for each in difference.dropped}
        leaving = {each.row for each in difference.dropped}
        for number, copies in twins.items():
            if not any(each.row not in leaving and each.is_whole(snapshot) for each in copies):
                difference.lacking.append(number)
        self._find_last_versions(snapshot, difference, claimed)
        return difference

    def _find_last_versions(self, snapshot: Snapshot, difference: Difference, claimed: set[int]) -> None:
        """Note in `difference` the parts whose rows the lacking files may hold again."""
        places = {_place(self._parts[number].source): number for number in difference.lacking}
        latest = latest_versions(self._recorded(snapshot, difference, [url for url, _ in places]))
        difference.rewritten = {
            number: latest[place]
            for place, number in places.items()
            if place in latest and latest[place].row not in claimed
        }
        difference.gone = [each for place, each in latest_versions(difference.dropped).items() if place not in places]

    def _related(self, snapshot: Snapshot, difference: Difference) -> list[_Recorded]:
        """Return the recorded parts that may match a file, judged without reading; for a sync, all of the folder's."""
        clues: list[str | None] = [fixed_prefix(self._url)] if self._sync else []
        for own in self._parts:
            clues += [own.items, own.version] if own.items else [own.stamp]
            clues.append(_place(own.source)[0])
        return self._recorded(snapshot, difference, clues)

    def _unchanged(self, related: list[_Recorded], snapshot: Snapshot) -> tuple[set[int], list[int]]:
        """Return the first rows of the parts whose files are as recorded, and the numbers of the other files.

        If a file has been added with other items since, the rows that it gave with these must all live.
        """
        by_version = defaultdict(list)
        for each in related:
            by_version[each.part.source, each.part.version].append(each)
        claimed: set[int] = set()
        doubtful = []
        for number, own in enumerate(self._parts):
            taken = by_version[own.source, own.version]
            alike = [each for each in taken if each.part.items == own.items]
            if alike and (alike[-1] is taken[-1] or alike[-1].is_whole(snapshot)):
                claimed.update(each.row for each in alike)
            else:
                doubtful.append(number)
        return claimed, doubtful

    def _twins(self, numbers: list[int], snapshot: Snapshot, difference: Difference) -> dict[int, list[_Recorded]]:
        """Return, for each of these files, the recorded parts that have its content and items."""
        files, by_content = dict(zip(numbers, self.parts(numbers), strict=True)), defaultdict(list)
        for each in self._recorded(snapshot, difference, [own.content for own in files.values()]):
            by_content[each.part.content].append(each)
        return {
            number: [each for each in by_content[own.content] if _same(own, each.part)] for number, own in files.items()
        }

    def _recorded(self, snapshot: Snapshot, difference: Difference, clues: Collection[str | None]) -> list[_Recorded]:
        found = snapshot.batches.mentioning({beginning(clue) for clue in clues if clue})
        batches = {batch.first_row: batch for batch in found} | difference.split
        return [_Recorded(*placed) for _, batch in sorted(batches.items()) for placed in batch.placed_parts()]

    def _read_if_familiar(self, numbers: list[int], related: list[_Recorded]) -> None:
        """Learn the content of files that look like a recorded one. Encoding gives the content of the rest."""
        familiar = {(each.part.n_rows, clue) for each in related for clue in _clues(each.part)}
        unread = [
            number
            for number in numbers
            if (own := self._parts[number]).content is None
            and any((own.n_rows, clue) in familiar for clue in (own.items, _place(own.source), own.stamp) if clue)
        ]
        if unread:
            self.learn(unread, read_contents(self._source.only(unread), self._runner).files)

    def _in_place(self, own: Part, twins: list[_Recorded], snapshot: Snapshot) -> list[int]:
        """Return the first rows of a touched file's parts. If it had other content in between, all rows must live."""
        here = [each for each in twins if _place(each.part.source) == _place(own.source)]
        if not here or here[-1].is_whole(snapshot):
            return [each.row for each in here]
        batches = snapshot.batches.mentioning([beginning(_place(own.source)[0])])
        later = (part for batch in batches for row, part in batch.placed_parts() if row > here[-1].row)
        return [] if any(_place(part.source) == _place(own.source) for part in later) else [each.row for each in here]

    def _moved(self, own: Part, twins: list[_Recorded], snapshot: Snapshot) -> list[int]:
        """Return the first row of a renamed file's part. An upsert written anew may be meant to undo others."""
        for each in twins:
            old = each.part.source
            if old is None or _place(old) == _place(own.source):
                continue
            is_vacated = _place(old) in self._listed or not locate(old.url).exists()
            if is_vacated and (not self._upsert or own.stamp == each.part.stamp or each.is_whole(snapshot)):
                return [each.row]
        return []

    def _has_left(self, part: Part) -> bool:
        """Whether a part that no file matches came from this folder."""
        if part.source is None:
            return False
        url, folder = part.source.url, self._url
        if _place(part.source) in self._listed:
            return True
        is_inside = f"{url}/".startswith(f"{folder}/") or fnmatchcase(url, folder) or fnmatchcase(url, f"{folder}/*")
        return is_inside and (url in self._source.empty_files() or not locate(url).exists())


def latest_versions(placed: Iterable[tuple[int, Part]]) -> dict[tuple[str, str], _Recorded]:
    """Of parts in row order, each after its first row, return the last that each file gave, by its URL and key."""
    return {_place(part.source): _Recorded(row, part) for row, part in placed if part.source}


def _place(origin: Origin | None) -> tuple[str, str]:
    return (origin.url, origin.key) if origin else ("", "")


def _clues(part: Part) -> list[object]:
    """What a file that holds this part is likely to share with it."""
    return [part.items] if part.items else [_place(part.source), part.stamp]


def _same(own: Part, recorded: Part) -> bool:
    """Return whether a file has a recorded part's content and items. Items that a relink left unknown match any."""
    return own.content is not None and own.content == recorded.content and recorded.items in (own.items, None)
