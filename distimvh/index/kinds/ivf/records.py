"""Reading the records of rows that are known by their numbers."""

import numpy as np

from distimvh.encoding.quantiser import Quantiser
from distimvh.index.kinds.ivf.lists import list_store
from distimvh.index.rows.columns import fetch_column
from distimvh.kernels.ivf.codes import CODE_AT
from distimvh.storage.cell_files import read_cells, row_numbers
from distimvh.storage.snapshot import Snapshot


def _quantiser_of(snapshot: Snapshot) -> Quantiser:
    quantiser = snapshot.model._encoder(snapshot.manifest.settings.view)
    assert isinstance(quantiser, Quantiser)
    return quantiser


def read_records(snapshot: Snapshot, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lists and the records of stored rows. It reads those lists whole."""
    distinct, inverse = np.unique(rows, return_inverse=True)
    store, cells = list_store(snapshot, _quantiser_of(snapshot)), fetch_column(snapshot, distinct, "cells")
    found = np.zeros((len(distinct), CODE_AT + snapshot.manifest.settings.n_bytes), np.uint8)
    stops = {layer.first_row: layer.stop_row for layer in snapshot.layers}
    for file, first_row in store.files:
        wanted = np.zeros(store.n_lists, bool)
        wanted[cells[slice(*distinct.searchsorted([first_row, stops[first_row]]))]] = True
        if wanted[file.first_cell : file.stop_cell].any():
            for _, records in read_cells(snapshot.root, file, wanted):
                numbers = first_row + row_numbers(records)
                places = np.minimum(distinct.searchsorted(numbers), len(distinct) - 1)
                asked = distinct[places] == numbers
                found[places[asked]] = records[asked]
    return cells[inverse], found[inverse]


def decoded_rows(snapshot: Snapshot, rows: np.ndarray) -> np.ndarray:
    """About the vectors of stored rows, from their codes."""
    return _quantiser_of(snapshot).decode(*read_records(snapshot, rows))
