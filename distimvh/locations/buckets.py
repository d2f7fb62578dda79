"""This process's clients for object stores, and what their failures mean."""

import os
import re
from dataclasses import dataclass
from datetime import timedelta
from functools import cache, lru_cache
from typing import Any

import obstore
from obstore import exceptions

from distimvh.errors import StorageError, TransientStorageError, UnreachableStoreError, UnsupportedStorageError
from distimvh.locations.aws import aws_options

Environment = tuple[tuple[str, str], ...]

_PREFIXES = ("AWS_", "GOOGLE_", "AZURE_")
_SECRET = re.compile("KEY|SECRET|TOKEN|PASSWORD")
# obstore's own retries resume a download and repeat one part of an upload. They are kept short, since they hear no
# Ctrl-C and renew no credentials. They leave out listings that are cut off, conflicts and interrupted writes.
_RETRIES: Any = {
    "max_retries": 4,
    "retry_timeout": timedelta(seconds=60),
    "backoff": {"init_backoff": timedelta(milliseconds=10), "max_backoff": timedelta(milliseconds=200), "base": 2},
}
# obstore raises one class for most failures, so only its text tells them apart.
_STATUS = re.compile(r"status code: (\d{3})")
_PASSING_STATUSES = {408, 409, 429, *range(500, 600)} - {501, 505}
# The last two say that an upload's parts are gone: it was completed and the answer lost, or a rival's was completed.
_PASSING_CODES = re.compile(r"\b(RequestTimeout|InternalError|SlowDown)\b|<Code>(NoSuchUpload|InvalidBlockList)<")
_BROKEN_EXCHANGE = re.compile(r"HTTP error: (?!builder error)|invalid [\w ]*response")
_NO_CONNECTION = re.compile(r"kind: (Connect|Timeout),")


@dataclass
class Bucket:
    """An obstore client, and whether its store has ever answered."""

    client: Any
    has_answered: bool = False


def environment() -> Environment:
    """The environment variables that configure an object store."""
    return tuple(sorted(item for item in os.environ.items() if item[0].startswith(_PREFIXES)))


@cache
def _first_user() -> int:
    """The process that made the first request. A forked child inherits the answer."""
    return os.getpid()


@lru_cache(maxsize=16)
def _connect(url: str, environment: Environment) -> Bucket:
    """Make a bucket's client. `environment` is only part of the cache's key, so that new credentials take effect."""
    options = aws_options(url) if url.startswith("s3:") else {}
    return Bucket(obstore.store.from_url(url, retry_config=_RETRIES, **options))


def open_bucket(url: str) -> Bucket:
    """Return this process's client for a bucket's URL.

    obstore starts one runtime per process, and cannot start another. A fork copies the runtime without its threads, so
    a child's request hangs. The child also shares the parent's event queue, so its request can even crash the parent.
    """
    if _first_user() != os.getpid():
        raise StorageError(
            f"{url}: a process that was forked after its parent used an object store cannot use one; start it with "
            'multiprocessing.get_context("spawn"), or fork before the first use of a URL'
        )
    return _connect(url, environment())


def _cause(error: Exception) -> str:
    """The error's summary, without anything that could be a credential."""
    text = re.sub(r"\?\S*", "", str(error).partition("\n\n")[0])
    for name, value in environment():
        if _SECRET.search(name) and len(value) > 3:
            text = text.replace(value, "***")
    return " ".join(text.split())[:400]


def status_of(error: Exception) -> int | None:
    """The HTTP status behind one of obstore's errors, if the store answered."""
    found = _STATUS.search(str(error))
    return int(found[1]) if found else None


def has_passing_code(error: Exception) -> bool:
    """Whether the store's answer names a fault that another try may get past, whatever its status."""
    return bool(_PASSING_CODES.search(str(error)))


def failure(error: Exception, attempt: str, *, has_answered: bool) -> StorageError:
    """Translate an error of obstore's into ours, whose class says whether another try may help."""
    message, text, status = f"{attempt}: {_cause(error)}", str(error), status_of(error)
    if status in (401, 403) or isinstance(error, exceptions.PermissionDeniedError | exceptions.UnauthenticatedError):
        return StorageError(f"{message}; check the credentials")
    if status == 501 or isinstance(error, NotImplementedError | exceptions.NotSupportedError):
        return UnsupportedStorageError(message)
    if not has_answered and _NO_CONNECTION.search(text):
        return UnreachableStoreError(message)
    if status in _PASSING_STATUSES or has_passing_code(error) or (not status and _BROKEN_EXCHANGE.search(text)):
        return TransientStorageError(message)
    return StorageError(message)
