"""Arrays with a scale_factor, an add_offset or a fill value."""

import base64

import h5py
import numpy as np
import pytest
import zarr

from distimvh import Index, InputError, open_vectors

STORED = np.random.default_rng(0).integers(-100, 100, (30, 8), np.int16)
PACKING = {"scale_factor": 0.25, "add_offset": 3.0, "_FillValue": -9999}


def saved(folder, form, values, attributes):
    if form == "hdf5":
        with h5py.File(folder / "v.h5", "w") as file:
            file.create_dataset("v", data=values).attrs.update({name: [value] for name, value in attributes.items()})
        return folder / "v.h5"
    attributes, options = dict(attributes), {}
    if form == "zarr 2":
        attributes["_ARRAY_DIMENSIONS"] = ["row", "dim"]
        options = {"zarr_format": 2, "fill_value": attributes.pop("_FillValue")}
    store = {} if form == "in memory" else folder / "v.zarr"
    array = zarr.create_array(store, data=values, attributes=attributes, **options)
    return array if form == "in memory" else store


each_form = pytest.mark.parametrize("form", ["zarr 3", "zarr 2", "hdf5", "in memory"])


@each_form
def test_packed_values_are_unpacked(tmp_path, form):
    source, values = saved(tmp_path, form, STORED, PACKING), STORED * 0.25 + 3
    np.testing.assert_array_equal(open_vectors(source).load(), values)
    assert not Index.build(source, tmp_path / "i").search(values, 1, rerank=30).distances.any()


@pytest.mark.parametrize("form", ["zarr 3", "zarr 2", "hdf5"])
def test_a_fill_value_is_an_error_that_names_its_row(tmp_path, form):
    values = STORED.copy()
    values[17, 2] = -9999
    with pytest.raises(InputError, match="row 17 holds the fill value -9999 in column 2"):
        Index.build(saved(tmp_path, form, values, PACKING), tmp_path / "i")


def test_a_float_fill_value_may_be_in_base64(tmp_path):
    fill = {"_FillValue": base64.b64encode(np.float64(1e20).tobytes()).decode()}
    with pytest.raises(InputError, match="row 1 holds the fill value 1e"):
        open_vectors(saved(tmp_path, "zarr 3", np.float32([[1, 2], [3, 1e20]]), fill)).load()


def test_signed_bytes_may_stand_for_unsigned_ones(tmp_path):
    source = saved(tmp_path, "zarr 3", np.int8([[-1, 1]]), {"_Unsigned": "true", "scale_factor": 2})
    assert open_vectors(source).load().tolist() == [[510, 2]]


def test_a_scale_that_is_no_number_is_refused(tmp_path):
    with pytest.raises(InputError, match="scale_factor"):
        open_vectors(saved(tmp_path, "zarr 3", STORED, {"scale_factor": [1, 2]}))
