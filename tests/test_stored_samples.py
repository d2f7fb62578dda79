"""The samples in tests/stored are never made again: today's code would not write what a release wrote."""

import hashlib
from pathlib import Path

FORMAT_1_SHA256 = "272e7a0f7ebd89f992262b2f5fda837203f8ec30c837a471ae6665c5b2b6ef38"


def test_the_files_of_format_1_are_those_that_its_release_wrote():
    folder, state = Path(__file__).parent / "stored/format-1", hashlib.sha256()
    for file in sorted(path for path in folder.rglob("*") if path.is_file()):
        state.update(file.relative_to(folder).as_posix().encode() + file.read_bytes())
    assert state.hexdigest() == FORMAT_1_SHA256
