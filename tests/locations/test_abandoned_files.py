"""What a killed process leaves of its temporary data is private, and goes at the next run."""

import os
import stat
import tempfile

import pytest

from distimvh import Index, tune
from distimvh.index.write import id_tables, new_items
from distimvh.locations import locate

JOBS = {
    "tune": lambda X, path: tune(X[:200], methods="itq", n_bits=16, n_threads=1),
    "build": lambda X, path: Index.build(X, path, items=path.with_name("ids.csv"), overwrite=True, n_threads=1),
}


@pytest.mark.parametrize("job", JOBS)
def test_a_rerun_clears_the_private_folders_of_a_job(tmp_path, path, X, monkeypatch, job):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    monkeypatch.setattr(new_items, "HELD_BYTES", 0)
    monkeypatch.setattr(id_tables, "PIECE_ENTRIES", 512)
    path.with_name("ids.csv").write_text("id\n" + "".join(f"d{n}\n" for n in range(len(X))))
    parent, delete = path / "staging" if job == "build" else tmp_path / "tmp", type(locate(path)).delete
    with monkeypatch.context() as killed:
        killed.setattr(type(locate(path)), "delete", lambda self: self.url.startswith(str(parent)) or delete(self))
        JOBS[job](X, path)
    assert {stat.S_IMODE(folder.stat().st_mode) for folder in parent.iterdir()} == {0o700}
    JOBS[job](X, path)
    assert not os.listdir(parent)


def test_writing_a_file_clears_what_killed_writers_left_and_spares_running_ones(tmp_path):
    output = locate(tmp_path / "hits[1].csv")
    (tmp_path / ".hits[1].csv.0123456789ab.partial").write_text("of a killed writer")
    with output.writing(overwrite=True) as slow:
        slow.write_text("slow")
        with output.writing(overwrite=True) as quick:
            quick.write_text("quick")
    assert os.listdir(tmp_path) == ["hits[1].csv"] and output.read() == b"slow"
