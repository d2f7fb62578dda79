"""The spellings of Zarr metadata that only later releases of the library read, and the extensions that we do not."""

from typing import Any

from distimvh.errors import InputError
from distimvh.locations import Location

_FIELDS = {
    *("zarr_format", "node_type", "shape", "data_type", "chunk_grid", "chunk_key_encoding", "fill_value", "codecs"),
    *("attributes", "storage_transformers", "dimension_names"),
}
_WRITE_AGAIN = "write the array again without it, with the program that wrote it"


def _extension(value: Any) -> dict[str, Any]:
    """An extension may be given by its bare name. Of a known one, `must_understand` says nothing."""
    if isinstance(value, str):
        return {"name": value}
    return {key: each for key, each in value.items() if key != "must_understand"}


def _lengths(chunk_shape: list[Any], shape: list[Any]) -> list[Any]:
    """Some releases wrote a chunk's length as `true` for 1, and as 0 along an axis without values."""
    is_empty = not all(shape)
    return [1 if length is True or (is_empty and not length) else length for length in chunk_shape]


def _codec(value: Any, shape: list[Any]) -> dict[str, Any]:
    codec = _extension(value)
    if codec["name"] != "sharding_indexed":
        return codec
    settings = dict(codec["configuration"])
    settings["chunk_shape"] = _lengths(settings["chunk_shape"], shape)
    for chain in settings.keys() & {"codecs", "index_codecs"}:
        settings[chain] = [_codec(each, shape) for each in settings[chain]]
    return codec | {"configuration": settings}


def _chunk_grid(location: Location, value: Any, shape: list[Any]) -> dict[str, Any]:
    grid = _extension(value)
    if grid["name"] not in ("regular", "rectilinear"):
        raise InputError(f"{location}: has the chunk grid {grid['name']!r}, which is not read; {_WRITE_AGAIN}")
    if grid["name"] == "rectilinear" or list in map(type, grid["configuration"]["chunk_shape"]):
        raise InputError(
            f"{location}: has a rectilinear chunk grid, whose chunks differ in size, and which is not read; convert "
            "it with Zarr 3.5 or later:\n  import numpy, zarr; zarr.config.set({'array.rectilinear_chunks': True}); "
            f"numpy.save('vectors.npy', zarr.open_array({str(location)!r}, mode='r')[:])"
        )
    return grid | {"configuration": {"chunk_shape": _lengths(grid["configuration"]["chunk_shape"], shape)}}


def _refuse_extensions(location: Location, metadata: dict[str, Any]) -> None:
    """Any of these may change where values lie or what they mean, unless it says that it may be ignored."""

    def is_needed(value: Any) -> bool:
        return not isinstance(value, dict) or value.get("must_understand") is not False

    needed = [f"field {name!r}" for name, value in metadata.items() if name not in _FIELDS and is_needed(value)]
    transformers = filter(is_needed, metadata.get("storage_transformers") or ())
    needed += [f"storage transformer {_extension(each)['name']!r}" for each in transformers]
    if (keys := _extension(metadata["chunk_key_encoding"])["name"]) not in ("default", "v2"):
        needed.append(f"chunk key encoding {keys!r}")
    if needed:
        raise InputError(f"{location}: has the {needed[0]}, an extension of Zarr that is not read; {_WRITE_AGAIN}")


def plain_metadata(location: Location, metadata: dict[str, Any]) -> dict[str, Any]:
    """Return an array's metadata as every release of Zarr 3 reads it, or name the form that is not read."""
    shape = metadata["shape"]
    if metadata["zarr_format"] == 2:
        return metadata | {"chunks": _lengths(metadata["chunks"], shape)}
    _refuse_extensions(location, metadata)
    data_type = _extension(metadata["data_type"])
    return {name: value for name, value in metadata.items() if name in _FIELDS} | {
        "data_type": data_type if data_type.get("configuration") else data_type["name"],
        "chunk_grid": _chunk_grid(location, metadata["chunk_grid"], shape),
        "chunk_key_encoding": _extension(metadata["chunk_key_encoding"]),
        "codecs": [_codec(codec, shape) for codec in metadata["codecs"]],
        "storage_transformers": [],
    }
