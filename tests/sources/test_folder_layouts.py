"""Which files of a folder are its parts, in which order, and how many requests it takes to find and open them."""

import json
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from distimvh import InputError, NotFoundError, open_vectors
from distimvh.locations import locate
from distimvh.sources.vectors import as_vectors
from tests.faults.s3 import bucket

V = np.arange(36, dtype=np.float32).reshape(12, 3)


def table(rows):
    return pa.table({"embedding": list(rows)})


def write_parts(folder, *names):
    for name, rows in zip(names, np.split(V, len(names)), strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table(rows), folder / name)


def save_dataset(folder, *names):
    folder.mkdir(parents=True)
    for name, rows in zip([*names, "cache-1f.arrow"], [*np.split(V, len(names)), V], strict=True):
        with pa.ipc.new_stream(folder / name, table(rows).schema) as writer:
            writer.write_table(table(rows))
    (folder / "state.json").write_text(json.dumps({"_data_files": [{"filename": name} for name in names]}))
    (folder / "dataset_info.json").write_text("{}")


@pytest.mark.parametrize(
    "names",
    [
        ("day=2/lang=de/0.parquet", "day=2/lang=en/0.parquet", "day=10/lang=de/0.parquet"),
        ("_shard=0/a.parquet", "_shard=1/a.parquet"),
        ("000000_0", "000001_0"),
        ("0000", "0001"),
        ("part.2", "part.10"),
    ],
)
def test_partitions_and_parts_without_extensions(tmp_path, names):
    write_parts(tmp_path, *names)
    write_parts(tmp_path, "_temporary/0.parquet", ".hidden", "_SUCCESS")
    for place in (tmp_path, f"{tmp_path}/*", f"{tmp_path}/**/*:embedding"):
        assert np.array_equal(as_vectors(place).load(), V)


def test_a_mixture_is_refused_and_a_pattern_finds_its_parts(tmp_path):
    write_parts(tmp_path, "data/0.parquet")
    for name in ("README.md", "a.json", "b.json"):
        (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match=r"mixes a.json with 0.parquet.*pattern"):
        as_vectors(tmp_path)
    assert np.array_equal(as_vectors(f"{tmp_path}/**/*.parquet").load(), V)


def test_a_part_that_is_a_broken_link_is_not_left_out(tmp_path):
    write_parts(tmp_path, "0.parquet")
    (tmp_path / "1.parquet").symlink_to("gone")
    with pytest.raises(NotFoundError, match=r"1\.parquet: is a link to a missing file"):
        as_vectors(tmp_path)


def test_numbered_parts_are_read_in_the_format_named(tmp_path):
    for number, rows in enumerate(np.split(V, 2)):
        np.savetxt(tmp_path / str(number), rows, delimiter=",")
    with pytest.raises(InputError, match=r"lost its metadata.*--as"):
        as_vectors(tmp_path)
    assert np.array_equal(open_vectors(tmp_path, format="csv", header=False).load(), V)


def test_a_saved_dataset_is_read_in_the_order_of_its_state(tmp_path):
    save_dataset(folder := tmp_path / "saved", "b.arrow", "a.arrow")
    assert np.array_equal(as_vectors(folder).load(), V)
    for state in ("{", "[]", '{"_data_files": 3}', '{"_data_files": [{}]}'):
        (tmp_path / "saved/state.json").write_text(state)
        with pytest.raises(InputError, match=r"state\.json: is damaged"):
            as_vectors(folder)


def test_a_saved_dataset_must_have_all_its_parts(tmp_path):
    save_dataset(folder := tmp_path / "saved", "a.arrow", "b.arrow")
    (folder / "b.arrow").unlink()
    with pytest.raises(InputError, match=r"lacks b\.arrow"):
        as_vectors(folder)


def test_splits_are_never_joined(tmp_path):
    for split in ("train", "test"):
        save_dataset(tmp_path / split, "a.arrow")
    (tmp_path / "dataset_dict.json").write_text('{"splits": ["train", "test"]}')
    with pytest.raises(InputError, match=r"(?s)several splits.*/train.*/test"):
        as_vectors(tmp_path)
    assert np.array_equal(as_vectors(tmp_path / "test").load(), V)
    (tmp_path / "dataset_dict.json").write_text('{"splits": ["train"]}')
    assert np.array_equal(as_vectors(tmp_path).load(), V)


def test_remote_parts_are_opened_together_by_one_request_each(tmp_path):
    names = [f"me@example.org/lang=en/{number}.parquet" for number in range(6)]
    write_parts(tmp_path, *names)
    with bucket() as proxy:
        for name in names:
            locate(f"s3://bucket/{name}").write((tmp_path / name).read_bytes())
        all_waiting = threading.Barrier(len(names), timeout=20)

        def hold(method, path):
            if path.endswith(".parquet"):
                all_waiting.wait()

        proxy.fault = hold
        proxy.requests.clear()
        source = as_vectors("s3://bucket/me@example.org")
        assert [method for method, path in proxy.requests if path.endswith(".parquet")] == ["GET"] * len(names)
        proxy.fault = lambda method, path: None
        assert np.array_equal(source.load(), V)
        assert np.array_equal(as_vectors("s3://bucket/me@example.or?/lang=en/*").load(), V)


@pytest.mark.parametrize("url", ["s3://key:hun/ter2@bucket/v.npy", "s3://ter2@bucket/a@b", "s3://bucket/a@b?sig=ter2"])
def test_credentials_in_a_url_are_refused_unquoted(url):
    with pytest.raises(InputError, match="credentials") as raised:
        locate(url)
    assert "ter2" not in str(raised.value)
