"""Disks and object stores that refuse, fail or fall silent."""

import builtins
import errno
import itertools
import multiprocessing
import os
import subprocess
import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from distimvh import Index, SourceChangedError, StorageError, convert, open_vectors, train
from distimvh.cache import CACHE
from distimvh.locations import locate
from tests.faults.outcome import Outcome
from tests.faults.s3 import SECRET, Fault, bucket
from tests.faults.scenario import STEPS, Scenario, X, perform, state

DISK_CALLS = ("stat", "listdir", "scandir", "open", "pread", "preadv", "fsync", "replace", "link", "mkdir", "unlink")
_LOSSES = ("no reply", "stored, then 500")
_FAULTS = (503, "cut off", "reset", "no reply", 500, 429, "stored, then 500")


def _refused(words: str, call: Callable[..., Any], *args: Any, **options: Any) -> None:
    try:
        call(*args, **options)
    except StorageError as error:
        assert words in str(error) and SECRET not in str(error), error
    else:
        raise AssertionError(f"no error that says {words!r}")


def unwritable_disk(folder: Path, method: str = "nearest") -> Outcome:
    scenario, disk = Scenario(folder, method=method), folder / "disk"
    disk.mkdir()

    def remount(options: str) -> None:
        subprocess.run(["mount", "-o", f"remount,{options}", disk], check=True)

    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk], check=True)
    try:
        for step in STEPS:
            used = sum(-(-file.stat().st_size // 4096) for file in disk.rglob("*") if file.is_file())
            full = f"nr_blocks={used + (0 if step in ('delete', 'vacuum') else 12)}"
            refusals = {"size=8m,ro": "Read-only"} | ({} if step == "vacuum" else {f"{full},rw": "free some space"})
            for options, words in refusals.items():
                remount(options)
                _refused(words, perform, step, folder, disk / "i")
                assert state(disk / "i") == scenario.before[step]
            remount(f"{full},rw" if step == "vacuum" else "size=8m,rw")
            perform(step, folder, disk / "i")
            assert state(disk / "i") == scenario.after[step]
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
    return Outcome(
        2 * len(STEPS), "a vacuum freed the full disk; otherwise a clear error, and every step then finished"
    )


class _EachInTurn:
    """Fails the first try of every request, and lets the next through."""

    def __init__(self, first: int) -> None:
        self._faults = itertools.islice(itertools.cycle(_FAULTS), first, None)
        self._tries: Counter[tuple[str, str]] = Counter()
        self._lock = threading.Lock()
        self.n_faults = 0

    def __call__(self, method: str, path: str) -> Fault:
        with self._lock:
            self._tries[method, path] += 1
            if self._tries[method, path] % 2 == 0:
                return None
            self.n_faults += 1
            fault = next(self._faults)
            has_body = method in ("GET", "POST")
            return "no reply" if fault == "cut off" and not has_body else fault


def flaky_s3(folder: Path, n_rounds: int = len(_FAULTS), method: str = "nearest") -> Outcome:
    """Each round shifts the faults by one, so that in all of them every request meets every fault."""
    scenario, n_faults = Scenario(folder, 1000, method=method), 0
    for number in range(n_rounds):
        url, each_in_turn = f"s3://bucket/{number}.idx", _EachInTurn(number)
        with bucket() as proxy:
            proxy.fault = lambda verb, path: 403 if verb == "PUT" and "digests/c/1" in path else None
            _refused("credentials", perform, "build", folder, url, 1000)
            proxy.fault = each_in_turn
            for step in STEPS:
                CACHE.clear()
                perform(step, folder, url, 1000, n_threads=1)
            CACHE.clear()
            assert state(url) == scenario.after[STEPS[-1]] and Index.open(url).version == len(STEPS)
            convert(X, "s3://bucket/x.zarr", compress=True)
            index = Index.build("s3://bucket/x.zarr", "s3://bucket/other", folder / "model.npz")
            assert index.search(X[:9], 1, rerank=50).rows.ravel().tolist() == list(range(9))
        n_faults += each_in_turn.n_faults
    return Outcome(n_faults, "each was retried; a refusal was reported, and the job resumed")


def _chunked_source(folder: Path) -> np.ndarray:
    """Save a model, and x.zarr in six compressed chunks. Returns the codes."""
    import zarr

    zarr.create_array(folder / "x.zarr", shape=X.shape, dtype=X.dtype, chunks=(500, X.shape[1]))[:] = X
    return train(X, "itq", 32, output=folder / "model.npz").encode(X)


def _upload(folder: Path, url: str) -> None:
    for name in locate(folder).files():
        (locate(url) / name).write((folder / name).read_bytes())


def _survives(folder: Path, source: Any, codes: np.ndarray, outage: Callable[[float], Any], seconds: float) -> None:
    """A build outlasts a short `outage` of its fourth chunk. A long one stops it, and a rerun keeps three shards."""

    def build(name: str, **options: Any) -> Index:
        return Index.build(source, folder / name, folder / "model.npz", shard_rows=500, n_threads=1, **options)

    with outage(seconds):
        outlasted = build("short.idx")
    with outage(float("inf")):
        _refused("when the storage is back", build, "long.idx", deadline=0.2)
    resumed = build("long.idx")
    assert (resumed._outcome.shards_reused, resumed._outcome.shards_done) == (3, 3)
    for index in (outlasted, resumed):
        assert np.array_equal(index.get(rows=range(len(X))).codes, codes)


class _Outage:
    """It lasts for `seconds` from when it is first met."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self.began = seconds, 0.0

    def is_on(self) -> bool:
        self.began = self.began or time.monotonic()
        return time.monotonic() - self.began < self._seconds


def s3_outage(folder: Path, seconds: float = 5) -> Outcome:
    codes, faults = _chunked_source(folder), itertools.cycle((503, "reset", "cut off"))

    @contextmanager
    def outage(seconds: float) -> Iterator[None]:
        down = _Outage(seconds)
        with patch.object(proxy, "fault", lambda _, path: next(faults) if "c/3/0" in path and down.is_on() else None):
            yield
        assert down.began

    with bucket() as proxy:
        _upload(folder / "x.zarr", "s3://bucket/x.zarr")
        _survives(folder, "s3://bucket/x.zarr", codes, outage, seconds)
    return Outcome(2, f"outlasted {seconds:g} s; past the deadline, every finished shard was kept")


@contextmanager
def failing_disk(fails: Callable[[str, str], int | None]) -> Iterator[None]:
    """Raise the error number that `fails(call, path)` gives, in place of a call that this process makes to a disk."""

    def failing(name: str, real: Callable[..., Any]) -> Callable[..., Any]:
        def call(target: Any, *args: Any, **options: Any) -> Any:
            path = os.readlink(f"/proc/self/fd/{target}") if isinstance(target, int) else str(target)
            if number := fails(name, path):
                raise OSError(number, os.strerror(number))
            return real(target, *args, **options)

        return call

    with ExitStack() as stack:
        for name in DISK_CALLS:
            module = builtins if name == "open" else os
            stack.enter_context(patch.object(module, name, failing(name, getattr(module, name))))
        yield


def disk_outage(folder: Path, seconds: float = 3) -> Outcome:
    codes, errors = _chunked_source(folder), itertools.cycle((errno.ESTALE, errno.EIO))

    @contextmanager
    def outage(seconds: float) -> Iterator[None]:
        down = _Outage(seconds)

        def fails(call: str, path: str) -> int | None:
            return next(errors) if path.endswith("x.zarr/c/3/0") and down.is_on() else None

        with failing_disk(fails):
            yield
        assert down.began

    _survives(folder, folder / "x.zarr", codes, outage, seconds)
    return Outcome(2, f"outlasted {seconds:g} s; past the deadline, every finished shard was kept")


def conflicting_commits(folder: Path) -> Outcome:
    answers = itertools.cycle((409, 409, None))
    with bucket() as proxy:
        proxy.fault = lambda method, path: next(answers) if method == "PUT" and "manifests/" in path else None
        Index.build(X, "s3://bucket/index", train(X, "itq", 32)).delete(rows=[7])
        assert sum(method == "PUT" and "manifests/" in path for method, path in proxy.requests) == 6
        index = Index.open("s3://bucket/index")
        assert (index.version, len(index)) == (2, len(X) - 1)
    return Outcome(4, "2 commits, each made once after two conflicts")


def no_atomic_create(folder: Path) -> Outcome:
    model = train(X, "itq", 32)
    with bucket() as proxy:
        proxy.ignored.add("if-none-match")
        _refused("If-None-Match", Index.build, X, "s3://bucket/index", model)
        assert all("/.probe." in path for method, path in proxy.requests if method == "PUT")
        assert not locate("s3://bucket").files()
    with failing_disk(lambda call, path: errno.EPERM if call == "link" else None):
        _refused("no hard links", Index.build, X, folder / "new/index", model)
    assert not list(folder.iterdir())
    return Outcome(2, "refused before any work; nothing left behind")


def replaced_object(folder: Path) -> Outcome:
    codes = _chunked_source(folder)
    np.save(folder / "x.npy", X)
    np.save(folder / "y.npy", X[::-1])
    swaps = {"x.npy": ("x.npy", "y.npy"), "x.zarr": ("x.zarr/c/4/0", "x.zarr/c/0/0")}
    with bucket():
        _upload(folder, "s3://bucket")
        for name, (replaced, other) in swaps.items():
            opened, path = open_vectors(f"s3://bucket/{name}"), folder / f"{name}.idx"
            locate(f"s3://bucket/{replaced}").write((folder / other).read_bytes())
            try:
                Index.build(opened, path, folder / "model.npz")
            except SourceChangedError:
                assert state(path) is None
            else:
                raise AssertionError(f"{name} was read in two versions")
            locate(f"s3://bucket/{replaced}").write((folder / replaced).read_bytes())
            assert np.array_equal(Index.build(opened, path, folder / "model.npz").get(rows=range(len(X))).codes, codes)
    return Outcome(len(swaps), "refused while replaced, and read once restored")


def forked_child(folder: Path) -> Outcome:
    def child() -> None:
        _refused("spawn", locate("s3://bucket/file").read)
        locate(folder / "file").write(b"a disk still works")

    with bucket(), warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        locate("s3://bucket/file").write(b"data")
        (process := multiprocessing.get_context("fork").Process(target=child)).start()
        process.join(30)
        process.kill()
        assert process.exitcode == 0 and (folder / "file").exists()
        assert locate("s3://bucket/file").read() == b"data"
    return Outcome(1, "a clear error in the child; the parent went on")


def lost_reply(folder: Path, method: str = "nearest", kinds_of_loss: Sequence[str] = _LOSSES) -> Outcome:
    scenario = Scenario(folder, 2000, method=method)
    with bucket() as proxy:
        for number, loss in enumerate(kinds_of_loss):
            url = f"s3://bucket/{number}"
            for version, step in enumerate(STEPS, 1):
                losses = itertools.chain([loss], itertools.repeat(None))
                proxy.fault = lambda verb, path, losses=losses: (
                    next(losses) if verb == "PUT" and "manifests/" in path else None
                )
                perform(step, folder, url, 2000)
                assert (
                    next(losses) is None and Index.open(url).version == version and state(url) == scenario.after[step]
                )
    return Outcome(len(kinds_of_loss) * len(STEPS), "each commit was applied once, and reported as a success")
