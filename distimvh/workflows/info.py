"""Describing a data file, a model or an index."""

from typing import Any

from distimvh.encoding.model import HEADER, Model, load_model
from distimvh.index.handle import Handle
from distimvh.index.upkeep.summary import summarise
from distimvh.locations import PathLike
from distimvh.progress import log
from distimvh.runners import ThreadRunner
from distimvh.sources.advice import doubt_about
from distimvh.sources.base import Options, Source
from distimvh.sources.files import list_arrays, open_file, split_key
from distimvh.sources.narrow_floats import Widened
from distimvh.storage.commits import FOLDERS


def _describe_model(model: Model) -> dict[str, Any]:
    views = [{"view": name, "dim": e.dim, "features": e.features} for name, e in model._encoders.items()]
    return {"method": model.method, "bits": model.n_bits, "params": model.params, "views": views}


def _stored_type(source: Source) -> str:
    types = {str(file.stored if isinstance(file, Widened) else file.dtype) for file in source.files()}
    return types.pop() if len(types) == 1 else str(source.dtype)


def describe_index(handle: Handle) -> dict[str, Any]:
    with handle.snapshot.reading():
        model = {"model": _describe_model(handle.snapshot.model)} if handle.manifest.settings.model else {}
        return {"kind": "index", "path": str(handle.root)} | summarise(handle.snapshot) | model


def info(path: PathLike, options: Options) -> dict[str, Any]:
    location, key = split_key(path)
    names = set(location.children())
    if names & {"manifests", "latest"} or (names and names <= FOLDERS):
        return describe_index(Handle.open(location, ThreadRunner()))
    found = {key: open_file(location, key, options)} if key else list_arrays(location, options)
    if HEADER in found:
        return {"kind": "model", "path": str(location)} | _describe_model(load_model(location))
    for doubt in filter(None, map(doubt_about, found.values())):
        log.warning("%s", doubt)
    arrays = [{"name": s.name, "shape": s.shape, "dtype": _stored_type(s), "chunks": s.chunks} for s in found.values()]
    return {"kind": "data", "path": str(location), "arrays": arrays}
