"""A vacuum frees a disk that has no block left."""

import errno

import pytest

from distimvh import Index, StorageError
from distimvh.locations.local import LocalPath

BLOCK = 4096


@pytest.fixture
def fill_disk(path, monkeypatch):
    """From the call on, the index's files may take no more blocks than they do. Returns a count of its blocks."""

    def n_blocks():
        return sum(-(-file.stat().st_size // BLOCK) for file in path.rglob("*") if file.is_file())

    def limited(write, limit):
        def call(location, *parts, **options):
            if n_blocks() + -(-sum(memoryview(part).nbytes for part in parts) // BLOCK) > limit:
                raise location._failure(OSError(errno.ENOSPC, "No space left on device"), "write")
            return write(location, *parts, **options)

        return call

    def fill():
        for name in ("write", "create"):
            monkeypatch.setattr(LocalPath, name, limited(getattr(LocalPath, name), n_blocks()))
        return n_blocks

    return fill


@pytest.mark.parametrize("n_abandoned", [0, 400], ids=["a short list", "a list that does not fit"])
def test_a_vacuum_frees_a_full_disk(base, path, Q, fill_disk, n_abandoned):
    index = Index.build(base, path, n_threads=1)
    index.delete(rows=range(0, 1500, 2))
    index.compact()
    for number in range(n_abandoned):
        (path / f"tombstones/0-{number:032x}").write_bytes(b"!")
    expected, n_blocks = index.search(Q).rows, fill_disk()
    with pytest.raises(StorageError, match="free some space"):
        index.delete(rows=[1])
    before = n_blocks()
    assert index.vacuum(0) > 1500 * 24 and n_blocks() < before - n_abandoned - 5
    assert index.vacuum(0) == 0
    reopened = Index.open(path)
    reopened.verify()
    assert (reopened.search(Q).rows == expected).all() and reopened.delete(rows=[1]) == 1
