"""The words of a GloVe or word2vec file, as ids."""

import pyarrow as pa

from distimvh.sources.formats.word_vectors import read_words
from distimvh.sources.tables.raw_files import OpenedFile, TableFile, kept_piece


def open_word_items(file: TableFile) -> OpenedFile:
    with file.watched.reading():
        return OpenedFile([kept_piece(pa.table({"id": read_words(file.location)}), file.folder, 0)], id_column=0)
