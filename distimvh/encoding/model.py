"""A model, which is an encoder for each named view, and the model's file of arrays and JSON."""

import hashlib
import io
import json
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import fields
from functools import cached_property
from typing import Any

import numpy as np

from distimvh.encoding.encoder import FEATURES, Encoder
from distimvh.encoding.leading_quantiser import LeadingQuantiser
from distimvh.encoding.quantiser import Quantiser
from distimvh.errors import DamagedError, InputError
from distimvh.limits import MAX_FINE_BITS
from distimvh.locations import PathLike, locate
from distimvh.progress import log
from distimvh.sources.base import Source, parsing
from distimvh.sources.files import is_path
from distimvh.sources.formats.npy import read_member, view_member
from distimvh.sources.headings import are_numbered_in_order
from distimvh.sources.matching import matched
from distimvh.sources.memory import ArraySource, comes_from
from distimvh.sources.vectors import as_array, as_queries, as_vectors

NEWEST_FORMAT = 3
ONLY_VIEW = "default"
ONLY_WITHIN_CELLS = (
    "the codes of nearest and imh-cells encode a row's residual from its centroid, and compare only within one cell"
)
HEADER = "distimvh_model"
_SECTIONS = {"views": "", "fine_views": "fine-"}  # The header's lists of encoders, and how their arrays' names start.
_KINDS: dict[str, Any] = dict.fromkeys(FEATURES, Encoder) | {"offsets": Quantiser, "leading": LeadingQuantiser}


class Model:
    """A trained hash function, as `load_model` returns it. A row gets the same code in any batch, on any CPU.

    Attributes
    ----------
    method : str
    params : dict
        The settings that the model was trained with.
    n_bits : int
    views : tuple of str
    """

    def __init__(
        self,
        encoders: Mapping[str, Encoder],
        method: str,
        params: Mapping[str, Any],
        recipe: str = "",
        fine_encoders: Mapping[str, Encoder] | None = None,
    ) -> None:
        self._encoders, self.method, self.params = dict(encoders), method, dict(params)
        self._recipe = recipe  # A digest of the training data and settings, by which a rerun knows its own model.
        self._dimensions: dict[str, tuple[str, ...]] = {}  # By view: the headings of the table that it was trained on.
        self.views = tuple(encoders)
        (self.n_bits,) = {encoder.n_bits for encoder in encoders.values()}
        self._fine_encoders = dict(fine_encoders or {})  # For every view, or for none. Their codes order tied rows.
        (self._fine_bits,) = {encoder.n_bits for encoder in self._fine_encoders.values()} or {0}

    def __repr__(self) -> str:
        views = ", ".join(f"{name}: {encoder.dim}" for name, encoder in self._encoders.items())
        return f"<Model {self.method}, {self.n_bits} bits, dimensions {{{views}}}>"

    def encode(self, X: Any, view: str | None = None) -> Any:
        """Return packed codes: uint8, (n, ceil(n_bits / 8)), in `numpy.packbits` order. Lazy for a Dask array."""
        return self._apply("encode", X, view)

    def embed(self, X: Any, view: str | None = None) -> Any:
        """Return the real values whose signs are the bits of the codes: float32, (n, n_bits)."""
        return self._apply("embed", X, view)

    def transform(self, X: Any, view: str | None = None) -> Any:
        """Return the codes with one 0/1 column per bit: uint8, (n, n_bits)."""
        return (self.embed(X, view) > 0).astype(np.uint8)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the model file. A different file at `path` is kept unless `overwrite`."""
        with locate(path).writing(overwrite) as staged:
            staged.write_bytes(self._bytes)

    @property
    def nbytes(self) -> int:
        """About how much memory the model takes once it has been used."""
        return 6 * len(self._bytes)

    def _view(self, view: str | None) -> str:
        if view is None and len(self.views) == 1:
            return self.views[0]
        if view not in self.views:
            problem = "has several views" if view is None else f"has no view {view!r}"
            raise InputError(f"the model {problem}; pass --view (view=) with one of: {', '.join(self.views)}")
        return view

    def _encoder(self, view: str | None) -> Encoder:
        return self._encoders[self._view(view)]

    def _fine_encoder(self, view: str | None) -> Encoder:
        return self._fine_encoders[self._view(view)]

    def _matched(self, source: Source, view: str | None) -> Source:
        """Return `source` with its named dimensions in the order that this model was trained on."""
        return matched(source, self._dimensions.get(self._view(view), ()), self._encoder(view).dim)

    def _apply(self, what: str, X: Any, view: str | None) -> Any:
        encoder = self._encoder(view)
        if not encoder.codes_compare:
            log.warning("%s, so search them through an Index", ONLY_WITHIN_CELLS)
        if not comes_from(X, "dask") or X.ndim == 1:
            return getattr(encoder, what)(as_queries(self._matched(as_array(X), view)))
        source: Any = as_vectors(X, allow_empty=True)
        encoder.check_dim(source)
        rows = source.array.rechunk({1: -1})
        empty = _apply_to_block(np.empty((0, encoder.dim)), encoder, what)
        chunks = rows.chunks[0], (empty.shape[1],)
        return rows.map_blocks(_apply_to_block, encoder, what, chunks=chunks, dtype=empty.dtype, meta=empty)

    @cached_property
    def _bytes(self) -> bytes:
        views, arrays = _stored(self._encoders, "views")
        oldest = max(encoder.oldest_format for encoder in self._encoders.values())
        header = {"format": oldest, "method": self.method, "params": self.params, "recipe": self._recipe}
        if self._dimensions:
            header |= {"format": 3, "dimensions": self._dimensions}
        if self._fine_encoders:
            fine_views, fine_arrays = _stored(self._fine_encoders, "fine_views")
            header |= {"format": 3, "fine_views": fine_views}
            arrays |= fine_arrays
        text = json.dumps(header | {"views": views, "arrays": list(arrays)})
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **{HEADER: np.frombuffer(text.encode(), np.uint8)}, **arrays)
        return buffer.getvalue()

    @cached_property
    def _digest(self) -> str:
        return hashlib.sha256(self._bytes).hexdigest()


def names_to_record(views: Mapping[str, Sequence[str]]) -> dict[str, tuple[str, ...]]:
    """Return the dimension names to store, by view. Names that are numbered in order need no record."""
    return {view: tuple(names) for view, names in views.items() if names and not are_numbered_in_order(names)}


def _settings(kind: Any) -> list[str]:
    """The fields of a kind of encoder that go in the header."""
    return [field.name for field in fields(kind) if field.name not in kind.ARRAYS]


def _stored(encoders: Mapping[str, Encoder], section: str) -> tuple[list[dict[str, Any]], dict[str, np.ndarray]]:
    """Return what a section of the header says of `encoders`, and their arrays by member name."""
    views = [{"name": name} | {key: getattr(e, key) for key in _settings(e)} for name, e in encoders.items()]
    arrays = {
        f"{_SECTIONS[section]}{number}/{name}": getattr(encoder, name)
        for number, encoder in enumerate(encoders.values())
        for name in encoder.ARRAYS
        if getattr(encoder, name) is not None
    }
    return views, arrays


def _listed(header: dict[str, Any], section: str) -> list[tuple[str, dict[str, Any]]]:
    """Return each view in a section of the header, after the prefix of its arrays' names."""
    return [(f"{_SECTIONS[section]}{number}/", view) for number, view in enumerate(header.get(section, ()))]


