"""Damaged tables are read or refused with our own error, in little memory."""

import json
import random

import pyarrow as pa
import pytest
from test_formats import mutations, survives
from test_json_vectors import lines, saved
from test_table_vectors import CODE_COLUMNS, SPARK, TABLES, WRITERS, V, dense, sparse

from distimvh import DistimvhError
from distimvh.sources.codes import as_codes
from distimvh.sources.vectors import as_vectors

ROWS = V[:6, :4].round(2)
RECORDS = [{"id": number, "v": row} for number, row in enumerate(ROWS.tolist())]
JSON_FILES = {
    "records.jsonl": lines(RECORDS),
    "records.jsonl.gz": lines(RECORDS),
    "records.json": json.dumps(RECORDS),
    "names.json": json.dumps(dict(enumerate(ROWS.tolist()))),
    "spark.jsonl": lines({"v": form(row)} for row in ROWS for form in (sparse, dense)),
}
N_VARIANTS = 40


def read_blocks(source):
    return sum(len(block) for _, block in source.blocks())


@pytest.mark.parametrize("name", JSON_FILES)
def test_fuzzed_json(tmp_path, name):
    file = saved(tmp_path, name, JSON_FILES[name])
    data = file.read_bytes() + b" " * (not name.endswith(".gz")) * 140
    survives(file, lambda: read_blocks(as_vectors(file)), mutations(data, 0, N_VARIANTS))


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("form", ["mixed Spark", "axis before", "text", "column per dimension", "binary"])
def test_fuzzed_tables(tmp_path, form, name):
    file, open_source = tmp_path / name, as_codes if form == "binary" else as_vectors
    WRITERS[name](pa.table(TABLES.get(form) or {"code": CODE_COLUMNS[form]})[:8], file)
    survives(file, lambda: read_blocks(open_source(file)), mutations(file.read_bytes(), 0, N_VARIANTS))


def test_fuzzed_spark_vectors_are_refused_or_read_as_spark_reads_them():
    rng, n_read = random.Random(0), 0
    odd = {
        "type": [None, -1, 0, 1, 2],
        "size": [None, -4, 0, 3, 4, 2**31 - 1],
        "indices": [None, [], [None], [0], [3, 1], [1, 3], [4], [-1], [2**31 - 1]],
        "values": [None, [], [None], [1.0], [1.0, 2.0], [1.0, 2.0, 3.0, 4.0]],
    }
    for _ in range(300):
        vectors = [rng.choice([dense, sparse])(row) for row in ROWS[:3]]
        for field in rng.sample(list(odd), rng.randint(1, 2)):
            rng.choice(vectors)[field] = rng.choice(odd[field])
        try:
            rows = as_vectors(pa.array(vectors, SPARK)).load().tolist()
        except DistimvhError:
            continue
        n_read += 1
        for row, vector in zip(rows, vectors, strict=True):
            if vector["type"] == 0:
                placed = dict(zip(vector["indices"] or [], vector["values"] or [], strict=True))
                assert row == [placed.get(index, 0) for index in range(vector["size"])]
            else:
                assert row == vector["values"]
    assert 0 < n_read < 300
