"""Random histories against a plain dict, and writers that race."""

import itertools
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pytest
from format_1 import in_format
from helpers import assert_hits, blobs, brute_force, hamming, true_distances
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test
from index_kinds import each_kind

from distimvh import ITQ, ConflictError, Index, InputError, SourceChangedError, train
from distimvh.cache import CACHE
from distimvh.index.kinds.ivf import exclusion
from distimvh.index.kinds.ivf.storage import layers
from distimvh.index.write import id_tables
from distimvh.storage import ledger, row_set
from tests.faults.processes import CONTEXT, start
from tests.faults.races import act

POOL = blobs(600, 8)[0]  # Arrays take their rows from the first 200, and files from the others, each row once.
HASHER, OTHER_HASHER = ITQ(10, random_state=0).fit(POOL), ITQ(7, random_state=0).fit(POOL)
CELLS, OTHER_CELLS = (train(POOL, "imh-cells", n_bits, n_anchors=3) for n_bits in (10, 7))
NEAREST, OTHER_NEAREST = train(POOL, "nearest"), train(POOL, "nearest", 30)


@dataclass(eq=False)
class Delivery:
    """One content of a file in the inbox, and where and at which rows the index last saw it."""

    batch: dict
    seen_as: str | None = None
    rows: range = range(0)
    is_disturbed: bool = False  # Touched or renamed since the last add.


