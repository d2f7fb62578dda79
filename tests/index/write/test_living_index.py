"""Random histories against a plain dict, and writers that race."""

import multiprocessing
import shutil
import tempfile

import numpy as np
import pyarrow.compute as pc
import pytest
from helpers import assert_hits, blobs, brute_force, hamming
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from distimvh import ITQ, ConflictError, Index, InputError

POOL = blobs(200, 8)[0]
HASHER = ITQ(10, random_state=0).fit(POOL)
CODES = HASHER.encode(POOL)


class History(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.mkdtemp()
        self.live, self.batches, self.next_row = {}, [], 0  # Id → (row, vector); each add's content and rows.
        first = {f"{n:03}": n for n in range(12)}
        self.index = Index.build(
            POOL[:12], f"{self.folder}/i", HASHER, items=self.items(first), shard_rows=5, n_threads=1
        )
        self.record(first)

    def teardown(self):
        shutil.rmtree(self.folder)

    def items(self, batch):
        return {"id": list(batch), "vector": list(batch.values())}

    def record(self, batch):
        rows = range(self.next_row, self.next_row + len(batch))
        self.live |= {name: (row, vector) for row, (name, vector) in zip(rows, batch.items(), strict=True)}
        self.batches.append((list(batch.items()), rows))
        self.next_row = rows.stop

    def try_add(self, batch, upsert, shard_rows):
        def add():
            return self.index.add(
                POOL[list(batch.values())], items=self.items(batch), upsert=upsert, shard_rows=shard_rows
            )

        alive = {row for row, _ in self.live.values()}
        if not batch or any(content == list(batch.items()) and alive >= set(rows) for content, rows in self.batches):
            assert add() == 0
        elif batch.keys() & self.live.keys() and not upsert:
            with pytest.raises(InputError, match="--upsert"):
                add()
        else:
            assert add() == len(batch)
            self.record(batch)

    @rule(
        batch=st.dictionaries(st.integers(0, 60).map("{:03}".format), st.integers(0, 199), max_size=9),
        upsert=st.booleans(),
        shard_rows=st.integers(2, 9),
    )
    def add(self, batch, upsert, shard_rows):
        self.try_add(batch, upsert, shard_rows)

    @rule(data=st.data(), upsert=st.booleans(), shard_rows=st.integers(2, 9))
    def retry(self, data, upsert, shard_rows):
        self.try_add(dict(data.draw(st.sampled_from(self.batches))[0]), upsert, shard_rows)

    @precondition(lambda self: self.live)
    @rule(data=st.data(), by_row=st.booleans(), everything=st.integers(0, 9))
    def delete(self, data, by_row, everything):
        names = (
            list(self.live) if everything == 9 else data.draw(st.lists(st.sampled_from(sorted(self.live)), unique=True))
        )
        rows = [self.live.pop(name)[0] for name in names]
        assert self.index.delete(**({"rows": rows} if by_row else {"ids": names})) == len(names)

    @rule(shard_rows=st.integers(3, 30))
    def compact(self, shard_rows):
        self.index.compact(shard_rows=shard_rows)
        assert not self.index._handle.manifest.tombstones

    @rule()
    def vacuum(self):
        self.index.vacuum(0)
        self.index.verify()

    @rule()
    def reopen(self):
        self.index = Index.open(f"{self.folder}/i", n_threads=1)

    @invariant()
    def answers_as_brute_force_does(self):
        names = sorted(self.live, key=self.live.get)
        rows, vectors = np.array([self.live[name] for name in names], int).reshape(-1, 2).T
        hits = self.index.search(POOL[:4], 15)
        assert len(self.index) == len(rows)
        assert_hits(hits, brute_force(CODES[vectors], CODES[:4], 15, rows))
        assert [self.live[name][0] for name in hits.ids.ravel()] == hits.rows.ravel().tolist()
        few = vectors < 60
        assert_hits(
            self.index.search(POOL[:4], 5, where=pc.field("vector") < 60),
            brute_force(CODES[vectors[few]], CODES[:4], 5, rows[few]),
        )
        assert sorted(self.index.within(POOL[0], 4).rows) == rows[hamming(CODES[vectors], CODES[:1])[0] <= 4].tolist()
        np.testing.assert_array_equal(self.index.get(ids=names).codes, CODES[vectors])


TestHistory = History.TestCase
TestHistory.settings = settings(max_examples=30, stateful_step_count=25, deadline=None, derandomize=True, database=None)

ROUNDS = 50


def act(action, path, side, barrier):
    index = Index.open(path, n_threads=1)
    for turn in range(ROUNDS):
        if action in ("compact", "vacuum"):  # So that each round has something to merge or free.
            index.add(POOL[:1], items=[f"own {turn}"])
        if action == "vacuum":
            index.compact()
        barrier.wait(60)
        if action == "add":
            assert index.add(POOL[turn : turn + 3], items=[f"{side} {turn} {n}" for n in range(3)]) == 3
        elif action == "delete":
            assert index.delete(ids=[str(turn)]) == 1
        else:
            index.compact() if action == "compact" else index.vacuum(0)


@pytest.mark.parametrize("actions", [("add", "add"), ("add", "compact"), ("delete", "compact"), ("add", "vacuum")])
def test_racing_processes_lose_nothing(path, actions):
    expected = {str(n): n for n in range(60)}
    Index.build(POOL[:60], path, HASHER, items=list(expected))
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(2)
    processes = [context.Process(target=act, args=(action, path, side, barrier)) for side, action in enumerate(actions)]
    for process in processes:
        process.start()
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
    np.testing.assert_array_equal(index.get(ids=list(expected)).codes, CODES[list(expected.values())])


def test_a_reader_keeps_its_version_until_it_is_vacuumed(index, path, Q):
    reader, before = Index.open(path), index.search(Q)
    index.delete(rows=before.rows[:, 0], missing_ok=True)
    index.compact()
    assert index.vacuum() == 0
    assert_hits(reader.search(Q), (before.rows, before.hamming))
    assert index.vacuum("0s") > 0 and len(list(path.glob("segments/*"))) == 1
    with pytest.raises(ConflictError, match="version 1 has been vacuumed"):
        reader.search(Q)
    assert not np.isin(reader.refresh().search(Q).rows, before.rows[:, 0]).any()


def test_a_stale_handle_cannot_change_a_rebuilt_index(index, path, X, hasher):
    Index.build(X[::-1], path, hasher, overwrite=True)
    with pytest.raises(ConflictError, match="rebuilt"):
        index.delete(rows=[0])


def test_an_explicit_key_is_applied_once_ever(index, Q):
    assert [index.add(Q, batch=key) for key in ("monday", "monday", "tuesday")] == [70, 0, 70]
    index.delete(rows=range(1500, 1570))
    assert index.add(Q, batch="monday") == 0
