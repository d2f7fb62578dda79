"""The words of a GloVe or word2vec file, as ids."""

import pyarrow as pa

from distimvh.sources.formats.word_vectors import read_words
from distimvh.sources.tables.raw_files import OpenedFile, TableFile, in_pieces

_BLOCK_ROWS = 1 << 16


def open_word_items(file: TableFile) -> OpenedFile:
    with file.watched.reading():
        words = pa.table({"id": read_words(file.location)})
    blocks = (words.slice(start, _BLOCK_ROWS) for start in range(0, len(words), _BLOCK_ROWS))
    return OpenedFile(in_pieces(blocks, words.schema, file.folder), id_column=0)
