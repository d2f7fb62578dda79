"""The page that starts from raw text runs with a real sentence encoder. `make test-text` runs this test."""

import re
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[1] / "docs/from-text.md"


@pytest.mark.text
@pytest.mark.filterwarnings("default", "error::distimvh.DistimvhWarning")  # The encoder's libraries may warn.
def test_the_page_finds_texts_and_their_duplicates(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in re.findall(r"^```python\n(.*?)^```", PAGE.read_text(), re.DOTALL | re.MULTILINE):
        exec(block, names)
    assert names["hits"].items["text"][0].as_py() == names["tickets"]["t2"]
    assert len(names["repeats"]) == 2
