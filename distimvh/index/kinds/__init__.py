"""The kinds of index. Only this file chooses among them; other code calls the `Kind` that it returns."""

from distimvh.encoding.model import Model
from distimvh.encoding.quantiser import Quantiser
from distimvh.index.kinds.base import Kind
from distimvh.index.kinds.buckets.fine import FineKind
from distimvh.index.kinds.buckets.kind import BucketKind
from distimvh.index.kinds.cells.kind import CellsKind
from distimvh.index.kinds.hamming.kind import HammingKind
from distimvh.index.kinds.ivf.kind import IvfKind
from distimvh.index.kinds.storage import Storage
from distimvh.locations import Location
from distimvh.storage.manifest import Settings
from distimvh.storage.snapshot import Snapshot

__all__ = ["Kind", "kind_of", "kind_of_method", "make_kind", "storage_of"]

# Any other model, and codes that were made elsewhere, give a Hamming index.
_BY_FEATURES: dict[str, type[Kind]] = {"cells": CellsKind, "offsets": IvfKind, "leading": IvfKind}
_BY_METHOD: dict[str, type[Kind]] = {
    "imh-cells": CellsKind,
    "nearest": IvfKind,
    "imh": FineKind,
    "imvh": FineKind,
    "imh-le": BucketKind,
    "imh-tsne": BucketKind,
}


def _hamming_kind(model: Model) -> type[Kind]:
    if model._fine_bits:
        return FineKind
    return BucketKind if issubclass(kind_of_method(model.method), BucketKind) else HammingKind


def make_kind(root: Location, settings: Settings, model: Model | None) -> Kind:
    """Return the kind of the index that `model` gives, after checking that the model serves `settings`."""
    if model is None:
        return HammingKind(root, settings)
    encoder = model._encoder(settings.view)
    cell_bytes = encoder.list_type.itemsize if isinstance(encoder, Quantiser) else 2
    kind = (_BY_FEATURES.get(encoder.features) or _hamming_kind(model))(root, settings, cell_bytes)
    kind.check_model(encoder)
    return kind


def kind_of(snapshot: Snapshot) -> Kind:
    """Return the kind of a stored version. This loads the version's model."""
    settings = snapshot.manifest.settings
    return make_kind(snapshot.root, settings, snapshot.model if settings.model else None)


def storage_of(snapshot: Snapshot) -> Storage:
    """Return a storage that can list and repair a version's sidecars, without loading its model, which may be lost."""
    manifest = snapshot.manifest
    has_sidecars = manifest.sidecar_pages or manifest.latest_sidecars
    return (IvfKind if has_sidecars else HammingKind)(snapshot.root, manifest.settings).storage


def kind_of_method(method: str) -> type[Kind]:
    """Return the kind of index that a method's models give. The hasher refuses an unknown method."""
    return _BY_METHOD.get(str(method).lower(), HammingKind)
