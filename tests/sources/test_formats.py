"""Files from other tools: real ones, ragged ones, and damaged ones."""

import json
import resource
import subprocess
import sys
import tracemalloc

import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import run, summary
from scipy import io, sparse
from test_sources import FORMS, V

from distimvh import DistimvhError, Index, InputError, load_model, open_vectors
from distimvh.digests import digest_json
from distimvh.sources.tables.label_files import as_labels
from distimvh.sources.vectors import as_array, as_vectors


def test_real_files_read_as_their_own_libraries_read_them(data):
    folder = data / "formats"
    wiki, reuters = (
        io.loadmat(folder / "wikiData.mat", spmatrix=False),
        io.loadmat(folder / "Reuters-1200.mat", spmatrix=False),
    )
    expected = {f"wikiData.mat:{key}": wiki[key] for key in ("I_tr", "T_tr", "L_tr", "I_te", "T_te", "L_te")}
    expected |= {f"Reuters-1200.mat:X/{i}": view for i, view in enumerate(reuters["X"].ravel())}
    expected["bigann_base_10k.bvecs"] = np.fromfile(folder / "bigann_base_10k.bvecs", "u1").reshape(-1, 132)[:, 4:]
    expected["siftsmall_query.fvecs"] = np.fromfile(folder / "siftsmall_query.fvecs", "f4").reshape(-1, 129)[:, 1:]
    expected["siftsmall_groundtruth.ivecs"] = np.fromfile(folder / "siftsmall_groundtruth.ivecs", "i4").reshape(
        -1, 101
    )[:, 1:]
    expected["siftsmall_learn_256pts.fbin"] = np.fromfile(folder / "siftsmall_learn_256pts.fbin", "f4")[2:].reshape(
        256, 128
    )
    with h5py.File(folder / "opensearch_data.hdf5") as ann, h5py.File(folder / "testhdf5_7.4_GLNX86.mat") as matlab:
        expected |= {f"opensearch_data.hdf5:{key}": ann[key][:] for key in ann}
        expected["testhdf5_7.4_GLNX86.mat"] = matlab["testdouble"][:].T
    for name, values in expected.items():
        np.testing.assert_array_equal(as_vectors(f"{folder}/{name}").load(), sparse.csr_array(values).toarray(), name)
    for path in (f"{folder}/wiki_trainset_txt_img_cat.list:2", f"{folder}/wikiData.mat:L_tr"):
        np.testing.assert_array_equal(as_labels(path, 2173, "").classes + 1, wiki["L_tr"].ravel())
    assert as_labels(folder / "wiki_categories.list", 10, "").names[0] == "art"
    assert "Reuters-1200.mat:X/4" in run("info", folder / "Reuters-1200.mat").stdout


