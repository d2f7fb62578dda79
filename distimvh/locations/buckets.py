"""This process's clients for object stores, and what their failures mean."""

import os
import re
import threading
from datetime import timedelta
from functools import cache, lru_cache
from typing import Any

import obstore
from obstore import exceptions

from distimvh.errors import StorageError, TransientStorageError, UnreachableStoreError, UnsupportedStorageError
from distimvh.locations import regions
from distimvh.locations.aws import aws_options

Environment = tuple[tuple[str, str], ...]

_PREFIXES = ("AWS_", "GOOGLE_", "AZURE_", "SSL_CERT_")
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
_BAD_CERTIFICATE = re.compile(r"InvalidCertificate\(\s*(?:Other\(\s*OtherError\(\s*)?(\w+)")
_FAILED_RENEWAL = re.compile(r"External AWS credential provider: (Transient)?StorageError: ")
_BAD_KEY = re.compile(r'Path "(.*?)"(?: contained empty path segment|: Encountered illegal character)', re.DOTALL)


class Bucket:
    """An obstore client for the bucket at `url`, and whether its store has ever answered."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.has_answered = False
        self._options = aws_options(url) if url.startswith("s3:") else {}
        self._found_region: str | None = None
        self._finding_region = threading.Lock()
        self.client = self._new_client()

    def _new_client(self) -> Any:
        return obstore.store.from_url(self.url, retry_config=_RETRIES, **self._options)

    def follow_redirect(self, client: Any, error: Exception) -> None:
        """If `client` met `error` in the wrong region, move to the right one and raise `TransientStorageError`."""
        if not self.url.startswith("s3:") or not regions.may_be_redirect(error):
            return
        with self._finding_region:
            if self._found_region is None:
                self._found_region = regions.region_of(self.url, error, self._options.get("client_options", {}))
                if self._found_region:
                    self._options["config"] = self._options.get("config", {}) | {"region": self._found_region}
                    self.client = self._new_client()
        if client is not self.client:
            raise TransientStorageError(f"{self.url}: the bucket is in the region {self._found_region}") from None
        if regions.is_redirect(error):
            where = f"the region {self._found_region}" if self._found_region else "a region that it does not name"
            raise StorageError(
                f"{self.url}: the store says that the bucket is in {where}; set AWS_REGION, and any AWS_ENDPOINT_URL "
                f"or endpoint_url, for that region ({_cause(error)})"
            ) from None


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
    return Bucket(url)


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


def unusable_key(attempt: str, key: str) -> StorageError:
    """Return the error for a key that obstore can neither list nor read."""
    return StorageError(
        f"{attempt}: the key {key!r} has an empty part (as in //), a part . or .., or a control character; correct "
        "the URL, or rename or delete that object with the store's own tools, such as `aws s3 mv`"
    )


def failure(error: Exception, attempt: str, *, has_answered: bool) -> StorageError:
    """Translate an error of obstore's into ours, whose class says whether another try may help."""
    message, text, status = f"{attempt}: {_cause(error)}", str(error), status_of(error)
    if renewal := _FAILED_RENEWAL.search(text):  # obstore keeps only the name of the provider's exception.
        kind = TransientStorageError if renewal[1] else StorageError
        return kind(f"{attempt}: {_cause(Exception(text[renewal.end() :]))}")
    if key := _BAD_KEY.search(text):
        return unusable_key(attempt, key[1])
    if certificate := _BAD_CERTIFICATE.search(text):
        kind = TransientStorageError if has_answered else StorageError  # One server of many may be at fault.
        return kind(
            f"{message}: the server's TLS certificate is not trusted ({certificate[1]}); check the endpoint, and name "
            "a private authority's certificate in AWS_CA_BUNDLE for S3, or in SSL_CERT_FILE"
        )
    if status in (401, 403) or isinstance(error, exceptions.PermissionDeniedError | exceptions.UnauthenticatedError):
        return StorageError(f"{message}; check the credentials")
    if status == 501 or isinstance(error, NotImplementedError | exceptions.NotSupportedError):
        return UnsupportedStorageError(message)
    if not has_answered and _NO_CONNECTION.search(text):
        return UnreachableStoreError(message)
    if status in _PASSING_STATUSES or has_passing_code(error) or (not status and _BROKEN_EXCHANGE.search(text)):
        return TransientStorageError(message)
    return StorageError(message)