class History(RuleBasedStateMachine):
    first_model = HASHER

    def __init__(self, number):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.path, self.inbox = self.folder / "i", self.folder / "inbox"
        self.live, self.batches, self.next_row = {}, [], 0  # Id → (row, vector); each array's content and rows.
        self.files, self.taken, self.unused = {}, [], itertools.count(200)
        self.codes, self.knows_files = self.first_model.encode(POOL), number == 2
        self.inbox.mkdir()
        for n_rows in (30, 25):
            self.deliver(n_rows)
        Index.build(self.inbox, self.path, self.first_model, items=self.inbox_items(), shard_rows=20)
        self.take_files()
        self.index = in_format(number, self.path, n_threads=1)

    def teardown(self):
        shutil.rmtree(self.folder)

    def items(self, batch):
        return {"id": list(batch), "vector": list(batch.values())}

    def record(self, batch):
        rows = range(self.next_row, self.next_row + len(batch))
        self.live |= {name: (row, vector) for row, (name, vector) in zip(rows, batch.items(), strict=True)}
        self.next_row = rows.stop
        return rows

    def live_rows(self):
        return {row for row, _ in self.live.values()}

    def try_add(self, batch, upsert, shard_rows):
        def add():
            return self.index.add(
                POOL[list(batch.values())], items=self.items(batch), upsert=upsert, shard_rows=shard_rows
            )

        alive = self.live_rows()
        if not batch or any(content == list(batch.items()) and alive >= set(rows) for content, rows in self.batches):
            assert add() == 0
        elif batch.keys() & self.live.keys() and not upsert:
            with pytest.raises(InputError, match="--upsert"):
                add()
        else:
            assert add() == len(batch)
            self.batches.append((list(batch.items()), self.record(batch)))

    @rule(
        batch=st.dictionaries(st.integers(0, 60).map("{:03}".format), st.integers(0, 199), max_size=9),
        upsert=st.booleans(),
        shard_rows=st.integers(2, 9),
    )
    def add(self, batch, upsert, shard_rows):
        self.try_add(batch, upsert, shard_rows)

    @precondition(lambda self: self.batches)
    @rule(data=st.data(), upsert=st.booleans(), shard_rows=st.integers(2, 9))
    def retry(self, data, upsert, shard_rows):
        self.try_add(dict(data.draw(st.sampled_from(self.batches))[0]), upsert, shard_rows)

    def deliver(self, n_rows, name=None, ids=None):
        vectors = list(itertools.islice(self.unused, n_rows))
        name = name or f"{vectors[0]}.npy"
        self.files[name] = Delivery(dict(zip(ids or map("from {}".format, vectors), vectors, strict=True)))
        np.save(self.inbox / name, POOL[vectors])

    def disturb(self, kind, name):
        delivery = self.files[name]
        if kind == "rewrite":
            self.deliver(len(delivery.batch), name, list(delivery.batch))
        elif kind == "refill":
            self.deliver(3, name)
        elif kind in ("remove", "empty"):
            for gone in [name] if kind == "remove" else list(self.files):
                (self.inbox / gone).unlink()
                del self.files[gone]
        elif not delivery.is_disturbed:
            delivery.is_disturbed = True
            if kind == "touch":
                os.utime(self.inbox / name)
            else:
                self.files[new_name := f"{next(self.unused)}.npy"] = self.files.pop(name)
                (self.inbox / name).rename(self.inbox / new_name)

    def inbox_items(self):
        return self.items({id_: row for name in sorted(self.files) for id_, row in self.files[name].batch.items()})

    def take_files(self):
        for name, delivery in sorted(self.files.items()):
            if delivery not in self.taken:
                delivery.rows = self.record(delivery.batch)
                self.taken.append(delivery)
            delivery.seen_as, delivery.is_disturbed = name, False

    @rule(
        data=st.data(),
        changes=st.lists(st.sampled_from(["rewrite", "refill", "remove", "empty", "touch", "rename"]), max_size=2),
        new_files=st.lists(st.integers(1, 4), max_size=2),
        then=st.sampled_from(["add", "sync", "careful sync", "nothing"]),
    )
    def night(self, data, changes, new_files, then):
        """Format 1 did not record files, so at first they only come. Tests of their own cover those that go."""
        for kind in changes:
            if self.files and self.knows_files:
                self.disturb(kind, data.draw(st.sampled_from(sorted(self.files))))
        for n_rows in new_files:
            self.deliver(n_rows)
        if then != "nothing":
            self.add_inbox(sync=then != "add", max_drop=0.5 if then == "careful sync" else 1)

    def add_inbox(self, *, sync, max_drop):
        def add():
            items = self.inbox_items() if self.files else None
            return self.index.add(self.inbox, items=items, upsert=True, sync=sync, max_drop=max_drop, shard_rows=4)

        gone = [delivery for delivery in self.taken if sync and delivery not in self.files.values()]
        leaving = {row for delivery in gone for row in delivery.rows} & self.live_rows()
        if len(leaving) > max_drop * len(self.live):
            with pytest.raises(InputError, match="--max-drop"):
                add()
            return
        assert add() == sum(len(delivery.batch) for delivery in self.files.values() if delivery not in self.taken)
        assert self.index._outcome.dropped == len(leaving)
        self.live = {name: place for name, place in self.live.items() if place[0] not in leaving}
        self.taken = [delivery for delivery in self.taken if delivery not in gone]
        self.take_files()
        self.knows_files = True

    def has_sources(self):
        moved = [delivery for delivery in self.taken if self.files.get(delivery.seen_as) is not delivery]
        return self.live_rows().isdisjoint(row for delivery in moved for row in delivery.rows)

    @precondition(lambda self: self.live)
    @rule(data=st.data(), by_row=st.booleans(), everything=st.integers(0, 19))
    def delete(self, data, by_row, everything):
        some = st.lists(st.sampled_from(sorted(self.live)), unique=True)
        names = list(self.live) if everything == 19 else data.draw(some)
        rows = [self.live.pop(name)[0] for name in names]
        assert self.index.delete(**({"rows": rows} if by_row else {"ids": names})) == len(names)

    @rule(low=st.integers(0, 270), width=st.integers(1, 25))
    def delete_where(self, low, width):
        where = [f"vector>={low}", f"vector<{low + width}"]
        names = [name for name, (_, vector) in self.live.items() if low <= vector < low + width]
        assert self.index.get(where=where).rows.tolist() == sorted(self.live.pop(name)[0] for name in names)
        assert self.index.delete(where=where) == len(names)

    @rule(shard_rows=st.none() | st.integers(3, 30), min_deleted=st.sampled_from([0, 0, 0.1, 0.5]))
    def compact(self, shard_rows, min_deleted):
        self.index.compact(shard_rows=shard_rows, min_deleted=min_deleted)
        self.check_compacted(min_deleted)

    def check_compacted(self, min_deleted):
        for part in self.index._handle.parts:
            assert not part.n_deleted or part.n_deleted < min_deleted * part.shard.record.n_rows

    @rule(model=st.sampled_from([HASHER, OTHER_HASHER, None]), shard_rows=st.integers(9, 30))
    def retrain(self, model, shard_rows):
        self.try_retrain(model, shard_rows)

    def try_retrain(self, model, shard_rows):
        if model is None and len(self.live) < 30:
            return
        version = self.index.version
        try:
            self.index.retrain(model, shard_rows=shard_rows)
        except SourceChangedError:
            assert not self.has_sources() and Index.open(self.path).version == version
        else:
            assert self.has_sources() or self.index.version == version
            self.codes = (model or self.index.model).encode(POOL)

    @rule()
    def vacuum(self):
        self.index.vacuum(0)
        self.index.verify()

    @rule()
    def reopen(self):
        arrays = [POOL[[vector for _, vector in content]] for content, _ in self.batches]
        self.index = Index.open(self.path, sources=arrays, n_threads=1)

    def check_hits(self, hits, k, rows, vectors):
        assert_hits(hits, brute_force(self.codes[vectors], self.codes[:4], k, rows))

    def check_radius(self, rows, vectors):
        is_near = hamming(self.codes[vectors], self.codes[:1])[0] <= 4
        assert sorted(self.index.within(POOL[0], 4).rows) == rows[is_near].tolist()

    @invariant()
    def answers_as_brute_force_does(self):
        names = sorted(self.live, key=self.live.get)
        rows, vectors = np.array([self.live[name] for name in names], int).reshape(-1, 2).T
        hits, few = self.index.search(POOL[:4], 15), vectors < 220
        assert len(self.index) == len(rows)
        assert [self.live[name][0] for name in hits.ids.ravel()] == hits.rows.ravel().tolist()
        self.check_hits(hits, 15, rows, vectors)
        self.check_hits(self.index.search(POOL[:4], 5, where=pc.field("vector") < 220), 5, rows[few], vectors[few])
        self.check_radius(rows, vectors)
        np.testing.assert_array_equal(self.index.get(ids=names).codes, self.codes[vectors])
        try:
            measured = self.index.search(POOL[0], 1000, rerank=1000)
        except SourceChangedError:
            assert not self.has_sources()
        else:
            truth = true_distances(POOL[vectors], POOL[:1], "l2")[0]
            np.testing.assert_allclose(measured.distances[0, np.argsort(measured.rows[0])], truth, 1e-5, 1e-6)


