"""Writers that get in between another's work and its commit."""

import os

import numpy as np
import pytest
from format_1 import in_format
from helpers import true_distances
from index_kinds import cases

from distimvh import ITQ, Index, InputError
from distimvh.index.rows import ids


class Writers:
    """Changes through handles of their own, and the dict from id to vector that they must leave."""

    def __init__(self, path, X, hasher, next_hasher, number):
        self.hasher, self.next_hasher = hasher, next_hasher
        self.path, self.X, self.expected = path, X, {str(n): n for n in range(100)}
        np.save(path.with_name("0.npy"), X[:100])
        Index.build(path.with_name("0.npy"), path, hasher, items=list(self.expected), shard_rows=30)
        in_format(number, path)

    def add(self, start, stop, first_id=None):
        np.save(file := self.path.with_name(f"{start}.npy"), self.X[start:stop])
        names = [str(n - start + (start if first_id is None else first_id)) for n in range(start, stop)]
        assert Index.open(self.path).add(file, items=names, upsert=True) == len(names)
        self.expected |= dict(zip(names, range(start, stop), strict=True))

    def delete(self, *numbers):
        assert Index.open(self.path).delete(ids=[str(n) for n in numbers]) == len(numbers)
        for n in numbers:
            del self.expected[str(n)]

    def compact(self):
        Index.open(self.path).compact(shard_rows=1000)

    def vacuum(self):
        Index.open(self.path).vacuum(0)

    def check(self, hasher):
        index, vectors = Index.open(self.path), self.X[list(self.expected.values())]
        index.verify()
        np.testing.assert_array_equal(index.get(ids=list(self.expected)).codes, hasher.encode(vectors))
        hits = index.search(self.X[-1], 10**4, rerank=10**4)
        assert len(index) == len(self.expected) and sorted(hits.ids[0]) == sorted(self.expected)
        np.testing.assert_allclose(hits.distances, np.sort(true_distances(vectors, self.X[-1:], "l2")), 1e-5)


@pytest.fixture(
    params=[("itq", "itq", 1), ("itq", "imh-cells", 2), ("imh-cells", "nearest", 2), ("nearest", "nearest", 2)],
    ids=lambda case: "{} to {} in format {}".format(*case),
)
def writers(request, path, X, fitted):
    kind, next_kind, number = request.param
    return Writers(path, X, fitted(kind), fitted(next_kind, 3), number)


RIVALS = {
    "adds": lambda w: [lambda: w.add(100, 110), lambda: w.add(110, 120, first_id=95)],
    "deletes": lambda w: [lambda: w.delete(0, 50), lambda: w.delete(99)],
    "a delete that is compacted": lambda w: [lambda: (w.delete(3, 40), w.compact())],
    "an add that is merged into old rows": lambda w: [lambda: (w.add(100, 110), w.delete(7, 100), w.compact())],
    "an add that is deleted": lambda w: [lambda: w.add(100, 102), lambda: (w.delete(100, 101), w.compact())],
    "a vacuum": lambda w: [lambda: (w.delete(3), w.compact(), w.vacuum())],
}


@pytest.mark.parametrize("rivals", RIVALS)
def test_changes_that_land_during_a_retraining_hold(writers, overtaken, rivals):
    with overtaken(*RIVALS[rivals](writers)):
        Index.open(writers.path).retrain(writers.next_hasher)
    writers.check(writers.next_hasher)
    writers.compact()
    writers.check(writers.next_hasher)


@pytest.mark.parametrize(
    "change",
    [lambda w: w.add(100, 110, first_id=95), lambda w: w.delete(5, 60), Writers.compact],
    ids=["add", "delete", "compact"],
)
def test_a_change_that_a_retraining_overtakes_holds(writers, overtaken, change):
    writers.delete(1)
    with overtaken(lambda: Index.open(writers.path).retrain(writers.next_hasher)):
        change(writers)
    writers.check(writers.next_hasher)


def test_of_two_retrainings_the_later_commit_stands(writers, overtaken, X):
    last = ITQ(16, random_state=1).fit(X)
    with overtaken(
        lambda: (writers.delete(2), Index.open(writers.path).retrain(writers.next_hasher), writers.add(100, 105))
    ):
        Index.open(writers.path).retrain(last)
    writers.check(last)


@cases("hasher, rival_sees", ("itq", 2), ("imh-cells", 3), ("nearest", 2), ("nearest", 4))
@pytest.mark.parametrize("has_ids", [False, True])
def test_two_adds_of_one_folder_take_each_file_once(tmp_path, path, hasher, X, overtaken, rival_sees, has_ids):
    def add(pattern, n_files):
        items = [str(n) for n in range(10 * n_files)] if has_ids else None
        return Index.open(path).add(folder / pattern, items=items)

    def rival():
        np.save(folder / "3.npy", X[30:40])
        assert add(f"[0-{rival_sees - 1}].npy", rival_sees) == 10 * (rival_sees - 1)

    os.mkdir(folder := tmp_path / "inbox")
    for n in range(3):
        np.save(folder / f"{n}.npy", X[10 * n : 10 * n + 10])
    Index.build(folder / "0.npy", path, hasher, items=[str(n) for n in range(10)] if has_ids else None)
    with overtaken(rival):
        assert add("", 3) == (10 if rival_sees == 2 else 0)
    index = Index.open(path)
    assert len(index) == 10 * max(3, rival_sees)
    np.testing.assert_array_equal(index.get(rows=range(len(index))).codes, hasher.encode(X[: len(index)]))


def test_a_big_delete_looks_its_ids_up_once_however_many_small_ones_overtake_it(
    base, path, hasher, overtaken, monkeypatch
):
    names, looked_up, find = [str(n) for n in range(1500)], [], ids.Ids.find
    index = Index.build(base, path, hasher, items=names)
    monkeypatch.setattr(ids.Ids, "find", lambda self, *args: looked_up.append(len(self.values)) or find(self, *args))
    with overtaken(*(lambda row=row: Index.open(path).delete(rows=[row]) for row in range(980, 1020))):
        assert index.delete(ids=names[:1000], missing_ok=True) == 980
    assert looked_up == [1000]
    assert index.get(where="id!=none").rows.tolist() == list(range(1020, 1500))


def test_a_delete_names_the_id_that_a_rival_took_first(writers, overtaken):
    with overtaken(lambda: writers.delete(8)), pytest.raises(InputError, match="no id '8'"):
        Index.open(writers.path).delete(ids=["7", "8"])
    writers.check(writers.hasher)


@pytest.mark.parametrize("chosen", [{"ids": ["7", "8"]}, {"where": "id in 7,8"}], ids=["ids", "where"])
def test_a_delete_takes_the_row_that_an_upsert_gave_its_id_meanwhile(writers, overtaken, chosen):
    with overtaken(lambda: writers.add(100, 102, first_id=8)):
        assert Index.open(writers.path).delete(**chosen) == 2
    del writers.expected["7"], writers.expected["8"]
    writers.check(writers.hasher)
