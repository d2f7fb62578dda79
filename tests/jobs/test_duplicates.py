import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest
import zarr
from helpers import hamming, random_codes, run, summary, true_distances
from index_kinds import cases

from distimvh import ConflictError, Index, InputError, SourceChangedError
from distimvh.encoding import centroids
from distimvh.index.kinds.hamming import block_pairs
from distimvh.index.kinds.ivf import duplicate_pairs, row_groups
from distimvh.jobs.duplicates import pairs, stages, tally
from distimvh.sources import base as sources
from distimvh.sources.formats import zarr_arrays


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(row_groups, "GROUP_ROWS", 700)
    monkeypatch.setattr(pairs, "_MOST_RANGE_ROWS", 500)
    monkeypatch.setattr(sources, "BLOCK_BYTES", 250 * 96)
    monkeypatch.setattr(tally, "_COUNTED_ROWS", 700)


@pytest.fixture(scope="module")
def rows(X):
    """Distinct rows, near and exact copies, a chain and a crowd, in any order."""
    rng = np.random.default_rng(0)
    copies = X[rng.integers(300, size=400)] + rng.normal(size=(400, 24)) * rng.choice([0, 0.05, 0.1], (400, 1))
    chain = X[1000] + np.outer(np.arange(1, 30), np.full(24, 0.06))
    crowd = X[1001] + 0.01 * rng.normal(size=(200, 24))
    return rng.permutation(np.vstack([X, copies, chain, crowd])).astype(np.float32)


def by_the_rule(distances, limit, eligible=None, since=0):
    """Each dropped row's earliest kept row."""
    is_kept, dropped = np.zeros(len(distances), bool), {}
    for row in range(len(distances)) if eligible is None else eligible:
        near = np.flatnonzero(is_kept & (distances[row] <= limit))
        if len(near) and row >= since:
            dropped[row] = int(near[0])
        else:
            is_kept[row] = True
    return dropped


def kept_rows(table):
    return dict(zip(table["row"].to_pylist(), table["kept_row"].to_pylist(), strict=True))


@pytest.fixture
def nearest(rows, tmp_path, path):
    np.save(tmp_path / "rows.npy", rows)
    items = {"id": [f"r{n}" for n in range(len(rows))], "lot": np.arange(len(rows)) % 2}
    return Index.build(tmp_path / "rows.npy", path, items=items, shard_rows=600)


def test_the_rule_on_every_runner(nearest, path, rows, compute):
    distances = true_distances(rows, rows, "l2")
    table = Index.open(path, **compute).duplicates(max_distance=0.5)
    assert kept_rows(table) == by_the_rule(distances, 0.5)
    assert table.column_names == ["row", "id", "kept_row", "kept_id", "distance"] and not table.schema.metadata
    np.testing.assert_allclose(table["distance"], distances[table["row"], table["kept_row"]], atol=1e-9)
    assert table["kept_id"].to_pylist() == [f"r{row}" for row in table["kept_row"].to_pylist()]
    assert not list(path.glob("staging/*/*"))


@pytest.mark.parametrize(("metric", "limit", "bits"), [("l2", 0, 8), ("cosine", 0.003, 8), ("l2", 0.5, 4)])
def test_exact_copies_other_metrics_and_fewer_bits(rows, path, metric, limit, bits):
    table = Index.build(rows, path, metric=metric, n_bits=24 * bits).duplicates(limit)
    assert kept_rows(table) == by_the_rule(true_distances(rows, rows, metric), limit)
    assert table["id"].null_count == len(table) > 0


def test_filters_deletions_and_new_rows(nearest, rows):
    nearest.delete(rows=range(100))
    distances = true_distances(rows, rows, "l2")
    assert kept_rows(nearest.duplicates(0.5, where="lot=1")) == by_the_rule(distances, 0.5, range(101, len(rows), 2))
    version, new = nearest.version, np.vstack([rows[90:130] + 0.001, rows[:3] + 9, rows[:3] + 9])
    nearest.add(new, items={"id": [f"n{n}" for n in range(46)], "lot": [0] * 46})
    every = np.vstack([rows, new])
    expected = by_the_rule(true_distances(every, every, "l2"), 0.5, range(100, len(every)), since=len(rows))
    assert kept_rows(nearest.duplicates(0.5, since=version)) == expected and len(expected) >= 33
    assert not len(nearest.duplicates(0.5, since=nearest.version))