class CellsHistory(History):
    """The twin of a search is that of a new index of the eligible rows."""

    first_model = CELLS

    @rule(model=st.sampled_from([CELLS, OTHER_CELLS, None]), shard_rows=st.integers(9, 30))
    def retrain(self, model, shard_rows):
        self.try_retrain(model, shard_rows)

    def check_hits(self, hits, k, rows, vectors):
        if not len(rows):
            assert not hits.rows.size
            return
        with tempfile.TemporaryDirectory() as folder:
            expected = Index.build(POOL[vectors], folder, self.index.model, n_threads=1).search(POOL[:4], k)
        assert_hits(hits, (rows[expected.rows], expected.hamming))

    def check_radius(self, rows, vectors):
        """Codes of different cells have no Hamming distance."""


class NearestHistory(History):
    """So small an index visits all its cells. Its twin is one search of a new index of the whole pool."""

    first_model = NEAREST

    @rule(model=st.sampled_from([NEAREST, OTHER_NEAREST, None]), shard_rows=st.integers(9, 30))
    def retrain(self, model, shard_rows):
        self.try_retrain(model, shard_rows)

    def check_hits(self, hits, k, rows, vectors):
        """A query's hits are the best by their estimates or, if those were too close, by their true distances."""
        estimates, truth = pool_estimates(self.index.model)[:, vectors], true_distances(POOL[vectors], POOL[:4], "l2")
        for query, places in enumerate(rows.searchsorted(hits.rows)):
            found = hits.distances[query]
            expected = estimates[query] if np.array_equal(found, estimates[query, places]) else truth[query]
            np.testing.assert_allclose(found, expected[places], 1e-5, 1e-6)
            np.testing.assert_allclose(found, np.sort(expected)[:k], 1e-5, 1e-6)
        assert np.isin(hits.rows, rows).all()

    def check_compacted(self, min_deleted):
        """The share counts for a whole layer, since a shard's rows lie all over it."""
        manifest = self.index._handle.manifest
        assert not manifest.n_deleted or manifest.n_deleted < min_deleted * manifest.stored_rows

    def check_radius(self, rows, vectors):
        """It has no Hamming radius."""


