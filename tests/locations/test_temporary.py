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
