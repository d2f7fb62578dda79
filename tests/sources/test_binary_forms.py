"""safetensors, narrow floats, leftover axes, empty arrays, and files whose names give no format."""

import json
import pickle
import struct
import tracemalloc

import h5py
import numpy as np
import pytest
import zarr
from helpers import run, write_vecs
from ml_dtypes import bfloat16, float8_e4m3fn
from test_formats import mutations

from distimvh import DistimvhError, Index, InputError, open_vectors
from distimvh.sources.vectors import as_array, as_vectors

V = np.random.default_rng(0).standard_normal((40, 6)).astype(np.float32)
NARROW = V.astype(bfloat16)
TYPE_NAMES = {"float32": "F32", "float16": "F16", "bfloat16": "BF16", "float8_e4m3fn": "F8_E4M3", "int64": "I64"}


def safetensors_bytes(header, body):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + body


def write_safetensors(path, **tensors):
    header, body = {"__metadata__": {"format": "pt"}}, b""
    for name, values in tensors.items():
        offsets = [len(body), len(body) + values.nbytes]
        header[name] = {"dtype": TYPE_NAMES[values.dtype.name], "shape": values.shape, "data_offsets": offsets}
        body += values.tobytes()
    path.write_bytes(safetensors_bytes(header, body))
    return path


