"""HDF5 and MATLAB values that lie in other files, are absent, or are not stored as NumPy stores them."""

import os
import resource
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest
import scipy
from h5py import h5d, h5p, h5s, h5t

from distimvh import DistimvhError, Index, InputError, open_vectors
from distimvh.locations import locate
from distimvh.sources.vectors import as_vectors
from tests.faults.s3 import bucket

V = np.random.default_rng(0).integers(1, 16, (40, 6)).astype("f4")
HALVES = {"a.h5": np.s_[:20], "b.h5": np.s_[20:]}


def save(path, values, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("v", data=values, **options)


def virtual(folder, pieces, values=V, name="all.h5"):
    """A virtual dataset whose sources are named relative to it."""
    layout = h5py.VirtualLayout(values.shape, values.dtype)
    for file_name, place in pieces.items():
        save(folder / file_name, values[place])
        layout[place] = h5py.VirtualSource(file_name, "v", values[place].shape)
    with h5py.File(folder / name, "w") as file:
        file.create_virtual_dataset("v", layout)
        file["plain"] = values
    return f"{folder / name}:v"


@pytest.mark.parametrize(
    "pieces",
    [
        HALVES,
        {"a.h5": np.s_[::2], "b.h5": np.s_[1::2]},
        {"a.h5": np.s_[:, :2], "b.h5": np.s_[:, 2:]},
        {"a.h5": np.s_[:30], "b.h5": np.s_[10:]},
    ],
    ids=["rows", "interleaved", "columns", "overlapping"],
)
def test_a_whole_virtual_dataset_reads_as_its_sources(tmp_path, pieces):
    path = virtual(tmp_path, pieces)
    np.testing.assert_array_equal(as_vectors(path).load(), V)
    np.testing.assert_array_equal(as_vectors(path).take(np.array([3, 33])), V[[3, 33]])
    np.testing.assert_array_equal(open_vectors(path, by_column=True, allow_missing_chunks=True).load(), V.T)


def test_workers_read_a_virtual_dataset(tmp_path, path, X, hasher, compute):
    source = virtual(tmp_path, {"a.h5": np.s_[:700], "b.h5": np.s_[700:]}, X)
    index = Index.build(source, path, hasher, shard_rows=400, **compute)
    assert index.search(X[[3, 1400]], 1, rerank=1500).rows.tolist() == [[3], [1400]]


def in_a_circle(folder):
    layout = h5py.VirtualLayout((20, 6), "f4")
    layout[:] = h5py.VirtualSource("all.h5", "v", V.shape)[20:]
    with h5py.File(folder / "b.h5", "w") as file:
        file.create_virtual_dataset("v", layout)


def with_a_gap(folder):
    os.rename(virtual(folder, {"c.h5": np.s_[:19]}, V[20:], "inner.h5").removesuffix(":v"), folder / "b.h5")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: (folder / "b.h5").unlink(), "b.h5.* (is missing|no such file)"),
        (lambda folder: (folder / "b.h5").write_text("not HDF5"), "b.h5:v: cannot be opened"),
        (lambda folder: h5py.File(folder / "b.h5", "w").close(), "b.h5:v: is missing from that file"),
        (lambda folder: save(folder / "b.h5", V[:19]), "b.h5:v: is smaller"),
        (lambda folder: virtual(folder, {"a.h5": np.s_[:20], "b.h5": np.s_[10:30]}), "60 values .* have no source"),
        (with_a_gap, "b.h5:v: 6 values .* have no source"),
        (in_a_circle, "a source of itself"),
    ],
)
@pytest.mark.parametrize("allow", [False, True])
def test_a_virtual_dataset_that_lacks_values_is_refused(tmp_path, spoil, message, allow):
    path = virtual(tmp_path, HALVES)
    (opened_before := open_vectors(path, allow_missing_chunks=allow)).load()
    spoil(tmp_path)
    with pytest.raises(DistimvhError, match=r"b\.h5|no source"):
        opened_before.load()
    with pytest.raises(InputError, match=message):
        open_vectors(path, allow_missing_chunks=allow).load()
    with h5py.File(tmp_path / "all.h5") as file, pytest.raises(InputError, match=message):
        open_vectors(file["v"], allow_missing_chunks=allow)
    np.testing.assert_array_equal(as_vectors(f"{tmp_path}/all.h5:plain").load(), V)


