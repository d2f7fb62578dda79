import os
import subprocess
import sys
import threading
import time
import tracemalloc

import numpy as np
import psutil
import pytest
from helpers import flip_bit, run, summary
from test_sources import FORMS, V

from distimvh import ClusterError, DamagedError, Index, InputError, NotFoundError, convert, load_model
from distimvh.locations import locate
from distimvh.runners import make_runner, worker
from distimvh.runners.connect import local_cluster
from distimvh.sources.vectors import as_vectors
from tests.faults.processes import Cluster
from tests.faults.s3 import SECRET, bucket


def test_a_cluster_that_we_start_listens_on_loopback_only(client):
    processes = map(psutil.Process, [os.getpid(), *client.run(os.getpid).values()])
    assert {c.laddr.ip for p in processes for c in p.net_connections() if c.status == "LISTEN"} == {"127.0.0.1"}


def nap(seconds):
    time.sleep(seconds)
    return os.getpid()


def test_deadlines_and_workers_that_join(index, path, Q):
    with Cluster(0) as cluster:
        with pytest.raises(ClusterError, match=r"no workers for 0\.3 s"):
            Index.open(path, client=cluster.client, deadline=0.3).search(Q)
        cluster.grow_to(1)
        (joining := threading.Timer(0.2, cluster.grow_to, [2])).start()
        assert len(set(make_runner(cluster.client).run(nap, [(0.1,)] * 50))) == 2
        joining.join()
        with pytest.raises(ClusterError, match="no task has finished"):
            make_runner(cluster.client, deadline=0.4).run(nap, [(5,)])


def test_a_worker_with_other_versions_is_named(index, path, Q, client, monkeypatch):
    monkeypatch.setattr(worker, "versions", lambda: {"numba": "0.1"})
    with pytest.raises(ClusterError, match=r"worker tcp://127\S+ has numba .*the driver has 0\.1"):
        Index.open(path, client=client).search(Q)


def test_another_python_is_refused_before_any_code_is_sent(index, path, Q, client, monkeypatch):
    monkeypatch.setattr(worker, "PYTHON", "3.0")
    for name in ("run", "submit"):
        monkeypatch.delattr(type(client), name)
    with pytest.raises(ClusterError, match=r"the scheduler has Python 3\.\d+ \(the driver has 3\.0\)"):
        Index.open(path, client=client).search(Q)


def test_scheduler_files_and_bad_addresses(tmp_path, index, path, client):
    client.write_scheduler_file(tmp_path / "scheduler.json")
    assert summary("verify", path, "--scheduler", tmp_path / "scheduler.json")["files"] == 13
    assert "no such scheduler file" in run("verify", path, "--scheduler", tmp_path / "none.json", code=1).stderr
    assert "cannot connect" in run("verify", path, "--scheduler", "nonsense://127.0.0.1:1", code=1).stderr