def write_h5(path, values, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("v", data=values, **options)


def write_bfloat16_zarr(path, values, **layout):
    zarr.create_array(path, data=values.view(np.uint16), **layout)
    file, field = (path / ".zarray", "dtype") if layout.get("zarr_format") == 2 else (path / "zarr.json", "data_type")
    file.write_text(json.dumps(json.loads(file.read_text()) | {field: "bfloat16", "fill_value": "NaN"}))


WRITERS = {
    "v.npy": np.save,
    "fortran.npy": lambda path, values: np.save(path, np.asfortranarray(values)),
    "v.npz": lambda path, values: np.savez_compressed(path, v=values),
    "v.safetensors": lambda path, values: write_safetensors(path, v=values),
    "v.h5": write_h5,
    "chunked.h5": lambda path, values: write_h5(path, values, chunks=True, compression="gzip"),
}


def test_safetensors_give_their_matrix_or_the_tensor_named(tmp_path):
    path = write_safetensors(tmp_path / "a.safetensors", ids=np.arange(40), v=V)
    assert np.array_equal(as_vectors(path).load(), V) and as_vectors(path).is_mapped
    assert np.array_equal(as_array(f"{path}:ids").load().ravel(), np.arange(40))
    tensors = {"half": V.astype(np.float16), "byte": V.astype(float8_e4m3fn)}
    write_safetensors(path, **tensors)
    for key, values in tensors.items():
        assert np.array_equal(as_vectors(f"{path}:{key}").load(), values.astype(np.float32))
    with pytest.raises(InputError, match=r"(?s)several arrays.*:half.*:byte"):
        as_vectors(path)


@pytest.mark.parametrize(
    ("change", "n_bytes", "message"),
    [
        ({}, 7, "cut off at"),
        ({}, 9, "1 bytes follow"),
        ({"shape": [2, 2]}, 8, "has 8 bytes"),
        ({"shape": [-1, -2]}, 8, "impossible"),
        ({"shape": [2**64, 0], "data_offsets": [0, 0]}, 0, "impossible"),
        ({"data_offsets": [4, 12]}, 12, "does not begin"),
        ({"dtype": "F4"}, 8, "holds F4 values"),
    ],
)
def test_a_safetensors_header_must_account_for_the_file(tmp_path, change, n_bytes, message):
    entry = {"dtype": "F32", "shape": [1, 2], "data_offsets": [0, 8]} | change
    (path := tmp_path / "v.safetensors").write_bytes(safetensors_bytes({"v": entry}, bytes(n_bytes)))
    with pytest.raises(InputError, match=message):
        as_vectors(path)


@pytest.mark.parametrize("name", WRITERS)
def test_bfloat16_is_read_exactly(tmp_path, name):
    WRITERS[name](tmp_path / name, NARROW if name == "v.safetensors" else NARROW.view("V2"))
    source = as_vectors(tmp_path / name)
    assert source.dtype == np.float32 and np.array_equal(source.load(), NARROW.astype(np.float32))
    assert np.array_equal(open_vectors(tmp_path / name, by_column=True).load(), NARROW.astype(np.float32).T)
    assert "bfloat16" in run("info", tmp_path / name).stdout


@pytest.mark.parametrize("layout", [{}, {"zarr_format": 2}, {"compressors": None, "chunks": (4000, 6)}])
def test_bfloat16_in_zarr(tmp_path, layout):
    write_bfloat16_zarr(tmp_path / "v.zarr", NARROW, **layout)
    assert np.array_equal(as_vectors(tmp_path / "v.zarr").load(), NARROW.astype(np.float32))


@pytest.mark.parametrize("name", [*WRITERS, "v.zarr"])
def test_a_leftover_axis_is_dropped(tmp_path, name):
    write = WRITERS.get(name, lambda path, values: zarr.create_array(path, data=values))
    for number, values in enumerate([V[:, None], V[..., None], V[None], V[None, :, None]]):
        write(path := tmp_path / f"{number}{name}", values)
        assert np.array_equal(as_vectors(path).load(5, 30), V[5:30])
    for number, values in enumerate([V[:1, None], V[:1, :, None]]):
        write(path := tmp_path / f"one{number}{name}", values)
        assert np.array_equal(as_vectors(path).load(), V[:1])
    write(path := tmp_path / name, V.reshape(40, 2, 3))
    with pytest.raises(InputError, match=r"\(40, 2, 3\)"):
        as_vectors(path)


def test_an_index_of_narrow_parts_equals_one_of_their_values(tmp_path, path, X, Q, hasher):
    (folder := tmp_path / "parts").mkdir()
    for number, part in enumerate(np.split(X.astype(bfloat16), 3)):
        write_safetensors(folder / f"{number}.safetensors", v=part[:, None])
    Index.build(folder, path, hasher)
    expected = Index.build(X.astype(bfloat16).astype(np.float32), tmp_path / "plain", hasher).search(Q, 3, rerank=20)
    hits = Index.open(path).search(Q, 3, rerank=20)
    assert np.array_equal(hits.rows, expected.rows) and np.array_equal(hits.distances, expected.distances)


EMPTY = [np.array([]), np.array([], object), np.array([], str), np.empty((0, 24)), np.empty((0, 1, 24))]


def test_an_empty_day_adds_nothing(tmp_path, index, path):
    for number, values in enumerate(EMPTY):
        np.save(file := tmp_path / f"day{number}.npy", values)
        assert "no new rows" in run("add", path, file).output
        with pytest.raises(InputError, match="is empty"):
            as_vectors(file)


def test_empty_days_in_a_folder_are_passed_over(tmp_path):
    for number, values in enumerate(EMPTY):
        np.savez(tmp_path / f"{2 * number}.npz", values)
    np.savez(tmp_path / "3.npz", v=V)
    for name in (tmp_path, f"{tmp_path}:v"):
        source = as_vectors(name)
        assert source.origin.key == "v" and np.array_equal(source.load(), V)
    assert "40" in run("info", tmp_path).stdout


@pytest.mark.parametrize("name", ["v.npy", "v.safetensors", "v.fbin", "v.h5", "v.json", "v.csv.gz", "v.parquet"])
@pytest.mark.parametrize("content", [b"", b"\1\2\3"])
def test_a_small_unreadable_file_is_not_an_empty_one(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    for place in (tmp_path / name, tmp_path):
        with pytest.raises(InputError, match=name):
            as_vectors(place, allow_empty=True)


def write_bin(path, values):
    path.write_bytes(struct.pack("<II", *values.shape) + values.tobytes())


def test_a_format_is_told_from_the_bytes_or_named(tmp_path):
    write_bin(tmp_path / "base.fbin.first_40", V)
    write_safetensors(tmp_path / "model", v=V)
    for name in ("base.fbin.first_40", "model"):
        assert np.array_equal(as_vectors(tmp_path / name).load(), V)
    write_bin(tmp_path / "half.bin", V.astype(np.float16))
    with pytest.raises(InputError, match=r"unknown extension.*f16bin"):
        as_vectors(tmp_path / "half.bin")
    assert np.array_equal(open_vectors(tmp_path / "half.bin", format="f16bin").load(), V.astype(np.float16))
    write_vecs(tmp_path / "rows.dat", V)
    assert np.array_equal(open_vectors(tmp_path / "rows.dat", format="fvecs").load(), V)


def test_sources_travel_without_their_values(tmp_path):
    write_h5(tmp_path / "v.h5", np.tile(NARROW.view("V2"), (100, 1))[:, None])
    data = pickle.dumps(as_vectors(tmp_path / "v.h5").part(0, 40))
    assert len(data) < 4000 and np.array_equal(pickle.loads(data).load(0, 40), NARROW.astype(np.float32))


FUZZED = {
    "v.safetensors": lambda path: write_safetensors(path, ids=np.arange(3), v=NARROW[:8]),
    "v.npy": lambda path: np.save(path, NARROW[:8, None]),
    "v.f16bin": lambda path: write_bin(path, V.astype(np.float16)),
    "unnamed": lambda path: write_safetensors(path, v=V[:4]),
    "truth": lambda path: path.write_bytes(struct.pack("<II", 5, 10) + bytes(400)),
}


@pytest.mark.parametrize("name", FUZZED)
def test_fuzzed_files_are_read_or_refused_in_little_memory(tmp_path, name):
    FUZZED[name](file := tmp_path / name)
    as_vectors(file).load()
    variants = list(mutations(file.read_bytes(), 0, 150))

    def peak_of_all():
        n_refused = 0
        tracemalloc.clear_traces()
        for variant in variants:
            file.write_bytes(variant)
            try:
                assert as_vectors(file).load().nbytes <= 4 * len(variant)
            except DistimvhError:
                n_refused += 1
        assert n_refused
        return tracemalloc.get_traced_memory()[1]

    tracemalloc.start()
    try:  # A table of the interpreter's own may grow during one pass. What a file makes us allocate shows in both.
        assert peak_of_all() < 4 << 20 or peak_of_all() < 4 << 20
    finally:
        tracemalloc.stop()
