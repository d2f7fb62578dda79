"""A job's folder opens in other tools by its plain path, and knows which job it belongs to."""

import json

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

from distimvh import ExistsError, InputError, clean, open_vectors
from distimvh.results.folder import PartsFolder


def lengths(folder):
    tables = pl.read_parquet(folder), pd.read_parquet(folder), duckdb.execute("from read_parquet(?)", [folder]).df()
    return {*map(len, tables), len(dd.read_parquet(folder).compute(scheduler="sync"))}


def test_the_folders_of_a_search_and_of_clean_open_everywhere(index, tmp_path, monkeypatch, X, Q):
    monkeypatch.chdir(tmp_path)
    index.search(Q, 3, output="hits/")
    assert lengths("hits") == lengths("hits/") == {210}
    np.save("twice.npy", np.r_[X[:100], X[:100]])
    (tmp_path / "tidy.dropped.parquet").write_text("mine")
    with pytest.raises(ExistsError, match=r"tidy.dropped.parquet"):
        clean("twice.npy", "tidy/", max_distance=1e-6)
    clean("twice.npy", "tidy/", max_distance=1e-6, overwrite=True)
    assert lengths("tidy") == {100} and pd.read_parquet("tidy.dropped.parquet")["row"].min() == 100
    (tmp_path / "hits/part-000000.parquet").unlink()
    pd.DataFrame(X[:9]).add_prefix("x").to_parquet("hits/a.parquet")
    with pytest.raises(InputError, match="would match"):
        clean("hits/*.parquet", "hits/tidy/", max_distance=0.1)


def test_the_folder_of_an_earlier_release_stays_as_it_is_until_it_is_overwritten(index, tmp_path, Q):
    (folder := tmp_path / "hits").mkdir()
    before = {"_distimvh.json": json.dumps({"command": "search", "k": 3}), "part-000007.parquet": "old"}
    for name, text in before.items():
        (folder / name).write_text(text)
    with pytest.raises(ExistsError, match=r"a job of another release.*--overwrite"):
        index.search(Q, 3, output=folder)
    assert {file.name: file.read_text() for file in folder.iterdir()} == before
    index.search(Q, 3, output=folder, overwrite=True)
    assert lengths(str(folder)) == {210}


def test_only_the_same_job_resumes(tmp_path):
    job = {"command": "search", "k": 3, "distance": 1.0}
    PartsFolder.claim(tmp_path, job, overwrite=False)
    (tmp_path / "part-000000.parquet").touch()
    with pytest.raises(ExistsError, match="whose k differs"):
        PartsFolder.claim(tmp_path, job | {"k": 4}, overwrite=False)
    folder = PartsFolder.claim(tmp_path, job | {"distance": 1}, overwrite=False)
    assert folder.missing(2) == [1]
    folder = PartsFolder.claim(tmp_path, job | {"k": 4}, overwrite=True)
    assert [file.name for file in tmp_path.iterdir()] == [folder.marker.name]


def test_an_unfinished_folder_is_no_source(index, tmp_path):
    index.export(folder := tmp_path / "rows", vectors=True)
    (folder / "_SUCCESS").unlink()
    with pytest.raises(InputError, match="has not finished; run that job again"):
        open_vectors(folder)
    index.export(folder, vectors=True)
    assert len(open_vectors(folder)) == len(index)
