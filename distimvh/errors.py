"""Expected failures. Each message says what was found, where, and what to do."""

BUILD_WITH_IDS = "build it with --items (items=) that have a column id, or name that column as FILE:COLUMN"


class DistimvhError(Exception):
    """Base class of every expected failure."""


class InputError(DistimvhError, ValueError):
    """A value, an argument or a file's content cannot be used."""


class BadIdsError(InputError):
    """The ids of a table of items cannot be used."""


class TooManyMatchesError(InputError):
    """A lookup found more than `max_matches` rows."""


class NotFoundError(DistimvhError):
    """A path or URL does not exist."""


class ExistsError(DistimvhError):
    """The output's path already holds something different."""


class DamagedError(DistimvhError):
    """A stored model or index is not as it was written."""


class SourceChangedError(DistimvhError):
    """A file changed while it was open, or the vectors that an index was built from have changed or gone."""


class ConflictError(DistimvhError):
    """Another writer has made a conflicting change, or has removed the version being read."""


class StorageError(DistimvhError):
    """A disk or an object store refused a read or a write."""


class FullDiskError(StorageError):
    """A disk, or the user's quota on it, has no room for a write."""


class TransientStorageError(StorageError):
    """A read or a write failed, but may succeed if it is tried again."""


class UnreachableStoreError(TransientStorageError):
    """No connection could be made to an object store that has never answered this process."""


class StorageTimeoutError(StorageError):
    """A read or a write kept failing until the deadline."""


class UnsupportedStorageError(StorageError):
    """A disk or an object store lacks an operation that is needed."""


class ClusterError(DistimvhError):
    """A Dask cluster cannot do the job."""


class DistimvhWarning(UserWarning):
    """The result stands, but is probably not what was hoped for."""