def test_delete_is_one_commit_and_leaves_none(nearest, rows):
    n_dropped = len(nearest.duplicates(0.5, delete=True))
    assert (nearest.version, len(nearest)) == (2, len(rows) - n_dropped)
    assert not len(nearest.duplicates(0.5, delete=True)) and nearest.version == 2


def test_delete_refuses_to_drop_more_than_max_drop(nearest, path, rows):
    n_dropped = len(nearest.duplicates(9))
    assert n_dropped > len(rows) / 2
    with pytest.raises(InputError, match=f"would drop {n_dropped:,} of {len(rows):,} rows.*--max-drop"):
        nearest.duplicates(9, delete=True)
    with pytest.raises(InputError, match="nothing was deleted"):
        nearest.duplicates(9, delete=True, max_drop=(n_dropped - 0.5) / len(rows))
    command = "duplicates", path, "--max-distance", 9, "--delete"
    assert "not a similarity" in run(*command, code=1).output
    assert Index.open(path).version == 1
    assert summary(*command, "--max-drop", (n_dropped + 0.5) / len(rows))["deleted"] == n_dropped


def test_max_drop_guards_a_radius_too_and_allows_its_very_share(path):
    index = Index.from_codes(np.tile(random_codes(50, 64), (2, 1)), path)
    with pytest.raises(InputError, match="would drop 99 of 100"):
        index.duplicates(radius=64, delete=True)
    assert len(index.duplicates(radius=0, delete=True)) == len(index) == 50


KILLED = """
import os, signal, sys
from distimvh import Index
from distimvh.jobs.duplicates import stages
os.umask(0)
stages.measure_pairs = lambda *arguments: os.kill(os.getpid(), signal.SIGKILL)
Index.open(sys.argv[1]).duplicates(0.5)
"""


def test_a_killed_run_leaves_only_private_files_which_the_next_run_clears(nearest, path, tmp_path, monkeypatch):
    (temporary := tmp_path / "temporary").mkdir()
    killed = subprocess.run([sys.executable, "-c", KILLED, path], env=os.environ | {"TMPDIR": str(temporary)})
    (left,) = temporary.iterdir()
    assert killed.returncode == -signal.SIGKILL and any(left.glob("_work/sent/*"))
    assert left.stat().st_mode & 0o777 == 0o700
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    nearest.duplicates(0.5)
    assert not any(temporary.iterdir())


def test_delete_never_takes_a_row_whose_keeper_has_gone(nearest, path):
    Index.open(path).delete(rows=[nearest.duplicates(0.5)["kept_row"][0].as_py()])
    with pytest.raises(ConflictError, match="were to be kept"):
        nearest.duplicates(0.5, delete=True)


def test_without_the_source_distances_are_estimates(nearest, rows, path, tmp_path):
    exact = kept_rows(nearest.duplicates(0.5))
    np.save(tmp_path / "rows.npy", rows[::-1])
    with pytest.raises(SourceChangedError):
        nearest.duplicates(0.5)
    (tmp_path / "rows.npy").unlink()
    table = nearest.duplicates(0.5)
    assert table.schema.metadata == {b"distances": b"estimates"} and len(kept_rows(table).keys() ^ exact.keys()) < 20
    assert "distances are estimates" in run("duplicates", path, "--max-distance", 0.5).stdout
    assert "--delete needs exact" in run("duplicates", path, "--max-distance", 0.5, "--delete", code=1).output


