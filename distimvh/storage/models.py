"""The copy of its model that an index keeps."""

import hashlib

from distimvh.cache import CACHE
from distimvh.encoding.model import Model, parse_model
from distimvh.errors import DamagedError, InputError, NotFoundError
from distimvh.locations import Location
from distimvh.storage.checked_json import damaged
from distimvh.storage.files import identity


def no_model(root: Location, remedy: str = "give it codes, with --packed (search_codes)") -> InputError:
    return InputError(f"{root} holds codes made elsewhere and has no model; {remedy}")


def model_file(root: Location, digest: str) -> Location:
    return root / f"models/{digest}.npz"


def read_model(root: Location, digest: str) -> Model:
    location = model_file(root, digest)
    try:
        data = location.read()
    except NotFoundError:
        raise damaged(location, "is missing", "copy the model file there") from None
    if hashlib.sha256(data).hexdigest() != digest:
        raise damaged(location, "is damaged: its checksum does not match", "copy the model file there")
    return parse_model(data, location)


def load_stored_model(root: Location, digest: str) -> Model:
    return CACHE.get(identity(model_file(root, digest), digest), lambda: read_model(root, digest))


def store_model(root: Location, model: Model) -> None:
    try:
        read_model(root, model._digest)
    except DamagedError:
        model_file(root, model._digest).write(model._bytes)


def find_model(root: Location, recipe: str) -> Model | None:
    """Return the stored model that was trained by `recipe`, if any. Training again might give another model."""
    for name in sorted((root / "models").children()):
        try:
            model = read_model(root, name.removesuffix(".npz"))
        except DamagedError:
            continue
        if model._recipe == recipe:
            return model
    return None
