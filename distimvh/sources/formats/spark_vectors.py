"""Spark ML's vectors: a struct of `type` (0 for sparse, 1 for dense), `size`, `indices` and `values`."""

import numpy as np
import pyarrow as pa
from pyarrow import compute

from distimvh.limits import MAX_DIM
from distimvh.sources.formats.vector_cells import Refusal
from distimvh.sources.tables.kinds import is_list

_SPARSE, _DENSE = 0, 1
_FIELDS = {
    "type": pa.int64(),
    "size": pa.int64(),
    "indices": pa.large_list(pa.int64()),
    "values": pa.large_list(pa.float64()),
}


def is_spark_vector(kind: pa.DataType) -> bool:
    """In JSON, a dense vector has no `size` and no `indices`."""
    if not pa.types.is_struct(kind):
        return False
    members = {field.name: field.type for field in kind}
    has_fields = {"type", "values"} <= members.keys() <= _FIELDS.keys() and len(members) == kind.num_fields
    return has_fields and pa.types.is_integer(members["type"]) and is_list(members["values"])


def _field(vectors: pa.StructArray, name: str) -> pa.Array:
    if vectors.type.get_field_index(name) < 0:
        return pa.nulls(len(vectors), _FIELDS[name])
    return vectors.field(name).cast(_FIELDS[name])


def _numbers(values: pa.Array, null: int) -> np.ndarray:
    return values.fill_null(null).to_numpy()


def _sizes(vectors: pa.StructArray) -> np.ndarray:
    is_sparse = _numbers(_field(vectors, "type"), -1) == _SPARSE
    n_values = _numbers(compute.list_value_length(_field(vectors, "values")), 0)
    return np.where(is_sparse, _numbers(_field(vectors, "size"), 0), n_values)


def first_size(vectors: pa.StructArray) -> int:
    """The dimension that the first vector claims."""
    return int(_sizes(vectors[:1])[0])


def spark_rows(vectors: pa.StructArray, dim: int, refuse: Refusal) -> np.ndarray:
    """Vectors of which none is null, as dense float64, (n, dim)."""

    def refuse_any(rows: np.ndarray, problem: str) -> None:
        if len(rows):
            raise refuse(int(rows[0]), f"{problem}; remove that row, or correct it")

    types, sizes = _numbers(_field(vectors, "type"), -1), _sizes(vectors)
    refuse_any(np.flatnonzero((types != _SPARSE) & (types != _DENSE)), "is neither a dense nor a sparse Spark vector")
    if len(odd := np.flatnonzero((sizes != dim) | (sizes > MAX_DIM))):
        expected = f"the limit is {MAX_DIM:,}" if sizes[odd[0]] > MAX_DIM else f"the vectors have {dim:,}"
        refuse_any(odd, f"has {sizes[odd[0]]:,} values, but {expected}")

    is_sparse, lists = types == _SPARSE, _field(vectors, "values")
    counts = _numbers(compute.list_value_length(lists), 0)
    rows, values = np.repeat(np.arange(len(vectors)), counts), lists.flatten()
    refuse_any(rows[values.is_null().to_numpy(zero_copy_only=False)], "holds a null")

    indices = _field(vectors, "indices").filter(is_sparse)
    is_uneven = _numbers(compute.list_value_length(indices), 0) != counts[is_sparse]
    refuse_any(np.flatnonzero(is_sparse)[is_uneven], "is a sparse vector with unequally many indices and values")
    is_placed, numbers = is_sparse[rows], values.to_numpy()
    rows, columns = rows[is_placed], _numbers(indices.flatten(), -1)
    refuse_any(rows[(columns < 0) | (columns >= dim)], f"is a sparse vector with an index outside 0 to {dim - 1:,}")
    refuse_any(rows[1:][np.diff(rows * dim + columns) <= 0], "is a sparse vector whose indices do not ascend")

    out = np.zeros((len(vectors), dim))
    out[rows, columns] = numbers[is_placed]
    out[~is_sparse] = numbers[~is_placed].reshape(-1, dim)
    return out
