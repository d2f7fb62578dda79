import pickle

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from helpers import write_vecs
from scipy import io, sparse

from distimvh import DistimvhError, ExistsError, InputError, convert, open_vectors
from distimvh.sources import base as source_base
from distimvh.sources.vectors import as_vectors

V = np.random.default_rng(0).integers(0, 120, (2100, 20))


def saved(name, save):
    def make(folder):
        save(folder / name.partition(":")[0])
        return f"{folder}/{name}"

    return make


def zarr_form(dtype="f4", key=None, **layout):
    def save(path):
        zarr.create_array(path, name=key, shape=V.shape, dtype=dtype, **layout)[:] = V

    return saved(f"v.zarr:{key}" if key else "v.zarr", save)


def binary(name, dtype):
    return saved(name, lambda p: p.write_bytes(np.array(V.shape, "<u4").tobytes() + V.astype(dtype).tobytes()))


def hdf5(**layout):
    def save(path):
        with h5py.File(path, "w") as file:
            file.create_dataset("set/train", data=V.astype("f4"), **layout)
            file["test"] = V[:2]

    return saved("v.hdf5:set/train", save)


def arrow(new):
    def save(path):
        with new(path, TABLE.schema) as writer:
            writer.write_table(TABLE, 333)

    return saved("v.arrow", save)


def parts(path):
    path = path.parent if "*" in path.name else path
    path.mkdir(exist_ok=True)
    for number, rows in zip((1, 2, 3, 10), np.split(V, [1000, 1000, 1500]), strict=True):
        np.save(path / f"part-{number}.npy", rows.astype("f4" if number < 10 else "u1"))
    (path / "_SUCCESS").touch()
    (path / ".part-1.npy.crc").touch()


TABLE = pa.table({"id": np.arange(len(V)), "v": list(V.astype("f4"))})
FORMS = {
    "npz, sparse": saved("v.npz", lambda p: sparse.save_npz(p, sparse.csc_array(V), compressed=False)),
    "fbin": binary("v.fbin", "f4"),
    "u8bin": binary("v.u8bin", "u1"),
    "i8bin": binary("v.i8bin", "i1"),
    "hdf5": hdf5(),
    "hdf5, chunked": hdf5(chunks=(300, 7), compression="gzip"),
    "matlab": saved("v.mat:X", lambda p: io.savemat(p, {"X": V * 1.0, "y": V[:, 0]}, do_compression=True)),
    "matlab, sparse in a struct": saved("v.mat:s/X", lambda p: io.savemat(p, {"s": {"X": sparse.csc_array(V * 1.0)}})),
    "parquet": saved("v.parquet", lambda p: pq.write_table(TABLE, p, row_group_size=900)),
    "parquet, fixed size": saved(
        "v.parquet:v", lambda p: pq.write_table(pa.table({"v": pa.FixedShapeTensorArray.from_numpy_ndarray(V)}), p)
    ),
    "arrow": arrow(pa.ipc.new_file),
    "arrow stream": arrow(pa.ipc.new_stream),
    "csv": saved("v.csv", lambda p: np.savetxt(p, V, delimiter=",")),
    "tsv": saved(
        "v.tsv", lambda p: np.savetxt(p, V, "%d", "\t", header="\t".join(f"x{i}" for i in range(20)), comments="")
    ),
    "folder": saved("v", parts),
    "glob": saved("part-*.npy", parts),
    "npy": saved("v.npy", lambda p: np.save(p, V.astype("f4"))),
    "npy, Fortran, big-endian": saved("v.npy", lambda p: np.save(p, np.asfortranarray(V, ">f8"))),
    "npz": saved("v.npz:b", lambda p: np.savez(p, a=V[:3], b=V.astype("i2"))),
    "npz, compressed": saved("v.npz", lambda p: np.savez_compressed(p, np.asfortranarray(V, "f2"))),
    "fvecs": saved("v.fvecs", lambda p: write_vecs(p, V.astype("f4"))),
    "bvecs": saved("V.BVECS", lambda p: write_vecs(p, V.astype("u1"))),
    "ivecs": saved("v.ivecs", lambda p: write_vecs(p, V.astype("i4"))),
    "zarr": zarr_form(chunks=(700, 3)),
    "zarr, plain": zarr_form(chunks=(1000, 20), compressors=None),
    "zarr, sharded, in a group": zarr_form(key="a/b", chunks=(100, 10), shards=(800, 20)),
    "zarr 2": zarr_form(">i4", chunks=(900, 20), zarr_format=2, compressors=None),
    "zarr 2, Fortran": zarr_form(">f8", chunks=(900, 20), zarr_format=2, order="F", compressors=None),
}


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(source_base, "BLOCK_BYTES", 30_000)
    monkeypatch.setattr("distimvh.sources.text_blocks.BLOCK_BYTES", 30_000)
    monkeypatch.setattr("distimvh.sources.formats.table_arrays._BATCH_BYTES", 10_000)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(tmp_path, small_blocks, form):
    source = as_vectors(FORMS[form](tmp_path))
    np.testing.assert_array_equal(source.load(), V)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(source.part(1100, 1600))).load(1100, 1600), V[1100:1600])
    np.testing.assert_array_equal(source.load(995, 1803), V[995:1803])
    np.testing.assert_array_equal(source.take(np.array([0, 7, 1000, 2099])), V[[0, 7, 1000, 2099]])
    assert (source.checksum(0, 777) + source.checksum(777, 2100)) % 2**64 == as_vectors(V).checksum(0, 2100)


