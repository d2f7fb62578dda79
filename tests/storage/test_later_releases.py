"""What a later release writes is never called damage, and never dropped."""

import io
import json
import shutil

import numpy as np
import pytest

from distimvh import Index, InputError, load_model
from distimvh.digests import digest_bytes, digest_json


def rewrite(file, change):
    body = json.loads(file.read_text())
    del body["checksum"]
    change(body)
    file.write_text(json.dumps(body | {"checksum": digest_json(body)}))


@pytest.mark.parametrize(
    "change",
    [
        lambda manifest: manifest.update(format=99),
        lambda manifest: manifest.update(colour="red"),
        lambda manifest: manifest["settings"].update(colour="red"),
        lambda manifest: manifest["settings"].update(metric="jaccard"),
    ],
)
def test_a_manifest_with_something_new_asks_for_an_upgrade(index, path, change):
    rewrite(path / "manifests/00000001.json", change)
    with pytest.raises(InputError, match="upgrade distimvh"):
        Index.open(path)


def test_an_unknown_column_is_not_compacted_away(index, path):
    index.delete(rows=[0])
    (file,) = path.glob("segments/*/segment.json")
    old = digest_bytes(file.read_bytes())
    rewrite(file, lambda segment: segment["shards"][0]["files"].update(colours="0" * 32))
    manifest = path / "manifests/00000002.json"
    manifest.write_text(manifest.read_text().replace(old, digest_bytes(file.read_bytes())))
    rewrite(manifest, lambda body: None)
    with pytest.raises(InputError, match=r"'colours'.*upgrade distimvh"):
        Index.open(path).compact()
    assert Index.open(shutil.copytree(path, path.with_name("copy"))).version == 2


@pytest.mark.parametrize(
    "change",
    [
        lambda header: header.update(format=99),
        lambda header: header["views"][0].update(whiten=True),
        lambda header: header["views"][0].update(features="trees"),
        lambda header: header["arrays"].append("0/scales"),
    ],
)
def test_a_model_with_something_new_asks_for_an_upgrade(tmp_path, hasher, change):
    members = dict(np.load(io.BytesIO(hasher.model_._bytes)))
    header = json.loads(members["distimvh_model"].tobytes())
    change(header)
    np.savez(tmp_path / "m.npz", **members | {"distimvh_model": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    with pytest.raises(InputError, match="upgrade distimvh"):
        load_model(tmp_path / "m.npz")
