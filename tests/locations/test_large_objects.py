"""No request carries more than a part, since each has a time limit."""

import numpy as np
import pytest

from distimvh import NotFoundError, SourceChangedError, StorageError
from distimvh.locations import locate, remote
from tests.faults.s3 import bucket

DATA = np.random.default_rng(0).bytes(2500)
TWO_PARTS = DATA * 2200


@pytest.fixture(scope="module")
def shared_proxy():
    with bucket() as proxy:
        yield proxy


@pytest.fixture
def proxy(shared_proxy, monkeypatch):
    monkeypatch.setattr(remote, "_DOWNLOAD_PART_BYTES", 1000)
    shared_proxy.fault = lambda method, path: None
    shared_proxy.requests.clear()
    return shared_proxy


@pytest.fixture
def file(proxy):
    return locate("s3://bucket/file")


def publish(file, data):
    with file.writing(overwrite=True) as staged:
        staged.write_bytes(data)


@pytest.mark.parametrize("upload", [remote.ObjectUrl.write, publish])
def test_an_upload_goes_in_parts_and_a_failed_part_goes_again_alone(proxy, file, upload):
    faults = iter([503])
    proxy.fault = lambda method, path: next(faults, None) if "partNumber=2" in path else None
    upload(file, TWO_PARTS)
    assert sorted(path.partition("partNumber=")[2][0] for method, path in proxy.requests if method == "PUT") == [*"122"]
    assert file.size() == len(TWO_PARTS) and file.read(len(TWO_PARTS) - 900) == DATA[-900:]


def test_an_upload_that_fails_leaves_the_old_object(proxy, file):
    file.write(b"old")
    proxy.fault = lambda method, path: 403 if "partNumber=2" in path else None
    with pytest.raises(StorageError, match="cannot write"):
        file.write(TWO_PARTS)
    assert file.read() == b"old"


def test_parts_grow_so_that_a_store_takes_them_all(proxy, file, monkeypatch):
    monkeypatch.setattr(remote, "_MAX_UPLOAD_PARTS", 1)
    file.write(TWO_PARTS)
    assert [method for method, _ in proxy.requests] == ["PUT"]


@pytest.mark.parametrize("is_pinned", [False, True])
def test_any_range_comes_down_in_parts(proxy, file, is_pinned):
    file.write(DATA)
    file = file.pinned() if is_pinned else file
    for start, stop, n_parts in [(0, None, 3), (499, None, 3), (500, 2500, 2), (1, 9999, 3), (2500, 9999, 0)]:
        proxy.conditions.clear()
        assert file.read(start, stop) == DATA[start:stop]
        assert len(list(filter(None, proxy.conditions))) == n_parts


@pytest.mark.parametrize("is_pinned", [False, True])
@pytest.mark.parametrize("is_deleted", [False, True])
def test_the_parts_of_two_versions_are_never_mixed(proxy, file, is_pinned, is_deleted):
    def change_before_the_second_part(method, path):
        if method == "GET" and next(gets, None) == 2:
            file.delete() if is_deleted else file.write(DATA[::-1])

    file.write(DATA)
    opened, gets = file.pinned() if is_pinned else file, iter([1, 2])
    proxy.fault = change_before_the_second_part
    if is_pinned or is_deleted:
        with pytest.raises(SourceChangedError if is_pinned else NotFoundError):
            opened.read(0, len(DATA))
    else:
        assert opened.read(0, len(DATA)) == DATA[::-1]
