"""Opening an earlier version, and going back to it."""

import tarfile
from pathlib import Path

import numpy as np
import pytest
from format_1 import in_format
from helpers import run, summary
from index_kinds import cases

from distimvh import ConflictError, Index, InputError, NotFoundError

STORED = Path(__file__).parents[2] / "stored"


def answers(index, Q):
    index.verify()
    return len(index), index.search(Q).to_table(), index.search(Q, rerank=30).to_table()


@cases("hasher", "itq", "nearest")
def test_each_change_is_undone(base, path, hasher, fitted, X, Q, request):
    index = Index.build(base, path, hasher, items=range(1500), shard_rows=400)
    index.delete(rows=[5])
    np.save(more := base.with_name("more.npy"), Q)
    other = fitted(request.node.callspec.params["hasher"], 8)
    expected = answers(index, Q)
    for mistake in (
        lambda: index.delete(rows=range(10, 900)),
        lambda: index.add(more, items=range(1480, 1550), upsert=True),
        lambda: index.compact(),
        lambda: index.retrain(other),
        lambda: Index.build(more, path, other, overwrite=True),
    ):
        before = index.version
        mistake()
        assert answers(Index.open(path, version=2), Q) == expected
        index.restore(2)
        assert index.version == before + 2 and answers(Index.open(path), Q) == expected
    assert index.vacuum(0) > 0 and answers(index, Q) == expected
    assert index.add(more, items=range(2000, 2070)) == 70 and index.get(ids=[2000]).rows.tolist() == [1570]
    index.compact(shard_rows=2000)
    assert index.search(Q, 1, rerank=30).rows[:, 0].tolist() == list(range(1570, 1640))


def test_an_undone_add_can_be_made_again_and_an_undone_sync_keeps_its_files(index, tmp_path, Q):
    (inbox := tmp_path / "inbox").mkdir()
    np.save(inbox / "a.npy", Q[:30])
    for options in ({}, {"batch": "monday"}):
        assert index.add(inbox, **options) == 30 and index.add(inbox, **options) == 0
        index.restore(1)
    assert index.add(inbox, batch="monday") == 30
    kept, expected = index.version, answers(index, Q)
    (inbox / "a.npy").rename(tmp_path / "away.npy")
    np.save(inbox / "b.npy", Q[30:])
    assert index.add(inbox, sync=True) == 40 and len(index) == 1540
    (tmp_path / "away.npy").rename(inbox / "a.npy")
    index.restore(kept)
    assert answers(index, Q) == expected
    assert index.add(inbox, sync=True) == 40 and len(index) == 1570
    assert index.search(Q[[0, 30]], 1, rerank=99).rows[:, 0].tolist() == [1560, 1630]


def test_an_index_at_an_old_version_does_not_write(index, path, Q):
    index.delete(rows=[0])
    old = Index.open(path, version=1)
    for write in (lambda: old.add(Q), lambda: old.add(Q[:0]), lambda: old.delete(rows=[1]), old.compact, old.retrain):
        with pytest.raises(ConflictError, match=r"opened at version 1, but the newest is 2.*restore\(1\)"):
            write()
    old.restore(1)
    assert old.delete(rows=[1]) == 1 and (old.version, len(old)) == (4, 1499)
    assert Index.open(path, version=1).refresh().delete(rows=[2]) == 1


def test_only_a_kept_version_opens_or_comes_back(index, path):
    index.delete(rows=[0])
    index.compact()
    index.vacuum(0)
    for go_back in (index.restore, lambda version: Index.open(path, version=version)):
        with pytest.raises(NotFoundError, match="version 2 has been vacuumed; choose one from 3 to 4"):
            go_back(2)
        with pytest.raises(NotFoundError, match="has no version 5"):
            go_back(5)
        with pytest.raises(InputError, match="whole number"):
            go_back(-1)


def test_races_with_writers_and_vacuums(index, path, Q, overtaken):
    index.delete(rows=[0])
    with overtaken(lambda: Index.open(path).add(Q)):
        index.restore(1)
    assert len(index) == 1500 and index.add(Q) == 70 and index.get(rows=[1570])
    with overtaken(lambda: Index.open(path).restore(1)), pytest.raises(ConflictError, match="restored since"):
        index.delete(rows=[1570])
    with overtaken(lambda: Index.open(path).vacuum(0)), pytest.raises(NotFoundError, match="vacuumed"):
        index.restore(5)
    kept = index.refresh().version
    index.delete(rows=[0])
    index.compact()
    with overtaken(lambda: Index.open(path).restore(kept)), pytest.raises(ConflictError, match="restored since"):
        index.vacuum(0)
    assert index.refresh().vacuum(0) > 0 and index.verify() and len(index) == 1500


def test_versions_of_older_formats_come_back(index, path, tmp_path, Q):
    index.delete(rows=[3])
    index = in_format(1, path)
    expected = answers(index, Q)
    index.add(Q)
    index.retrain(index.model)
    index.restore(1)
    index.vacuum(0)
    assert answers(Index.open(path), Q) == expected

    with tarfile.open(STORED / "format-2/nearest.idx.tar.gz") as files:
        files.extractall(folder := tmp_path / "old", filter="data")
    index = Index.open(next(folder.rglob("manifests")).parent)
    version, expected = index.version, index.get(where="id!=none").to_table()
    index.delete(rows=expected["row"][:9].to_numpy())
    index.restore(version)
    index.vacuum(0)
    assert index.verify() and index.refresh().get(where="id!=none").to_table() == expected


def test_the_commands_list_a_version_and_restore_it_once(index, path, Q):
    index.add(Q)
    assert "restored version 1; version 3 has 1,500 rows" in run("restore", path, 1).stdout
    assert "already" in run("restore", path, 1).stdout and "already" in run("restore", path, 3).stdout
    facts = summary("info", path)
    listed = [(each["operation"], each["rows"], each.get("restored")) for each in facts["versions"]]
    assert listed == [("build", 1500, None), ("add", 1570, None), ("restore", 1500, 1)]
    assert len(facts["batches"]) == 1 and facts["next_row"] == 1570
    assert summary("restore", path, 2)["total_rows"] == 1570