def test_the_checksum_sees_values_and_their_order():
    changed = V.copy()
    changed[5, 19] += 1
    assert len({as_vectors(X).checksum(0, 2100) for X in (V, changed, V[::-1], V[:, ::-1], -V)}) == 5


@pytest.mark.parametrize("form", ["zarr", "zarr, plain", "zarr 2", "zarr, sharded, in a group"])
def test_a_missing_chunk_is_not_zeros(tmp_path, form):
    path = FORMS[form](tmp_path)
    min(file for file in tmp_path.rglob("[0-9]*") if file.is_file()).unlink()
    with pytest.raises(InputError, match=r"chunk .*0 is missing"):
        as_vectors(path).load()
    assert not open_vectors(path, allow_missing_chunks=True).load()[0, :3].any()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("keep", [0, 0.51])
def test_empty_and_cut_off_files(tmp_path, form, keep):
    path = FORMS[form](tmp_path)
    file = max((file for file in tmp_path.rglob("*") if file.is_file()), key=lambda file: file.stat().st_size)
    file.write_bytes(file.read_bytes()[: int(keep * file.stat().st_size) | bool(keep)])
    with pytest.raises(DistimvhError, match=str(tmp_path)):
        as_vectors(path).load()


def test_messages_for_containers_and_shapes(tmp_path):
    np.savez(tmp_path / "c.npz", flat=V[0], text=np.array([["a"]]), pickled=np.array([[{}]]))
    (tmp_path / "v.xyz").write_text("1")
    cases = {
        "c.npz": r"c.npz:flat  \(20,\)",
        "c.npz:x": "no array 'x'",
        "c.npz:flat": "two dimensions",
        "v.xyz": "unknown extension",
        "c.npz:text": "integers or floats",
        "c.npz:pickled": "holds Python objects",
        "nowhere.zarr": "no such file",
    }
    for name, message in cases.items():
        with pytest.raises(DistimvhError, match=message):
            as_vectors(f"{tmp_path}/{name}")
    assert not (tmp_path / "nowhere.zarr").exists()


@pytest.mark.parametrize("compress", [False, True])
def test_convert_keeps_values_and_type(tmp_path, compute, compress):
    X = np.zeros((40_000, 300), ">i2")
    X[::7] = np.arange(300)
    np.save(tmp_path / "x.npy", X)
    convert(tmp_path / "x.npy", tmp_path / "x.zarr", compress=compress, **compute)
    array = zarr.open_array(tmp_path / "x.zarr", mode="r")
    assert array.dtype == np.int16 and array.chunks[1] == 300 and array.nchunks > 1
    np.testing.assert_array_equal(array[:], X)


def test_convert_loses_nothing(tmp_path):
    out = tmp_path / "x.zarr"
    convert(V, out)
    convert(V, out)
    with pytest.raises(ExistsError):
        convert(V + 1, out)
    with pytest.raises(InputError, match="NaN"):
        convert(V * np.nan, out, overwrite=True)
    with pytest.raises(ExistsError, match="not a Zarr array"):
        convert(V, tmp_path, overwrite=True)
    np.testing.assert_array_equal(zarr.open_array(out, mode="r")[:], V)
    convert(V + 1, out, overwrite=True)
    np.testing.assert_array_equal(zarr.open_array(out, mode="r")[:], V + 1)
    assert [file.name for file in tmp_path.iterdir()] == ["x.zarr"]
