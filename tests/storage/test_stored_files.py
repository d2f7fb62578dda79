"""Files that a release wrote must open, whole, in every later release. Never regenerate them; add a new folder."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from distimvh import Index, load_model

STORED = Path(__file__).parents[1] / "stored/format-1"
ANSWERS = json.loads((STORED / "answers.json").read_text())
X = np.load(STORED / "vectors.npy")


@pytest.mark.parametrize("method", ANSWERS["models"])
def test_a_stored_model_gives_its_recorded_codes(method):
    model = load_model(STORED / f"{method}.npz")
    assert model.encode(X, model.views[0]).tobytes().hex() == ANSWERS["models"][method]


@pytest.mark.parametrize("name", ANSWERS["indexes"])
def test_a_stored_index_gives_its_recorded_answers_and_takes_changes(tmp_path, name):
    index = Index.open(shutil.copytree(STORED / name, tmp_path / name), sources=[X[:40], X[40:]])
    index.verify()
    found = {
        "nearest": index.search(X[:3], 4, columns="year"),
        "filtered": index.search(X[:3], 4, where="year>2010"),
        "reranked": index.search(X[:3], 4, rerank=20),
    }
    assert {kind: hits.to_table().to_pydict() for kind, hits in found.items()} == ANSWERS["indexes"][name]
    assert index.add(X[40:], items={"id": [f"{n:03}" for n in range(40, 60)], "year": range(2000, 2020)}) == 0
    index.delete(ids=["050"])
    index.compact()
    assert index.get(ids=["051"]).rows.tolist() == [51] and len(index) == 56
