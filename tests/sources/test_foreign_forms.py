"""Other spellings of Zarr's metadata, and forms that are named with the line that converts them."""

import gzip
import json
import shlex
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from helpers import run

from distimvh import Index, InputError, open_vectors

V = np.random.default_rng(0).normal(size=(40, 12)).astype(np.float32)
IDS = [f"doc-{n:02}" for n in range(len(V))]


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def respelled(changes, **layout):
    zarr.create_array("v.zarr", data=V, **{"chunks": (20, 12), "compressors": None} | layout)
    path = Path("v.zarr/zarr.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return "v.zarr"


def grid(name, **configuration):
    return {"chunk_grid": {"name": name, "configuration": configuration}}


SHARDING = {"chunk_shape": [10, 12], "codecs": ["bytes"], "index_codecs": ["bytes", "crc32c"]}


@pytest.mark.parametrize(
    ("changes", "layout"),
    [
        ({"codecs": ["bytes"], "chunk_key_encoding": "default", "data_type": {"name": "float32"}}, {}),
        ({"codecs": [{"name": "bytes", "must_understand": True}], "notes": {"must_understand": False}}, {}),
        (
            {"codecs": [{"name": "sharding_indexed", "configuration": SHARDING}]},
            {"chunks": (10, 12), "shards": (20, 12)},
        ),
        (grid("regular", chunk_shape=[True, 12]), {"chunks": (1, 12)}),
    ],
)
def test_other_spellings_of_zarr_metadata_are_read(changes, layout):
    np.testing.assert_array_equal(open_vectors(respelled(changes, **layout)).load(), V)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        (grid("rectilinear", kind="inline", chunk_shapes=[[10, 30], 12]), "rectilinear chunk grid"),
        (grid("regular", chunk_shape=[[10, 30], 12]), "rectilinear chunk grid"),
        (grid("hexagonal"), "chunk grid 'hexagonal'"),
        ({"storage_transformers": ["manifest"]}, "storage transformer 'manifest'"),
        ({"chunk_key_encoding": "suffix"}, "chunk key encoding 'suffix'"),
        ({"offset": {"rows": 3}}, "field 'offset'"),
        ({"codecs": ["no_such_codec", "bytes"]}, "needs a codec.*no_such_codec"),
    ],
)
def test_extensions_of_zarr_are_named(changes, named):
    with pytest.raises(InputError, match=named) as error:
        open_vectors(respelled(changes))
    assert "damaged" not in str(error.value)


def converting_line(source, named, **options):
    with pytest.raises(InputError, match=named) as error:
        Index.build(source, "refused", **options)
    return str(error.value).splitlines()[1].strip()


@pytest.mark.parametrize("path", ["cells.h5ad", "cells.zarr"])
def test_groups_of_anndata_are_named_and_its_arrays_read(path):
    root = h5py.File(path, "w") if path.endswith("h5ad") else zarr.open_group(path, mode="w")
    root.create_group("X").attrs.update({"encoding-type": "csr_matrix", "shape": [40, 500]})
    root.create_group("obs").attrs["encoding-type"] = "dataframe"
    root["X/data"], root["X/indptr"] = V[0], np.arange(41)
    getattr(root, "flush", list)()
    assert "['X']" in converting_line(path, "sparse matrix of AnnData")
    root["obsm/X_pca"] = V
    getattr(root, "close", list)()
    assert "save_npz" in converting_line(f"{path}:X", "sparse matrix of AnnData")
    assert "['obs']" in converting_line(V, "data frame of AnnData", items=f"{path}:obs")
    np.testing.assert_array_equal(open_vectors(f"{path}:obsm/X_pca").load(), V)


@pytest.mark.parametrize("kind", ["frame", "frame_table"])
def test_a_frame_of_pandas_in_hdf5_is_named(kind):
    with h5py.File("v.h5", "w") as file:
        file.create_group("df").attrs["pandas_type"] = np.bytes_(kind)
        if kind == "frame":
            file["df/axis0"], file["df/block0_values"] = np.arange(12), V
        else:
            file["df/table"] = np.zeros(40, [("index", "i8"), ("values_block_0", "f4", 12)])
    for source in ("v.h5", "v.h5:df"):
        assert "read_hdf(" in converting_line(source, "pandas' HDF format")


@pytest.mark.parametrize("name", ["v.bin", "v.bin.gz", "v.vec", "v.txt"])
def test_binary_word2vec_is_named(name):
    data = b"40 12\n" + b"".join(word.encode() + b" " + v.tobytes() for word, v in zip(IDS, V, strict=True))
    Path(name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    assert "binary=True" in converting_line(name, "word2vec's binary form")


@pytest.mark.parametrize(
    ("source", "key"),
    [("v.h5", "{}"), ("v.h5:all", "all/{}"), ("v.h5", "{}/vector"), ("v.npz", "a/{}"), ("v.zarr", "{}")],
)
def test_an_array_for_each_id_is_stacked_by_the_line_in_its_error(source, key):
    arrays = {key.format(name): v for name, v in zip(IDS[:8], V, strict=False)}
    if source == "v.npz":
        np.savez(source, **arrays)
    elif source == "v.zarr":
        for name, v in arrays.items():
            zarr.create_array(source, name=name, data=v)
    else:
        with h5py.File("v.h5", "w") as file:
            file.update(arrays)
    names = {}
    exec(converting_line(source, "an array for each id"), names)
    getattr(names["f"], "close", list)()
    np.testing.assert_array_equal(open_vectors("vectors.npy").load(), V[:8])
    assert [name[-6:] for name in np.load("ids.npy")] == IDS[:8]


def test_an_index_as_a_source_is_exported_by_the_line_in_its_error():
    np.save("v.npy", V)
    Index.build("v.npy", "my index", items={"id": IDS})
    run(*shlex.split(converting_line("my index", "is an index"))[1:])
    np.testing.assert_array_equal(open_vectors("vectors").load(), V)
