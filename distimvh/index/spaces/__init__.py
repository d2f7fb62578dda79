"""One object per kind of index. This is the only place that asks which kind an index is."""

from distimvh.encoding.model import Model
from distimvh.index.spaces.base import Space
from distimvh.index.spaces.cells import CellSpace
from distimvh.index.spaces.hamming import HammingSpace
from distimvh.index.spaces.nearest.space import NearestSpace
from distimvh.locations import Location
from distimvh.storage.manifest import Settings
from distimvh.storage.snapshot import Snapshot

__all__ = ["Space", "make_space", "space_of", "space_of_method"]

# Any other model, and codes that were made elsewhere, share one Hamming space.
_BY_FEATURES: dict[str, type[Space]] = {"cells": CellSpace, "offsets": NearestSpace}
_BY_METHOD: dict[str, type[Space]] = {"imh-cells": CellSpace, "nearest": NearestSpace}


def make_space(root: Location, settings: Settings, model: Model | None) -> Space:
    if model is None:
        return HammingSpace(root, settings)
    encoder = model._encoder(settings.view)
    space = _BY_FEATURES.get(encoder.features, HammingSpace)(root, settings)
    space.check_model(encoder)
    return space


def space_of(snapshot: Snapshot) -> Space:
    settings = snapshot.manifest.settings
    return make_space(snapshot.root, settings, snapshot.model if settings.model else None)


def space_of_method(root: Location, settings: Settings, method: str) -> Space:
    """The space that a method's model will have, before it is trained. It can only tell its sizes."""
    return _BY_METHOD.get(method.lower(), HammingSpace)(root, settings)
