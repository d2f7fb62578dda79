"""The vectors behind an index, for a job that cannot do with the codes."""

from distimvh.errors import InputError
from distimvh.index.handle import Handle
from distimvh.index.originals.vectors import StoredVectors


def check_has_vectors(handle: Handle) -> None:
    """Refuse an index that was built from codes."""
    if handle.manifest.settings.model is None:
        raise InputError(f"{handle.root} was built from codes, and so has no vectors; get or export its codes instead")


def source_vectors(handle: Handle) -> StoredVectors:
    """Return the vectors behind an index. Fails if the source of any live row has gone."""
    check_has_vectors(handle)
    vectors = handle.vectors()
    if problem := vectors.first_problem():
        raise problem
    return vectors
