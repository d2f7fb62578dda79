"""Every kind of request, to a disk and to an object store, against faults that pass and faults that do not."""

import errno
import os
import threading
from collections import Counter

import pytest

from distimvh import Index, InputError, NotFoundError, SourceChangedError, StorageError
from distimvh.locations import locate, retries
from distimvh.runners import make_runner
from tests.faults.processes import free_port
from tests.faults.s3 import bucket
from tests.faults.stores import DISK_CALLS, failing_disk

DATA = bytes(range(256)) * 8
MORE_THAN_OBSTORE_TRIES = 6


@pytest.fixture
def proxy():
    with bucket() as proxy:
        yield proxy


def make_every_request(folder):
    file = folder / "a/file"
    file.write(DATA)
    assert file.stat().size == len(DATA)
    assert file.read() == DATA and file.view(3, 900).tobytes() == DATA[3:900]
    with file.open() as opened:
        assert opened.read() == DATA
    assert (folder / "new").create(b"ours") and not (folder / "new").create(b"theirs")
    assert sorted(folder.children()) == ["a", "new"] and sorted(folder.files()) == ["a/file", "new"]
    (folder / "new").delete()
    folder.delete()
    assert not folder.exists()


def first_tries(n_tries, fault, applies=lambda *request: True):
    """Fail each distinct request `n_tries` times. Also returns the count of each."""
    tries = Counter()

    def fail(*request):
        if not applies(*request):
            return None
        tries[request] += 1
        return fault if tries[request] <= n_tries else None

    return fail, tries


@pytest.mark.parametrize("fault", [503, 409, "reset", "cut off", "no reply", "stored, then 500"])
def test_every_request_to_a_store_is_retried(proxy, fault):
    proxy.fault, tries = first_tries(MORE_THAN_OBSTORE_TRIES if fault == 503 else 1, fault)
    make_every_request(locate("s3://bucket/folder"))
    assert {method for method, _ in tries} == {"GET", "HEAD", "PUT", "POST"}


def test_half_a_listing_never_passes_for_the_whole(proxy):
    proxy.fault, tries = first_tries(2, "cut off unseen", lambda method, path: "list-type" in path)
    make_every_request(locate("s3://bucket/folder"))
    assert len(tries) == 3


@pytest.mark.parametrize("number", [errno.ESTALE, errno.EIO])
@pytest.mark.parametrize("call", DISK_CALLS)
def test_every_call_to_a_disk_is_retried(tmp_path, call, number):
    def fails(name, path):
        is_tidying = name == "unlink" and path.endswith(".partial")  # What it leaves is hidden, and a vacuum takes it.
        return next(faults, None) if name == call and str(tmp_path) in path and not is_tidying else None

    faults = iter([number, number])
    with failing_disk(fails):
        make_every_request(locate(tmp_path / "folder"))
    assert next(faults, None) is None


def test_a_link_whose_answer_was_lost_is_ours(tmp_path, monkeypatch):
    def link_then_fail(*paths):
        monkeypatch.undo()
        os.link(*paths)
        raise OSError(errno.ETIMEDOUT, "timed out")

    monkeypatch.setattr(os, "link", link_then_fail)
    assert locate(tmp_path / "file").create(b"ours")


def test_a_stale_handle_is_not_reopened_on_another_file(tmp_path):
    (file := locate(tmp_path / "file")).write(DATA)
    faults = iter([errno.ESTALE])
    with pytest.raises(SourceChangedError), file.open() as opened:
        file.write(DATA * 2)
        with failing_disk(lambda call, path: next(faults, None) if call == "preadv" else None):
            opened.read()


@pytest.mark.parametrize("status", [400, 401, 403, 404])
def test_a_refusal_is_not_retried(proxy, status):
    proxy.fault, file = lambda method, path: status, locate("s3://bucket/file")
    requests = [file.stat, file.read, file.children, file.files, file.write, lambda: file.create(b"")]
    for request in requests:
        with pytest.raises((StorageError, NotFoundError)):
            request()
    asked_for_region = [("HEAD", "/bucket/")] if status == 400 else []
    assert proxy.requests[1 : 1 + len(asked_for_region)] == asked_for_region
    assert len(proxy.requests) == len(requests) + len(asked_for_region)