_ESTIMATES = {}


def pool_estimates(model):
    if model._digest not in _ESTIMATES:
        with tempfile.TemporaryDirectory() as folder:
            hits = Index.build(POOL, folder, model).search(POOL[:4], len(POOL))
        _ESTIMATES[model._digest] = np.take_along_axis(hits.distances, hits.rows.argsort(axis=1), 1)
    return _ESTIMATES[model._digest]


@pytest.mark.parametrize(
    ("kind", "number", "n_histories"),
    [(History, 1, 5), (History, 2, 6), (CellsHistory, 2, 2), (NearestHistory, 2, 5)],
    ids=["format 1", "format 2", "imh-cells", "nearest"],
)
def test_random_histories(kind, number, n_histories, monkeypatch):
    """With pieces so small that a few rows have several spans of tombstones, id table pieces and ledger pages."""
    monkeypatch.setattr(row_set, "SPAN_ROWS", 64)
    monkeypatch.setattr(exclusion, "SPAN_ROWS", 64)
    monkeypatch.setattr(layers, "_LEAST_FILE_BYTES", 500)
    monkeypatch.setattr(id_tables, "PIECE_ENTRIES", 56)
    monkeypatch.setattr(ledger, "_LATEST_BYTES", 400)
    options = settings(
        max_examples=n_histories,
        stateful_step_count=25,
        deadline=None,
        derandomize=True,
        database=None,
    )
    run_state_machine_as_test(lambda: kind(number), settings=options)


ROUNDS = 15


@pytest.mark.parametrize(
    ("model", "actions"),
    [
        (NEAREST, ("add", "add")),
        (NEAREST, ("add", "vacuum")),
        (NEAREST, ("delete", "compact")),
        (HASHER.model_, ("add", "compact")),
        (CELLS, ("delete", "compact")),
    ],
    ids=lambda value: getattr(value, "method", None) or " and ".join(value),
)
def test_racing_processes_lose_nothing(path, model, actions):
    expected, barrier = {str(n): n for n in range(60)}, CONTEXT.Barrier(2)
    Index.build(POOL[:60], path, model, items=list(expected))
    processes = [start(act, action, path, POOL, ROUNDS, side, barrier) for side, action in enumerate(actions)]
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0, 0]
    for side, action in enumerate(actions):
        for turn in range(ROUNDS):
            if action == "delete":
                del expected[str(turn)]
            else:
                expected |= (
                    {f"{side} {turn} {n}": turn + n for n in range(3)} if action == "add" else {f"own {turn}": 0}
                )
    index = Index.open(path)
    index.verify()
    assert sorted(index.search(POOL[0], 10**4).ids[0]) == sorted(expected)
    np.testing.assert_array_equal(index.get(ids=list(expected)).codes, model.encode(POOL[list(expected.values())]))


@each_kind
def test_a_reader_keeps_its_version_until_it_is_vacuumed(index, path, Q):
    reader, before = Index.open(path), index.search(Q)
    index.delete(rows=before.rows[:, 0], missing_ok=True)
    index.compact()
    assert index.vacuum() == 0
    assert reader.search(Q).to_table() == before.to_table()
    assert index.vacuum("0s") > 0 and len(list(path.glob("segments/*"))) == 1
    CACHE.clear()  # Inverted lists that are still in memory would go on serving.
    with pytest.raises(ConflictError, match="version 1 has been vacuumed"):
        reader.search(Q)
    assert not np.isin(reader.refresh().search(Q).rows, before.rows[:, 0]).any()


@each_kind
def test_a_stale_handle_cannot_change_a_rebuilt_index(index, path, X, hasher):
    Index.build(X[::-1], path, hasher, overwrite=True)
    with pytest.raises(ConflictError, match="rebuilt"):
        index.delete(rows=[0])


@each_kind
def test_an_explicit_key_is_applied_once_ever(index, Q):
    assert [index.add(Q, batch=key) for key in ("monday", "monday", "tuesday")] == [70, 0, 70]
    index.delete(rows=range(1500, 1570))
    assert index.add(Q, batch="monday") == 0