def test_matlab_73_cells_sparse_matrices_and_columns(tmp_path):
    matrix = sparse.csc_array(V * (V > 100.0))
    with h5py.File(tmp_path / "m.mat", "w", userblock_size=512) as file:
        group = file.create_group("#refs#/a")
        group.attrs["MATLAB_sparse"] = len(V)
        group.update({"data": matrix.data, "ir": matrix.indices.astype("u8"), "jc": matrix.indptr.astype("u8")})
        chunked = file.create_dataset("#refs#/b", data=V.T, chunks=(7, 500), compression="gzip")
        file.create_dataset("X", data=[[group.ref], [chunked.ref]], dtype=h5py.ref_dtype)
        file["plain"] = V.T
    with open(tmp_path / "m.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    for key, values in {"X/0": matrix.toarray(), "X/1": V, "plain": V}.items():
        np.testing.assert_array_equal(as_vectors(f"{tmp_path}/m.mat:{key}").load(), values)
        np.testing.assert_array_equal(open_vectors(f"{tmp_path}/m.mat:{key}", by_column=True).load(), values.T)


def test_arrays_in_python_give_the_same_codes(tmp_path, X, hasher):
    np.save(tmp_path / "x.npy", X)
    frame = pd.DataFrame(X)
    forms = [
        np.load(tmp_path / "x.npy", "r"),
        sparse.coo_array(X),
        frame,
        frame.convert_dtypes(),
        pd.Series(list(X)),
        pa.array(list(X)),
    ]
    for form in [*forms, open_vectors(X.T, by_column=True)]:
        np.testing.assert_array_equal(hasher.encode(form), hasher.encode(X))
    lazy = hasher.encode(da.from_array(X, chunks=(400, 7)))
    assert isinstance(lazy, da.Array) and lazy.shape == (1500, 3)
    np.testing.assert_array_equal(lazy.compute(), hasher.encode(X))


def test_parquet_parts_give_vectors_items_and_labels(tmp_path, path, X, Q, hasher, compute):
    table = pa.table({"id": np.arange(1500) * 2, "embedding": list(X), "label": np.arange(1500) % 6})
    (folder := tmp_path / "parts").mkdir()
    for name, start, length in [("part-2", 0, 900), ("part-3", 0, 0), ("part-10", 900, 600)]:
        pq.write_table(table.slice(start, length), folder / f"{name}.parquet", row_group_size=250)
    (folder / "_SUCCESS").touch()
    index = Index.build(folder, path, hasher, items=folder, shard_rows=400, **compute)
    hits = index.search(X[[3, 1499]], 1, rerank=50, columns="label")
    assert hits.items.to_pydict() == {"id": ["6", "2998"], "label": [3, 5]} and not hits.distances.any()
    np.testing.assert_array_equal(as_labels(folder, 1500, "").classes, table["label"])


def parquet(rows):
    return lambda folder: pq.write_table(pa.table({"v": rows}), folder / "v.parquet")


def csv_file(content):
    return lambda folder: (folder / "v.csv").write_text(content)


def unwritten(folder):
    with h5py.File(folder / "v.h5", "w") as file:
        file.create_dataset("v", (9, 2), "f4", chunks=(3, 2))[:3] = 1


def huge(folder):
    sparse.save_npz(folder / "v.npz", sparse.coo_array(([1.0], ([0], [0])), shape=(10**13, 5)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (parquet([[1.0, 2], [3, 4], [5]]), "v.parquet:v: row 2 has 1 values"),
        (parquet([None, [1.0, 2]]), "row 0 is null"),
        (parquet([[1.0, 2], [3, None]]), "row 1 holds a null"),
        (csv_file("a,b\n1,2\n\n3\n"), "v.csv: line 4 has 1 cells"),
        (csv_file("1,x,3\n4,5,6\n"), "line 1, column 2 holds 'x'"),
        (csv_file("1,2,3\n4,,6\n"), "line 2, column 2 is empty"),
        (csv_file("0,1,2\n3,4,5\n"), "--header or --no-header"),
        (csv_file("1,234;5\n2,500;6\n"), "decimals or thousands"),
        (csv_file("1,2\n3,1e39\n"), "row 1 holds 1e\\+39, too large for float32"),
        (lambda folder: np.array([3, 2, 0, 0], "u4").tofile(folder / "v.fbin"), "gives 3 rows of 2.*has 16"),
        (
            lambda folder: [np.save(folder / f"{n}.npy", np.ones((2, n))) for n in (3, 4)],
            r"4.npy is \(2, 4\).*equally wide",
        ),
        (lambda folder: [np.save(folder / "a.npy", V), (folder / "b.npy.gz").touch()], "mixes a.npy with b.npy.gz"),
        (unwritten, "never written"),
        (huge, "read whole"),
    ],
)
def test_bad_files_get_the_place_and_the_remedy(tmp_path, make, message):
    make(tmp_path)
    files = list(tmp_path.iterdir())
    with pytest.raises(InputError, match=message):
        source = as_vectors(files[0] if len(files) == 1 else tmp_path)
        source.checksum(0, min(len(source), 9))


def mutations(data, seed, count):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        changed = bytearray(data)
        for _ in range(rng.integers(1, 4)):
            at = int(
                rng.choice(
                    [rng.integers(min(len(data), 140)), rng.integers(len(data)), len(data) - rng.integers(1, 140)]
                )
            )
            changed[at : at + rng.choice([1, 1, 4])] = [rng.bytes(1), rng.bytes(4), b"9", b"\xff\xff\xff\x7f", b""][
                rng.integers(5)
            ]
        yield bytes(changed[: rng.integers(len(changed))] if rng.random() < 0.1 else changed)


def survives(file, read, variants):
    """Every variant is read or refused with our own error, in little memory."""
    read()
    refused, before = 0, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    tracemalloc.start()
    try:
        for variant in variants:
            file.write_bytes(variant)
            try:
                read()
            except DistimvhError:
                refused += 1
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()
    assert refused and resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < before + (256 << 10)


@pytest.mark.parametrize("form", ["npy", "npz", "npz, compressed", "npz, sparse", "fvecs", "bvecs", "fbin", "i8bin"])
def test_fuzzed_vector_files(tmp_path, form):
    name = FORMS[form](tmp_path)
    (file,) = tmp_path.iterdir()
    survives(file, lambda: (source := as_vectors(name)).checksum(0, len(source)), mutations(file.read_bytes(), 0, 200))


def test_fuzzed_models(tmp_path, hasher, Q):
    hasher.save(file := tmp_path / "m.npz")
    survives(file, lambda: load_model(file).encode(Q), mutations(file.read_bytes(), 0, 600))


def resigned(data):
    """Manifests with each value in turn replaced, and a checksum that agrees."""
    body = json.loads(data)
    del body["checksum"]
    nodes = [body]
    for node in nodes:
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            original = node[key]
            nodes += [original] if isinstance(original, dict | list) else []
            for node[key] in (None, -1, 0, 7, 2**62, 1.5, "", "../x", "abcd", [], {}, [{}], True):
                yield json.dumps(body | {"checksum": digest_json(body)}).encode()
            node[key] = original


def test_fuzzed_manifests(base, path, hasher, Q):
    Index.build(base, path, hasher, items=np.arange(1500)).delete(rows=[3])
    data = (file := path / "manifests/00000002.json").read_bytes()
    survives(file, lambda: Index.open(path).search(Q[:2], rerank=20), [*mutations(data, 0, 200), *resigned(data)])


@pytest.mark.parametrize("radius", [False, True])
def test_every_result_format_holds_the_same_hits(tmp_path, base, path, hasher, X, radius):
    index = Index.build(base, path, hasher, items=[f"{n:03}" for n in range(1500)])
    np.save(tmp_path / "q.npy", queries := np.tile(X, (6, 1)))
    result, option = (index.within(queries, 1), ("--radius", 1)) if radius else (index.search(queries, 2), ("-k", 2))
    for kind in ("csv", "jsonl", "parquet", "npz", "ivecs"):
        assert summary("search", path, tmp_path / "q.npy", *option, "-o", tmp_path / f"out.{kind}")["queries"] == 9000
    table = result.to_table()
    assert pd.read_csv(tmp_path / "out.csv", dtype={"id": str}).to_dict("list") == table.to_pydict()
    assert list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())) == table.to_pylist()
    assert pq.read_table(tmp_path / "out.parquet") == table
    with np.load(tmp_path / "out.npz") as arrays:
        assert len(arrays) == 3 + radius and all(np.array_equal(arrays[name], getattr(result, name)) for name in arrays)
    assert radius or np.array_equal(as_array(tmp_path / "out.ivecs").load(), result.rows)


def test_a_failed_search_leaves_no_file_and_head_is_quiet(tmp_path, index, path, X):
    queries = np.tile(X, (7, 1))
    np.save(tmp_path / "q.npy", queries)
    command = f"{sys.executable} -m distimvh search {path} {tmp_path}/q.npy -k 50 | head -1"
    done = subprocess.run(["bash", "-o", "pipefail", "-c", command], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "query,rank,row,hamming\n", "")
    queries[-1] = np.nan
    np.save(tmp_path / "q.npy", queries)
    assert "row 10,499" in run("search", path, tmp_path / "q.npy", "-o", tmp_path / "out.csv", code=1).stderr
    assert not list(tmp_path.glob("*out*"))
