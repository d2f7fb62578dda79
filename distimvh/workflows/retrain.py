"""Giving an index a new model: one that the user brings, or one trained on a sample of its live rows."""

from typing import Any

import numpy as np

from distimvh.encoding.model import Model, as_model
from distimvh.errors import InputError
from distimvh.index.handle import Handle
from distimvh.index.kinds import kind_of_method
from distimvh.index.originals.reading import index_dimensions
from distimvh.index.rows.eligible import nth_rows
from distimvh.index.write.retrain import retrain
from distimvh.index.write.transaction import Outcome
from distimvh.limits import MAX_READ_MAGNITUDE
from distimvh.sources.base import Source
from distimvh.sources.headings import folded, listed
from distimvh.storage.models import find_model, no_model


class _LiveRows(Source):
    """An index's live vectors, numbered without gaps."""

    def __init__(self, handle: Handle) -> None:
        self._parts, self.vectors = handle.parts, handle.vectors()
        self.name, self.dtype = f"the rows of {handle.root}", np.dtype(np.float32)
        self.shape = handle.manifest.n_rows, handle.kind.encoder().dim
        self.dimensions = index_dimensions(handle.snapshot)

    def rows(self, numbers: np.ndarray) -> np.ndarray:
        """The index's own numbers for ascending ones of ours."""
        return nth_rows(self._parts, numbers)

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.take(np.arange(start, stop))

    def take(self, rows: np.ndarray, limit: float = MAX_READ_MAGNITUDE) -> np.ndarray:
        """Return ascending rows. `limit` is ignored, since their values were checked when they were indexed."""
        return self.vectors.take(self.rows(rows))


def _train(handle: Handle, given: dict[str, Any]) -> Model:
    """The model that an earlier run stored, or else a new one."""
    from distimvh.sources.tables.label_files import as_labels
    from distimvh.workflows.train import draw_sample

    old, manifest, params = handle.snapshot.model, handle.manifest, dict(given)
    if len(old.views) > 1:
        raise InputError(
            f"the model of {handle.root} has several views, and the index holds only one; train a new model with "
            "`distimvh train`, and pass it as --model (model=)"
        )
    if not manifest.n_rows:
        raise InputError(f"{handle.root} has no rows to train on; add some, or pass --model (model=)")
    method, labels, sample = params.pop("method", old.method), params.pop("labels", None), params.pop("sample", None)
    kept = dict(old.params) if method == old.method else {}
    is_alike = kind_of_method(method).has_long_codes == handle.kind.has_long_codes
    old_bits = kept.pop("n_bits", old.n_bits if is_alike else None)  # None, if the method chose them.
    old_seed = kept.pop("random_state", None)
    n_bits, seed = params.pop("n_bits", old_bits), params.pop("seed", old_seed if type(old_seed) is int else 0)
    source = _LiveRows(handle)
    if labels is not None:
        labels = as_labels(labels, manifest.next_row, "the index").take(source.rows(np.arange(len(source))))
    metric = str(manifest.settings.metric)
    options: dict[str, Any] = {"n_bits": n_bits, "labels": labels, "sample": sample, "seed": seed, "metric": metric}
    runner = source.vectors.runner_for(handle.runner)
    training = draw_sample(source, method, **options, params=kept | params, runner=runner)
    return find_model(handle.root, training.recipe) or training.fit(handle.root / "staging")


def _check_dimensions(handle: Handle, model: Model, view: str | None) -> None:
    """Rows are encoded again as they were read, so a model must not expect their columns in another order."""
    ours, own_view = index_dimensions(handle.snapshot), handle.manifest.settings.view
    theirs = model._dimensions.get(view or (str(own_view) if own_view in model.views else model.views[0]), ())
    if ours and theirs and list(map(folded, ours)) != list(map(folded, theirs)):
        raise InputError(
            f"the model was trained on the columns {listed(theirs)}, but {handle.root} holds {listed(ours)}; train it "
            "on a table with the index's columns in their order, or build a new index with it"
        )


def retrain_index(
    handle: Handle, model: Any, training: dict[str, Any], *, view: str | None, shard_rows: int | None
) -> Outcome:
    """`training` holds those of `train`'s options that the user gave."""
    if handle.manifest.settings.model is None:
        raise no_model(handle.root, "build it again from new codes")
    if model is not None and training:
        raise InputError(f"{next(iter(training))}= is an option of training, so it does not go with a model")
    handle.follow()
    with handle.snapshot.reading():
        model = _train(handle, training) if model is None else as_model(model)
        _check_dimensions(handle, model, view)
        live_rows = _LiveRows(handle)
    return retrain(handle, model, view, shard_rows, live_rows)