def test_a_client_without_a_certificate_gets_one_line_and_no_traceback(index, path, client):
    address = client.scheduler.address.replace("tcp:", "tls:")
    command = [sys.executable, "-m", "distimvh", "verify", path, "--scheduler", address, "--deadline", "1"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1 and "no client certificate" in done.stderr and done.stderr.count("\n") == 1


def test_everything_on_s3_with_shards_cached_and_no_secret_stored(X, Q, hasher, index):
    with bucket() as proxy, local_cluster(2) as client:
        convert(X, "s3://bucket/x.zarr", compress=True)
        hasher.save("s3://bucket/m.npz")
        model, ids = load_model("s3://bucket/m.npz"), np.arange(1500)
        outage = iter([503, "reset", "cut off"] * 2)
        proxy.fault = lambda method, path: next(outage, None) if "x.zarr/c/" in path else None
        remote = Index.build("s3://bucket/x.zarr", "s3://bucket/i", model, items=ids, shard_rows=400, client=client)
        assert next(outage, None) is None
        for _ in range(2):
            proxy.requests.clear()
            hits = remote.search(Q[:5], rerank=40)
            np.testing.assert_array_equal(hits.ids.astype(int), index.search(Q[:5], rerank=40).rows)
        assert not [path for _, path in proxy.requests if "/c/" in path]
        assert not any(
            SECRET.encode() in locate(f"s3://bucket/i/{name}").read() for name in locate("s3://bucket/i").files()
        )
        with pytest.raises(NotFoundError, match="no index here"):
            Index.open("s3://bucket/nothing")


def test_every_format_reads_from_s3(tmp_path):
    with bucket():
        for number, make in enumerate(FORMS.values()):
            (folder := tmp_path / str(number)).mkdir()
            name = make(folder).removeprefix(str(folder))
            for file in locate(folder).files():
                locate(f"s3://bucket/{number}/{file}").write((folder / file).read_bytes())
            np.testing.assert_array_equal(as_vectors(f"s3://bucket/{number}{name}").load(), V, name)


@pytest.mark.parametrize("url", ["s3://key:hunter2@bucket/i", "az://box/i?sig=hunter2", "ftp://hunter2"])
def test_a_secret_in_a_url_is_refused_and_not_repeated(url):
    with pytest.raises(InputError) as error:
        Index.open(url)
    assert "hunter2" not in str(error.value)


def test_repair_encodes_again_and_never_from_other_vectors(tmp_path, index, base, path, X, Q, compute):
    np.save(tmp_path / "more.npy", Q)
    index.add(tmp_path / "more.npy")
    index.delete(rows=[*range(5, 900, 3), 1400])
    index.compact(shard_rows=500)
    index.vacuum(0)
    expected, (segment,) = index.search(Q).rows, path.glob("segments/*")
    harmed = [segment / name for name in ("codes/c/0/0", "codes/c/2/0", "codes/zarr.json")]
    for file in harmed:
        flip_bit(file)
    np.save(base, np.vstack([X[:1400], X[:100]]))
    with pytest.raises(DamagedError, match=r"^\S+codes/c/2/0.*other codes[^\n]*$"):
        Index.open(path, **compute).verify(repair=True)
    np.save(base, X)
    assert summary("verify", path, "--repair")["repaired"] == [str(harmed[1])]
    np.testing.assert_array_equal(index.search(Q).rows, expected)


def test_a_dry_run_of_nearest_counts_the_leading_axes(tmp_path, path):
    np.save(
        source := tmp_path / "x.npy",
        (np.random.default_rng(0).normal(size=(9000, 512)) / np.arange(1, 513)).astype("f4"),
    )
    plan, plain = (
        summary("build", source, path, "--dry-run"),
        summary("build", source, path, "--dry-run", "--bits", 4096),
    )
    index = Index.build(source, path)
    size = sum(file.stat().st_size for file in [*path.glob("cells/*/[0-9]*"), *path.glob("segments/*/*/c/*")])
    index.model.save(tmp_path / "m.npz")
    exact = summary("build", source, tmp_path / "other", "--model", tmp_path / "m.npz", "--dry-run")
    assert plain["index_bytes"] < size < plan["index_bytes"] and exact["index_bytes"] == pytest.approx(size, rel=0.01)
    assert plan["estimated"]["build_bytes_moved"] > 3 * size


def test_a_dry_run_writes_nothing_and_predicts_the_index(base, path):
    command = "build", base, path, "--method", "itq", "--bits", 40, "--shard-rows", 400
    plan = summary(*command, "--dry-run")
    assert not path.exists() and plan["memory_per_worker_bytes"] > 0
    done = run(*command, "--json")
    assert "encode: 1,500/1,500 rows" in done.stderr and f'"shards_done": {plan["shards"]}' in done.stdout
    chunks = [*path.glob("segments/*/codes/c/*/0"), *path.glob("segments/*/digests/c/*")]
    assert plan["index_bytes"] == sum(file.stat().st_size - 4 for file in chunks)


def test_the_driver_keeps_no_argument_of_a_finished_task(client):
    runner = make_runner(client)
    tracemalloc.start()
    try:
        for _ in range(5):
            runner.run(len, [(bytes(1 << 20),)] * 8)
        assert tracemalloc.get_traced_memory()[0] < 20 << 20  # Of 40 MiB, which Dask's logs would hold twice.
    finally:
        tracemalloc.stop()
