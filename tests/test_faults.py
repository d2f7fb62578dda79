"""The quick part of the fault campaign. Each case makes its own assertions, and returns what it counted."""

import os

import pytest

from benchmarks.faults import crashes, damage, stores, workers


def test_seeded_kills(tmp_path):
    assert crashes.seeded_kills(tmp_path, 11).startswith("11 kills")


def test_a_crash_at_every_fifth_write(tmp_path):
    assert int(crashes.crash_at_each_write(tmp_path, 5).split()[0]) > 10


def test_interrupts(tmp_path):
    assert "no process left" in crashes.interrupts(tmp_path)


def test_a_worker_lost_during_a_search(tmp_path):
    assert "the exact answer" in workers.lost_worker(tmp_path)


def test_every_file_harmed(tmp_path):
    assert int(damage.every_file(tmp_path).split()[0]) > 30


def test_s3_errors(tmp_path):
    assert int(stores.flaky_s3(tmp_path, 1).split()[0]) > 100


@pytest.mark.parametrize("outage", [stores.s3_outage, stores.disk_outage])
def test_an_outage_under_a_compressed_zarr(tmp_path, outage):
    assert "every finished shard was kept" in outage(tmp_path, 0.7)


def test_conflicting_commits(tmp_path):
    assert stores.conflicting_commits(tmp_path).startswith("2 commits")


def test_storage_that_cannot_commit(tmp_path):
    assert stores.no_atomic_create(tmp_path).startswith("2 refusals")


def test_a_replaced_object(tmp_path):
    assert stores.replaced_object(tmp_path).startswith("2 sources")


def test_a_forked_child(tmp_path):
    assert "a clear error" in stores.forked_child(tmp_path)


def test_lost_replies(tmp_path):
    assert stores.lost_reply(tmp_path).startswith("10 commits")


def test_full_and_read_only_disks(tmp_path):
    if os.system(f"mount -t tmpfs tmpfs {tmp_path} 2>/dev/null && umount {tmp_path}"):
        pytest.skip("needs the right to mount a small file system")
    assert stores.unwritable_disk(tmp_path).startswith("10 clear errors")
