"""HDF5 files and Zarr groups whose other members are links, or cannot be read; and single rows of Zarr."""

import json

import h5py
import numpy as np
import pytest
import zarr
from helpers import run
from ml_dtypes import bfloat16
from test_binary_forms import write_bfloat16_zarr
from test_formats import mutations

from distimvh import InputError
from distimvh.locations import locate
from distimvh.sources.formats.zarr_chunks import ChunkFiles
from distimvh.sources.formats.zarr_rows import row_layout
from distimvh.sources.vectors import as_vectors
from tests.faults.s3 import bucket

V = np.arange(1, 201, dtype=np.float32).reshape(20, 10)


@pytest.fixture
def linked(tmp_path):
    (tmp_path / "days").mkdir()
    with h5py.File(tmp_path / "days/1.h5", "w") as file:
        file["own"] = V + 1
        file.create_dataset("group/packed", data=V + 2, compression="gzip")
        file["back"] = h5py.ExternalLink("../main.h5", "/")
    with h5py.File(tmp_path / "main.h5", "w") as file:
        file["own"] = V
        file["inner/soft"] = h5py.SoftLink("/own")
        file["inner/beside"] = h5py.SoftLink("soft")
        file["inner/up"] = h5py.SoftLink("/")
        file["far"] = h5py.ExternalLink("days/1.h5", "/own")
        file["day"] = h5py.ExternalLink("days/1.h5", "/")
        file["through"] = h5py.SoftLink("/day/group/packed")
        file["dangling"] = h5py.SoftLink("/nothing")
        file["lost"] = h5py.ExternalLink("gone.h5", "/v")
        file["circle"] = h5py.SoftLink("/circle")
    return tmp_path / "main.h5"


LINKED = {"inner/soft": V, "inner/beside": V, "far": V + 1, "day/group/packed": V + 2, "through": V + 2}


def test_links_lead_where_the_library_takes_them(linked):
    for key, values in LINKED.items():
        with h5py.File(linked) as file:
            assert np.array_equal(file[key], values)
        assert np.array_equal(as_vectors(f"{linked}:{key}").load(), values)
    assert np.array_equal(as_vectors(linked).load(), V)
    assert "main.h5:far" in run("info", linked).stdout


def test_a_broken_link_says_what_it_lacks(linked):
    for key, message in {"dangling": "has no /nothing", "lost": "gone.h5 is missing", "circle": "circle"}.items():
        with pytest.raises(InputError, match=f"main.h5:{key}: is a link, but .*{message}"):
            as_vectors(f"{linked}:{key}")


def test_a_linked_file_is_watched_for_changes(linked):
    before = as_vectors(f"{linked}:far").version()
    with h5py.File(linked.parent / "days/1.h5", "a") as file:
        file["more"] = V
    assert as_vectors(f"{linked}:far").version() != before


def test_links_and_single_rows_on_s3(linked):
    write_bfloat16_zarr(linked.parent / "v.zarr", V.astype(bfloat16), chunks=(10, 10), compressors=None)
    with bucket():
        for file in filter(lambda file: file.is_file(), linked.parent.rglob("*")):
            locate(f"s3://bucket/a/{file.relative_to(linked.parent)}").write(file.read_bytes())
        assert np.array_equal(as_vectors("s3://bucket/a/main.h5:through").load(), V + 2)
        source = as_vectors("s3://bucket/a/v.zarr")
        assert source.fetches_rows and np.array_equal(source.fetch_row(13), V[13])


def test_a_lacking_compression_plugin_is_named(tmp_path):
    with h5py.File(tmp_path / "v.h5", "w") as file:
        options = {"chunks": V.shape, "compression": 300, "allow_unknown_filter": True}
        file.create_dataset("packed", V.shape, "f4", **options).id.write_direct_chunk((0, 0), b"packed")
        file.create_dataset("skipped", data=V, **options)
    with pytest.raises(InputError, match=r"HDF5 filter 300\), whose plugin is not installed; (run|set)"):
        as_vectors(f"{tmp_path}/v.h5:packed").load()
    assert np.array_equal(as_vectors(f"{tmp_path}/v.h5:skipped").load(), V)


@pytest.mark.parametrize("version", [2, 3])
def test_an_unknown_codec_spoils_only_its_own_array(tmp_path, version):
    group = zarr.open_group(path := tmp_path / "g.zarr", mode="w", zarr_format=version)
    group["v"] = group["images"] = V
    file = path / "images" / (".zarray" if version == 2 else "zarr.json")
    change = {"compressor": {"id": "rare"}} if version == 2 else {"codecs": [{"name": "rare", "configuration": {}}]}
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    assert np.array_equal(as_vectors(f"{path}:v").load(), V) and "g.zarr:images" in run("info", path).stdout
    with pytest.raises(InputError, match=r"codec or a data type that is not installed.*rare"):
        as_vectors(f"{path}:images")


def layout_of(path, values, **layout):
    array = zarr.create_array(path, data=values, **{"compressors": None, "chunks": (6, 4)} | layout)
    metadata = json.loads((path / (".zarray" if layout.get("zarr_format") == 2 else "zarr.json")).read_text())
    return row_layout(metadata, array.dtype), ChunkFiles.as_of_now(locate(path))


@pytest.mark.parametrize(
    ("values", "layout"),
    [
        (V, {"chunks": (6, 16)}),
        (V, {"serializer": {"name": "bytes", "configuration": {"endian": "big"}}}),
        (V, {"compressors": {"name": "crc32c"}}),
        (V, {"chunk_key_encoding": {"name": "v2"}}),
        (V, {"shards": (12, 8)}),
        (V, {"shards": {"shape": (12, 8), "index_location": "start"}}),
        (V.astype(">f2"), {"zarr_format": 2}),
        (V[:, None], {"chunks": (6, 1, 4)}),
    ],
)
def test_a_row_fetched_alone_is_the_row(tmp_path, values, layout):
    rows, files = layout_of(tmp_path / "v.zarr", values, **layout)
    assert np.array_equal([rows.fetch(files, row) for row in range(len(V))], V)


@pytest.mark.parametrize("layout", [{"compressors": "auto"}, {"zarr_format": 2, "order": "F"}])
def test_rows_that_are_not_stored_as_they_are_have_no_layout(tmp_path, layout):
    assert layout_of(tmp_path / "v.zarr", V, **layout)[0] is None


@pytest.mark.parametrize("layout", [{}, {"shards": (12, 8)}])
def test_a_row_of_a_missing_chunk_is_left_to_the_whole_read(tmp_path, layout):
    values = V.copy()
    values[6:12, :4] = 0
    rows, files = layout_of(tmp_path / "v.zarr", values, **layout)
    assert rows.fetch(files, 7) is None and np.array_equal(rows.fetch(files, 5), V[5])


def test_a_fuzzed_shard_gives_a_row_or_our_own_error(tmp_path):
    rows, files = layout_of(tmp_path / "v.zarr", V[:6, :4], chunks=(3, 2), shards=(6, 4))
    shard, n_refused = tmp_path / "v.zarr/c/0/0", 0
    for variant in mutations(shard.read_bytes(), 0, 150):
        shard.write_bytes(variant)
        try:
            row = rows.fetch(files, 4)
        except InputError:
            row = None
        n_refused += row is None
        assert row is None or row.shape == (4,)
    assert n_refused