def test_a_wrong_bucket_or_endpoint_does_not_wait_for_the_deadline(proxy, monkeypatch):
    with pytest.raises(StorageError, match="NoSuchBucket"):
        Index.open("s3://other/index")
    assert len(proxy.requests) == 2
    monkeypatch.setattr(retries, "FIRST_CONTACT_SECONDS", 0.1)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(StorageError, match="check the endpoint"):
        Index.open("s3://bucket/index")
    monkeypatch.setenv("AWS_ALLOW_HTTP", "false")
    with pytest.raises(StorageError, match=r"builder error$"):
        Index.open("s3://bucket/index")


def test_the_driver_gives_up_at_the_deadline(index, path, Q):
    opened = Index.open(path, deadline=0.05)
    batches = opened.iter_search(Q)
    calls = [
        lambda: Index.open(path, deadline=0.05),
        lambda: opened.search(Q),
        lambda: opened.delete(rows=[1]),
        lambda: next(batches),
        opened.refresh,
        opened.verify,
    ]
    with failing_disk(lambda call, file: errno.EIO if str(path) in file else None):
        for call in calls:
            with pytest.raises(StorageError, match=r"Input/output error .*raise --deadline"):
                call()
    with pytest.raises(InputError, match="positive number of seconds"):
        Index.open(path, deadline=0)


def read(location):
    return location.read()


def read_after_faults(location, n_faults):
    faults = iter([errno.EIO] * n_faults)
    with failing_disk(lambda call, path: next(faults, None) if path == location.url else None):
        return location.read()


def seconds_of_patience():
    with retries.retrying_for() as patience:
        return patience.seconds


def test_tasks_retry_until_their_runners_deadline(tmp_path, compute):
    (file := locate(tmp_path / "file")).write(DATA)
    assert make_runner(**compute).run(read_after_faults, [(file, 4)]) == [DATA]
    for deadline, expected in ((None, 600), (100, 100)):
        for seconds in make_runner(**compute, deadline=deadline).run(seconds_of_patience, [(), ()]):
            assert 0.9 * expected <= seconds <= expected


def test_an_interrupt_ends_the_retries_of_other_threads(tmp_path):
    def interrupt(number, result):
        assert is_retrying.wait(30)
        raise KeyboardInterrupt

    def fails(call, path):
        if path == str(tmp_path / "bad"):
            threads.add(threading.current_thread())
            is_retrying.set()
            return errno.EIO

    threads, is_retrying = set(), threading.Event()
    (tmp_path / "good").touch()
    with failing_disk(fails):
        with pytest.raises(KeyboardInterrupt):
            tasks = [(locate(tmp_path / name),) for name in ("bad", "good")]
            make_runner(n_threads=2).run(read, tasks, done=interrupt)
        (thread,) = threads
        thread.join(30)
        assert not thread.is_alive()


def test_a_place_is_probed_once_and_keeps_no_trace(proxy, X, hasher):
    index = Index.build(X[:100], "s3://bucket/index", hasher)
    assert any(".probe." in path for _, path in proxy.requests)
    proxy.requests.clear()
    index.add(X[100:200])
    assert not any(".probe." in path for _, path in proxy.requests)
    assert not any(".probe." in name for name in locate("s3://bucket").files())


def test_a_store_that_rejects_conditions_is_refused_before_training(proxy, X):
    proxy.fault = lambda method, path: 501 if method == "PUT" else None
    with pytest.raises(StorageError, match="create-only puts"):
        Index.build(X, "s3://bucket/index", method="itq", n_bits=16)
    assert all(".probe." in path for _, path in proxy.requests)


def test_a_finished_build_can_be_rerun_without_the_right_to_write(proxy, index, base, path, hasher):
    for name in locate(path).files():
        locate(f"s3://bucket/index/{name}").write((path / name).read_bytes())
    proxy.fault = lambda method, path: None if method in ("GET", "HEAD") else 403
    assert Index.build(base, "s3://bucket/index", hasher, shard_rows=400).version == 1