def _read_encoders(data: bytes, archive: zipfile.ZipFile, header: dict[str, Any], section: str) -> dict[str, Encoder]:
    encoders = {}
    for prefix, view in _listed(header, section):
        kind = _KINDS[view["features"]]
        present = [key for key in kind.ARRAYS if prefix + key in header["arrays"]]
        arrays: dict[str, Any] = {key: view_member(data, archive, f"{prefix}{key}.npy") for key in present}
        try:
            encoders[str(view["name"])] = kind(**arrays, **{key: view[key] for key in _settings(kind)})
        except InputError as error:
            raise ValueError(str(error)) from error
    return encoders


def _check_fine(encoders: Mapping[str, Encoder], fine_encoders: Mapping[str, Encoder]) -> None:
    dims, fine_dims = ({name: e.dim for name, e in some.items()} for some in (encoders, fine_encoders))
    are_plain = all(e.codes_compare for e in (*encoders.values(), *fine_encoders.values()))
    if fine_dims and (
        fine_dims != dims or not are_plain or any(e.n_bits > MAX_FINE_BITS for e in fine_encoders.values())
    ):
        raise ValueError("its fine codes do not go with its views")


def _apply_to_block(block: np.ndarray, encoder: Encoder, what: str, block_info: Any = None) -> np.ndarray:
    first = block_info[0]["array-location"][0][0] if block_info else 0
    return getattr(encoder, what)(ArraySource(block, "the Dask array", first), first)


def _unknown_content(header: dict[str, Any]) -> str | None:
    """Describe what a model's header holds that this release does not know, and so cannot apply; or None."""
    if header["format"] not in range(1, NEWEST_FORMAT + 1):
        return f"model format {header['format']!r}"
    unknown = header.keys() - {"format", "method", "params", "recipe", "arrays", "dimensions", *_SECTIONS}
    for prefix, view in _listed(header, "views") + _listed(header, "fine_views"):
        if (kind := _KINDS.get(view["features"])) is None:
            return repr(view["features"])
        arrays = {member.partition("/")[2] for member in header["arrays"] if member.startswith(prefix)}
        unknown |= (view.keys() - {"name", *_settings(kind)}) | (arrays - set(kind.ARRAYS))
    return repr(min(unknown)) if unknown else None


def parse_model(data: bytes, name: object) -> Model:
    try:
        with parsing(name, "a distimvh model"), zipfile.ZipFile(io.BytesIO(data)) as archive:
            if f"{HEADER}.npy" not in archive.namelist():
                raise InputError(f"{name}: is not a distimvh model; make one with `distimvh train`")
            if any(info.compress_type != zipfile.ZIP_STORED for info in archive.infolist()):
                raise ValueError("it has been compressed")
            header = json.loads(read_member(archive, f"{HEADER}.npy").tobytes())
            if unknown := _unknown_content(header):
                raise InputError(f"{name}: has {unknown}, which this release does not know; upgrade distimvh")
            encoders, fine_encoders = (_read_encoders(data, archive, header, section) for section in _SECTIONS)
            _check_fine(encoders, fine_encoders)
            model = Model(encoders, str(header["method"]), header["params"], str(header["recipe"]), fine_encoders)
            model._dimensions = {view: tuple(map(str, names)) for view, names in header.get("dimensions", {}).items()}
    except InputError as error:
        raise DamagedError(str(error)) if error.__cause__ else error from None
    model._bytes = data
    return model


def load_model(path: PathLike) -> Model:
    """Read a model file. This imports no training code and unpickles nothing."""
    location = locate(path)
    return parse_model(location.read(), location)


def as_model(model: Any) -> Model:
    """Return the `Model` of a fitted hasher or of a model file. A `Model` is returned as it is."""
    if is_path(model):
        return load_model(model)
    found = getattr(model, "model_", model)
    if not isinstance(found, Model):
        raise InputError(f"expected a fitted hasher, a model or a model file, not {model!r:.80}; call fit first")
    return found