def test_a_block_of_the_source_is_read_twice_at_most(rows, tmp_path, path, monkeypatch):
    zarr.create_array(tmp_path / "rows.zarr", data=rows, chunks=(250, 24))
    index, reads, read = Index.build(tmp_path / "rows.zarr", path), Counter(), zarr_arrays._DecodedZarr.read

    def counted(source, start, stop):
        reads[start // 250] += 1
        return read(source, start, stop)

    monkeypatch.setattr(zarr_arrays._DecodedZarr, "read", counted)
    index.duplicates(0.5)
    assert max(reads.values()) == 2


# A radius of 5 is too wide for sorting by blocks, and is looked up.
@cases("radius, compute", (0, "one thread"), (3, "three threads"), (3, "dask"), (5, "dask"))
def test_hamming_codes_follow_the_rule_exactly(path, compute, radius):
    rng, codes = np.random.default_rng(0), random_codes(900, 24, 0)
    flips = np.packbits(rng.random((600, 24)) < 0.08, axis=1)
    codes = rng.permutation(np.vstack([codes, codes[rng.integers(40, size=600)] ^ flips, np.tile(codes[0], (300, 1))]))
    table = Index.from_codes(codes, path, shard_rows=500, **compute).duplicates(radius=radius)
    distances = hamming(codes, codes)
    assert kept_rows(table) == by_the_rule(distances, radius)
    assert table["distance"].to_pylist() == distances[table["row"], table["kept_row"]].tolist()


@pytest.mark.parametrize(("n_bits", "n_new"), [(40, 400), (64, 10), (136, 400)])
def test_hamming_duplicates_among_new_and_live_rows(path, monkeypatch, n_bits, n_new):
    monkeypatch.setattr(block_pairs, "_TASK_BYTES", 20_000)
    rng = np.random.default_rng(1)
    flips = np.packbits(rng.random((1200, n_bits)) < 1.5 / n_bits, axis=1)
    codes = random_codes(200, n_bits, 0)[rng.integers(200, size=1200)] ^ flips
    index = Index.from_codes(codes[:-n_new], path, shard_rows=300)
    index.add(codes[-n_new:])
    index.delete(rows=range(0, 1200, 7))
    expected = by_the_rule(hamming(codes, codes), 3, np.flatnonzero(np.arange(1200) % 7), 1200 - n_new)
    assert expected and kept_rows(index.duplicates(radius=3, since=1)) == expected


def test_an_interrupted_folder_redoes_only_what_is_missing(nearest, tmp_path, monkeypatch):
    folder, found = tmp_path / "out", []

    def interrupted(file, *arguments):
        if file.name == "part-000002.parquet":
            raise KeyboardInterrupt
        apply_rule(file, *arguments)

    apply_rule = stages.apply_rule
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(stages, "apply_rule", interrupted)
        nearest.duplicates(0.5, output=f"{folder}/")
    assert not (folder / "_SUCCESS").exists()
    assert (folder / "_work").stat().st_mode & 0o777 == 0o700
    shutil.rmtree(folder / "_work/near")
    with monkeypatch.context() as patch:
        patch.setattr(stages, "find_pairs", lambda *arguments: found.append(arguments))
        nearest.duplicates(0.5, output=f"{folder}/")
    assert not found and pq.read_table(folder) == nearest.duplicates(0.5)
    assert (folder / "_SUCCESS").exists() and not (folder / "_work").exists()


def test_the_sizes_of_scans_and_tasks_change_nothing(nearest, path, monkeypatch):
    index, expected = Index.open(path, n_threads=1), nearest.duplicates(0.5)
    monkeypatch.setattr(duplicate_pairs, "_VALUES_AT_ONCE", 1)
    monkeypatch.setattr(centroids, "_PROBES_AT_ONCE", 1)
    assert index.duplicates(0.5) == expected
    monkeypatch.setattr(duplicate_pairs, "_HELD_SHARE", 0)
    monkeypatch.setattr(pairs, "_MEASURED_PAIRS", 50)
    monkeypatch.setattr(stages, "_RULE_SECONDS", 0)
    assert index.duplicates(0.5) == expected


def test_the_command_helps_to_choose_a_threshold(nearest, path, rows, tmp_path):
    command = "duplicates", path, "--max-distance", 0.5, "-o", tmp_path / "d.parquet"
    facts, table = summary(*command, "--plots", tmp_path), pq.read_table(tmp_path / "d.parquet")
    (largest, count), *_ = Counter(table["kept_row"].to_pylist()).most_common()
    assert facts["largest_groups"][0] == {"kept_row": largest, "kept_id": f"r{largest}", "duplicates": count}
    assert facts["share_dropped"] == len(table) / len(rows) and (tmp_path / "nearest-distances.png").exists()
    assert (
        sum(each["share"] for each in facts["histogram"]) == pytest.approx(1) and facts["histogram"][0]["share"] > 0.2
    )
    assert f"Deleted {len(table)} rows" in run(*command, "--delete").stdout


def test_refusals(nearest, rows, tmp_path):
    for arguments, message in [
        ({}, "give one of"),
        ({"max_distance": -1}, "negative"),
        ({"radius": 2}, "one Hamming space"),
        ({"max_distance": 1, "delete": True, "max_drop": 50}, "max_drop must be a share"),
        ({"max_distance": 1, "since": 9}, "version"),
        ({"max_distance": 1, "output": tmp_path / "d.xls"}, "unknown extension"),
    ]:
        with pytest.raises(InputError, match=message):
            nearest.duplicates(**arguments)
    with pytest.raises(InputError, match="ip, which is no distance"):
        Index.build(rows, tmp_path / "ip", metric="ip").duplicates(0.1)
