"""The quick part of the fault campaign. Each case makes its own assertions, and returns what it counted."""

import os
import shutil
import signal

import pytest
from index_kinds import KINDS

from distimvh import convert
from distimvh.cli import cli
from tests.faults import crashes, damage, each_write, stores, workers
from tests.faults.commands import CHANGES, OUTPUTS, life


@pytest.mark.parametrize(
    ("method", "steps", "n_kills"),
    [("nearest", ["delete", "compact"], 4), ("itq", ["build"], 3), ("imh-cells", ["add"], 2)],
    ids=["nearest", "itq", "imh-cells"],
)
def test_seeded_kills(tmp_path, method, steps, n_kills):
    assert crashes.seeded_kills(tmp_path, n_kills, method, steps).n_faults == n_kills


def test_the_campaign_has_every_command_that_writes():
    covered = {command.line.split()[0] for command in (*CHANGES, *OUTPUTS)}
    assert cli.commands.keys() - covered <= {"demo", "info", "warm", "evaluate", "compare", "tune"}


@pytest.mark.parametrize(
    ("method", "fault"),
    [
        ("nearest", each_write.CRASH),
        ("nearest", each_write.FULL_DISK),
        ("imh-cells", each_write.IO_ERROR),
        ("itq", each_write.CRASH),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_faults_in_a_change_to_an_index(tmp_path, method, fault):
    upsert = next(command for command in life(method) if "--upsert" in command.line)
    assert each_write.at_each_write(tmp_path, [upsert], fault, 11).n_faults > 2


def test_a_crash_never_leaves_exported_codes_without_their_own_ids(tmp_path):
    exports = [command for command in OUTPUTS if command.line.startswith("export out/index out/codes.npy")]
    assert each_write.at_each_write(tmp_path, exports, each_write.CRASH).n_faults > 10


def test_a_rerun_of_convert_frees_the_array_that_it_replaced(tmp_path, X):
    convert(X, tmp_path / "x.zarr")
    shutil.copytree(tmp_path / "x.zarr", tmp_path / ".x.zarr.old.partial")
    assert not convert(X, tmp_path / "x.zarr", overwrite=True)
    assert os.listdir(tmp_path) == ["x.zarr"]


def test_interrupts(tmp_path):
    cases = (signal.SIGINT, "--threads"), (signal.SIGTERM, "--workers")
    assert "no process left" in crashes.interrupts(tmp_path, cases).summary


@pytest.mark.parametrize(("method", "sign"), [("nearest", signal.SIGSTOP), ("itq", signal.SIGKILL)])
def test_a_worker_lost_during_a_search(tmp_path, method, sign):
    assert "the exact answer" in workers.lost_worker(tmp_path, method, [sign]).summary


@pytest.mark.parametrize("method", KINDS)
def test_every_file_harmed(tmp_path, method):
    assert damage.every_file(tmp_path, method, stride=3 if method == "nearest" else 5).n_faults > 25


def test_s3_errors(tmp_path):
    assert stores.flaky_s3(tmp_path, 1).n_faults > 100


@pytest.mark.parametrize("outage", [stores.s3_outage, stores.disk_outage])
def test_an_outage_under_a_compressed_zarr(tmp_path, outage):
    assert "every finished shard was kept" in outage(tmp_path, 0.7).summary


def test_conflicting_commits(tmp_path):
    assert stores.conflicting_commits(tmp_path).n_faults == 4


def test_storage_that_cannot_commit(tmp_path):
    assert stores.no_atomic_create(tmp_path).n_faults == 2


def test_a_replaced_object(tmp_path):
    assert stores.replaced_object(tmp_path).n_faults == 2


def test_a_forked_child(tmp_path):
    assert "a clear error" in stores.forked_child(tmp_path).summary


@pytest.mark.parametrize(("method", "loss"), [("nearest", "stored, then 500"), ("itq", "no reply")])
def test_lost_replies(tmp_path, method, loss):
    assert stores.lost_reply(tmp_path, method, [loss]).n_faults == 5


def test_full_and_read_only_disks(tmp_path):
    if os.system(f"mount -t tmpfs tmpfs {tmp_path} 2>/dev/null && umount {tmp_path}"):
        pytest.skip("needs the right to mount a small file system")
    assert stores.unwritable_disk(tmp_path).n_faults == 10
