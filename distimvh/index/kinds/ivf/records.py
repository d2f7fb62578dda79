"""Reading the records of rows that are known by their numbers."""

from itertools import groupby
from operator import itemgetter

import numpy as np

from distimvh.encoding.quantiser import Quantiser
from distimvh.index.kinds.ivf.lists import list_store
from distimvh.index.kinds.ivf.storage.record_layout import row_numbers
from distimvh.index.rows.columns import fetch_column
from distimvh.storage.snapshot import Snapshot


def quantiser_of(snapshot: Snapshot) -> Quantiser:
    quantiser = snapshot.model._encoder(snapshot.manifest.settings.view)
    assert isinstance(quantiser, Quantiser)
    return quantiser


def read_records(snapshot: Snapshot, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the list number and the record of each stored row. The lists that hold them are read whole."""
    distinct, inverse = np.unique(rows, return_inverse=True)
    quantiser = quantiser_of(snapshot)
    store, lists = list_store(snapshot, quantiser), fetch_column(snapshot, distinct, "cells")
    found = np.zeros((len(distinct), quantiser.record_bytes), np.uint8)
    stops = {layer.first_row: layer.stop_row for layer in snapshot.sidecars}
    for first_row, files in groupby(store.files, key=itemgetter(1)):
        wanted = np.zeros(store.n_lists, bool)
        wanted[lists[slice(*distinct.searchsorted([first_row, stops[first_row]]))]] = True
        for file in (file for file, _ in files if wanted[file.first_cell : file.stop_cell].any()):
            for _, records in store.records(quantiser, file, wanted):
                numbers = first_row + row_numbers(records)
                places = np.minimum(distinct.searchsorted(numbers), len(distinct) - 1)
                asked = distinct[places] == numbers
                found[places[asked]] = records[asked]
    return lists[inverse], found[inverse]


def decoded_rows(snapshot: Snapshot, rows: np.ndarray) -> np.ndarray:
    """Return approximate vectors of stored rows: each centroid plus the decoded residual."""
    return quantiser_of(snapshot).decode(*read_records(snapshot, rows))
