import os
from pathlib import Path

import pytest

from distimvh import StorageError
from distimvh.locations import locate
from distimvh.locations.temporary import private_folder


def test_a_folder_in_use_and_other_files_outlast_another_run(tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/.lock").touch()
    (tmp_path / "distimvh-temporary-link").symlink_to(tmp_path / "notes")
    with private_folder(locate(tmp_path)) as first:
        (first / "data").write(b"1")
        with private_folder(locate(tmp_path)) as second:
            assert Path(second.url).stat().st_mode & 0o777 == 0o700
        assert (first / "data").read() == b"1"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["distimvh-temporary-link", "notes"]
    assert (tmp_path / "notes/.lock").exists()


def test_a_parent_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match="file: cannot make a temporary"), private_folder(locate(tmp_path / "file")):
        pass


@pytest.mark.parametrize("n_removed", range(6))
def test_a_removal_that_is_cut_short_is_finished_by_the_next_run(tmp_path, monkeypatch, n_removed):
    unlink, calls = os.unlink, iter(range(n_removed))

    def interrupted(*arguments, **options):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        unlink(*arguments, **options)

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt), private_folder(locate(tmp_path)) as folder:
        for name in "abcde":
            Path(folder.url, name).touch()
        patched.setattr(os, "unlink", interrupted)
    with private_folder(locate(tmp_path)):
        pass
    assert not os.listdir(tmp_path)
