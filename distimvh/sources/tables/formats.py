"""The formats in which a table of items may come, by the reader that takes them."""

TEXT = ("csv", "tsv", "txt", "tab", "list")
COLUMNAR = ("parquet", "pq", "arrow", "feather")
JSON = ("jsonl", "ndjson", "json")
WORDS = ("glove", "vec")
TABLE_FORMATS = (*TEXT, *COLUMNAR, *JSON, *WORDS)
