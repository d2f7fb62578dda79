"""MinIO and Azurite, which check signatures, conditions and the sizes of parts as the real stores do."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from urllib.parse import urlsplit

import numpy as np
import pytest
from life import check_life
from stores import azurite, minio

from distimvh import Index, SourceChangedError, StorageError, convert
from distimvh.locations import locate
from distimvh.runners.connect import local_cluster
from distimvh.sources.vectors import as_vectors
from tests.faults.s3 import Proxy

SERVERS = {
    "minio": (minio, "minio", "`make test-services` gets it with micromamba"),
    "azurite": (azurite, "azurite-blob", "`make test-services` gets it with npm"),
}


@pytest.fixture(scope="module", params=SERVERS)
def store(request, program, tmp_path_factory):
    serve, name, remedy = SERVERS[request.param]
    with serve(program(name, remedy), tmp_path_factory.mktemp(request.param)) as store:
        yield store


@pytest.fixture(scope="module")
def cluster(store):
    """Its workers start with the store's credentials in their environment."""
    with local_cluster(2) as client:
        yield client


@pytest.fixture(params=["threads", "dask"])
def client(request, store, cluster):
    return cluster if request.param == "dask" else None


@pytest.fixture
def place(store):
    return locate(f"{store.url}/{os.urandom(6).hex()}")


def mark_folders(store, place, *empty):
    """Mark `place`, each folder below it, and some that hold nothing."""
    folders = set()
    for name in [*place.files(), *(f"{folder}/" for folder in empty)]:
        steps = [place.name, *name.split("/")]
        folders.update("/".join(steps[:depth]) for depth in range(1, len(steps)))
    for folder in folders:
        store.mark_folder(folder)


@pytest.fixture(params=["Hadoop's", "final slash"])
def marking(request, store):
    return store if request.param == "Hadoop's" else replace(store, mark_folder=store.mark_with_slash)


def test_life(place, client):
    check_life(place, client)


def test_folder_markers_change_nothing(marking, place, client, X, Q, hasher, index, base):
    convert(X, place / "plain.zarr")
    convert(X, place / "packed.zarr", compress=True)
    (place / "parts/day=1/0.npy").write(base.read_bytes())
    convert(X, place / "group/inner.zarr")
    files = place.files()
    mark_folders(marking, place, "plain.zarr/c/7", "parts/day=2", "index", "hits", "copy.zarr")
    assert place.files() == files

    expected = index.search(Q, rerank=30).rows
    for source in ("plain.zarr", "packed.zarr", "parts", "parts/*/*.npy", "group"):
        built = Index.build(place / source, place / "index", hasher, shard_rows=400, overwrite=True, client=client)
        np.testing.assert_array_equal(built.search(Q, rerank=30).rows, expected)
    built.search(Q, output=f"{place}/hits/")
    assert convert(place / "plain.zarr", place / "copy.zarr", client=client)

    built.delete(rows=[0])
    built.compact()
    mark_folders(marking, place)
    assert built.vacuum(0) > 0
    version = built.version
    assert built.vacuum(0) == 0 and built.version == version
    built.verify()
    assert convert(Q, place / "plain.zarr", overwrite=True, client=client)
    np.testing.assert_array_equal(as_vectors(place / "plain.zarr").load(), Q)


def test_a_large_object_goes_up_and_comes_down_in_parts(place):
    data, file = np.random.default_rng(0).bytes(18 << 20), place / "large"
    file.write(data)
    pinned = file.pinned()
    assert file.read() == data and pinned.read(5) == data[5:]
    with file.writing(overwrite=True) as staged:
        staged.write_bytes(data[::-1])
    assert file.view(1, len(data)).tobytes() == data[::-1][1:]
    with pytest.raises(SourceChangedError):
        pinned.read()


@pytest.fixture
def proxy(store, monkeypatch):
    endpoint = urlsplit(os.environ[store.endpoint])
    with Proxy(endpoint.port) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        monkeypatch.setenv(store.endpoint, f"http://127.0.0.1:{proxy.server_port}{endpoint.path}")
        yield proxy
        proxy.shutdown()


@pytest.mark.parametrize("fault", [503, "reset", "no reply", "stored, then 500"])
def test_an_upload_in_parts_survives_a_fault_at_each_request(proxy, place, fault):
    data = np.random.default_rng(0).bytes(6 << 20)
    (place / "calm").write(data)
    for number in range(len(proxy.requests)):
        faults = iter([*[None] * number, fault])
        proxy.fault = lambda method, path, faults=faults: next(faults, None)
        (place / str(number)).write(data)
        assert next(faults, None) is None and (place / str(number)).read() == data


def test_racing_uploads_leave_one_whole_object(place):
    contents = [bytes([number]) * (6 << 20) for number in range(3)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map((place / "large").write, contents))
    assert (place / "large").read() in contents


def test_one_of_many_racing_creates_wins(place):
    contents = [bytes([number]) for number in range(8)]
    for file in (place / str(number) for number in range(20)):
        with ThreadPoolExecutor(8) as pool:
            has_won = list(pool.map(file.create, contents))
        assert has_won.count(True) == 1 and file.read() == contents[has_won.index(True)]


def test_a_delete_goes_on_past_files_that_a_rival_took(place, monkeypatch):
    for number in range(3):
        (place / str(number)).write(b"x")
    files, stat = type(place).files, (place / "0").stat()
    stale = iter([{f"gone-{number}": stat for number in range(600)} | place.files()])
    monkeypatch.setattr(type(place), "files", lambda self: next(stale, None) or files(self))
    place.delete()
    assert not place.exists()


def test_a_wrong_key_is_refused_at_once_and_not_repeated(store, place, monkeypatch):
    monkeypatch.setenv(store.credentials[-1], "d3Jvbmcta2V5")
    with pytest.raises(StorageError, match="check the credentials") as error:
        Index.open(place)
    assert "d3Jvbmcta2V5" not in str(error.value)


def test_a_public_bucket_is_read_without_credentials(store, place, monkeypatch, X, Q, hasher, index):
    convert(X, place / "vectors.zarr")
    Index.build(place / "vectors.zarr", place / "index", hasher)
    store.make_public()
    for name, value in store.unsigned.items():
        monkeypatch.setenv(name, value)
    for name in store.credentials:
        monkeypatch.delenv(name)
    public = Index.open(place / "index")
    np.testing.assert_array_equal(public.search(Q, rerank=30).rows, index.search(Q, rerank=30).rows)
    with pytest.raises(StorageError, match="check the credentials"):
        public.delete(rows=[0])
