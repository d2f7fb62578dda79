"""The page that starts from raw text runs with a real sentence encoder. `make test-text` runs this test."""

import pytest
from doc_examples import NEEDS_AN_ENCODER, page_name, pages_to_run, run_examples


@pytest.mark.text
@pytest.mark.filterwarnings("default", "error::distimvh.DistimvhWarning")  # The encoder's libraries may warn.
@pytest.mark.parametrize("page", [page for page in pages_to_run() if page.name == NEEDS_AN_ENCODER], ids=page_name)
def test_the_page_finds_texts_and_their_duplicates(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_examples(page)
    assert names["hits"].items["text"][0].as_py() == names["tickets"]["t2"]
    assert len(names["repeats"]) == 2
