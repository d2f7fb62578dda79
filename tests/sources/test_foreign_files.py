"""Files that are refused, each with a line on what to do."""

import gzip
import io
import pickle
import struct
import zipfile

import numpy as np
import pytest
from helpers import as_items

from distimvh import InputError, open_vectors
from distimvh.sources.codes import as_codes
from distimvh.sources.vectors import as_queries, as_vectors

V = np.random.default_rng(0).standard_normal((10, 4)).astype(np.float32)
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0f' * 32}\nsize 7\n".encode()


class Trap:
    def __reduce__(self):
        return pytest.fail, ("something was unpickled",)


def npy_bytes(values):
    np.save(file := io.BytesIO(), values)
    return file.getvalue()


def torch_bytes():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("v/data.pkl", pickle.dumps(Trap()))
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("v.pkl", pickle.dumps(Trap(), 0), "Pickles.*numpy.save"),
        ("v.npy", pickle.dumps(Trap()), "no .npy header"),
        ("v.npy", npy_bytes(np.array([Trap()])), "Python objects.*allow_pickle=True"),
        ("v.pt", torch_bytes(), "PyTorch files"),
        ("v.index", b"IxF2" + struct.pack("<iq", 4, 10) + V.tobytes(), "FAISS indexes"),
        ("v.npy", V.tobytes(), "no .npy header.*numpy.save"),
        ("v.npy", b"\x93NUM", "cut off"),
        ("v.npy.gz", gzip.compress(npy_bytes(V), mtime=0), "decompress it first"),
        ("v.h5", npy_bytes(V), "HDF5"),
        ("v.fvecs", struct.pack("<i", 640) + b".", "cut off"),
        ("v.dat", V.tobytes(), "unknown extension.*--as"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_foreign_file_is_refused_with_a_remedy(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    for place in (tmp_path / name, tmp_path):
        with pytest.raises(InputError, match=message):
            open_vectors(place)


@pytest.mark.parametrize("name", ["v.npy", "v.parquet", "v.csv", "v.txt", "v.bin"])
def test_a_git_lfs_pointer_is_neither_vectors_nor_items(tmp_path, name):
    (tmp_path / name).write_bytes(POINTER)
    for place in (tmp_path / name, tmp_path):
        for read in (as_vectors, lambda path: as_items(path, as_vectors(V[:3]))):
            with pytest.raises(InputError, match=r"Git LFS pointer.*git lfs pull"):
                read(place)


def test_a_file_per_vector_is_neither_one_vector_nor_one_query(tmp_path):
    for number, row in enumerate(V):
        np.save(tmp_path / f"{number}.npy", row)
    for read in (as_vectors, as_queries):
        with pytest.raises(InputError, match=r"file per vector \(10 files of shape \(4,\)\).*numpy.stack"):
            read(tmp_path)


def test_a_file_per_code_is_not_one_long_code(tmp_path):
    for number, row in enumerate(V.view(np.uint8)):
        np.save(tmp_path / f"{number}.npy", row)
    with pytest.raises(InputError, match="file per vector"):
        as_codes(tmp_path)