def test_unwritten_chunks_need_the_flag_wherever_they_lie(tmp_path):
    path = virtual(tmp_path, HALVES)
    with h5py.File(tmp_path / "b.h5", "w") as file:
        file.create_dataset("v", (20, 6), "f4", chunks=(10, 6))[:10] = V[20:30]
    with h5py.File(tmp_path / "b.h5") as file:
        for data in (path, tmp_path / "b.h5", file["v"]):
            with pytest.raises(InputError, match=r"never written.*--allow-missing-chunks"):
                as_vectors(data).load()
            rows = open_vectors(data, allow_missing_chunks=True).load()
            np.testing.assert_array_equal(rows[-20:], np.vstack([V[20:30], np.zeros((10, 6))]))


def test_more_sources_than_may_be_open_at_once(tmp_path):
    values = np.arange(1, 201, dtype="f4").reshape(-1, 1)
    path = virtual(tmp_path, {f"{row}.h5": np.s_[row : row + 1] for row in range(200)}, values)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 120, limits[1]))
    try:
        np.testing.assert_array_equal(as_vectors(path).load(), values)
        with pytest.raises(InputError, match="ulimit -n"):
            open_vectors(path, by_column=True).load()
        with h5py.File(tmp_path / "all.h5") as file, pytest.raises(InputError, match="ulimit -n"):
            as_vectors(file["v"])
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_virtual_datasets_that_grow_on_a_disk_and_on_s3(tmp_path):
    layout = h5py.VirtualLayout((1, 6), "f4", maxshape=(None, 6))
    for name, columns in {"a.h5": np.s_[:3], "b.h5": np.s_[3:]}.items():
        save(tmp_path / name, V[:, columns], maxshape=(None, 3))
        source = h5py.VirtualSource(name, "v", (1, 3), maxshape=(None, 3))
        layout[: h5s.UNLIMITED, columns] = source[: h5s.UNLIMITED]
    with h5py.File(tmp_path / "all.h5", "w") as file:
        file.create_virtual_dataset("v", layout)
        space, plist = h5s.create_simple((0, 3), (h5s.UNLIMITED, 3)), h5p.create(h5p.DATASET_CREATE)
        space.select_hyperslab((0, 0), (h5s.UNLIMITED, 1), (40, 1), (40, 3))
        plist.set_virtual(space, b"part-%b.h5", b"v", h5s.create_simple((40, 3)))
        h5d.create(file.id, b"numbered", h5t.IEEE_F32LE, space, plist)
    np.testing.assert_array_equal(as_vectors(f"{tmp_path}/all.h5:v").load(), V)
    with pytest.raises(InputError, match="by the pattern part-%b"):
        as_vectors(f"{tmp_path}/all.h5:numbered").load()
    with bucket():
        locate("s3://bucket/all.h5").write((tmp_path / "all.h5").read_bytes())
        for key, message in {"v": "only from a path on a disk", "numbered": "by the pattern"}.items():
            with pytest.raises(InputError, match=message):
                open_vectors(f"s3://bucket/all.h5:{key}", allow_missing_chunks=True).load()
    save(tmp_path / "b.h5", V[:30, 3:], maxshape=(None, 3))
    with pytest.raises(InputError, match=r"b\.h5:v: is smaller"):
        as_vectors(f"{tmp_path}/all.h5:v").load()


def test_a_file_object_serves_only_sources_in_the_same_file(tmp_path):
    virtual(tmp_path, HALVES)
    with h5py.File(tmp_path / "all.h5", "a") as file:
        layout = h5py.VirtualLayout((10, 6), "f4")
        layout[:] = h5py.VirtualSource(".", "plain", V.shape)[5:15]
        file.create_virtual_dataset("view", layout)
    np.testing.assert_array_equal(as_vectors(f"{tmp_path}/all.h5:view").load(), V[5:15])
    with open(tmp_path / "all.h5", "rb") as raw, h5py.File(raw) as file:
        np.testing.assert_array_equal(as_vectors(file["view"]).load(), V[5:15])
        with pytest.raises(InputError, match="only from a path on a disk"):
            as_vectors(file["v"])


def test_external_files_must_be_whole(tmp_path):
    first, second = tmp_path / "a.raw", tmp_path / "b.raw"
    save(path := tmp_path / "v.h5", V, external=[(first, 8, 480), (second, 0, h5py.h5f.UNLIMITED)])
    np.testing.assert_array_equal(as_vectors(path).load(), V)
    os.truncate(second, 476)
    with pytest.raises(InputError, match=r"b\.raw is cut off at 476 bytes, where 480"):
        open_vectors(path, allow_missing_chunks=True).load()
    first.unlink()
    with pytest.raises(InputError, match=r"a\.raw is missing"):
        as_vectors(path).load()


def float_type(n_bytes, n_exponent, n_mantissa, bias, offset=0):
    kind = h5t.IEEE_F64LE.copy()
    kind.set_fields(offset + n_exponent + n_mantissa, offset + n_mantissa, n_exponent, offset, n_mantissa)
    kind.set_precision(offset + 1 + n_exponent + n_mantissa)
    kind.set_size(n_bytes)
    kind.set_ebias(bias)
    return kind


def integer_type(base, precision, offset=0, n_bytes=None):
    kind = base.copy()
    kind.set_precision(precision)
    kind.set_offset(offset)
    kind.set_size(n_bytes or base.get_size())
    return kind


def save_as(path, kind, values, **options):
    with h5py.File(path, "w", **options) as file:
        h5d.create(file.id, b"v", kind, h5s.create_simple(values.shape)).write(h5s.ALL, h5s.ALL, values)


@pytest.mark.parametrize(
    "kind",
    [
        pytest.param(float_type(2, 8, 7, 127), id="bfloat16"),
        pytest.param(float_type(1, 4, 3, 7), id="float8"),
        pytest.param(float_type(3, 7, 16, 63), id="float24"),
        pytest.param(float_type(4, 8, 23, 100), id="another bias"),
        pytest.param(float_type(4, 8, 10, 127, offset=5), id="padded float"),
        pytest.param(integer_type(h5t.STD_I16LE, 12), id="12 bits"),
        pytest.param(integer_type(h5t.STD_I32BE, 12, 7), id="shifted"),
    ],
)
def test_foreign_types_are_converted(tmp_path, kind):
    save_as(tmp_path / "v.h5", kind, V - 8)
    np.testing.assert_array_equal(as_vectors(tmp_path / "v.h5").load(), V - 8)
    save_as(tmp_path / "v.mat", kind, (V - 8).T.copy(), userblock_size=512)
    mark_as_matlab(tmp_path / "v.mat")
    np.testing.assert_array_equal(as_vectors(tmp_path / "v.mat").load(), V - 8)


def test_plain_types_are_mapped_and_one_that_numpy_lacks_is_refused(tmp_path):
    save_as(path := tmp_path / "v.h5", integer_type(h5t.STD_I32LE, 24, n_bytes=3), V)
    with h5py.File(path, "a") as file:
        file["plain"] = V
    assert as_vectors(f"{path}:plain").is_mapped
    with pytest.raises(InputError, match="24-bit type that NumPy lacks"):
        as_vectors(f"{path}:v").load()


def mark_as_matlab(path):
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def test_matlab_objects_are_not_arrays(tmp_path):
    with h5py.File(path := tmp_path / "m.mat", "w", userblock_size=512) as file:
        file["T"] = np.array([[0xDD000000, 2, 1, 1, 1, 1]], "u4")
        file["T"].attrs.update({"MATLAB_class": np.bytes_("table"), "MATLAB_object_decode": 3})
    mark_as_matlab(path)
    for file_name in (path, Path(scipy.io.matlab.__file__).parent / "tests/data/parabola.mat"):
        with pytest.raises(InputError, match="holds no arrays"):
            as_vectors(file_name)
