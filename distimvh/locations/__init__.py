"""The one way to open a path or URL."""

import os
from urllib.parse import unquote, urlsplit

from distimvh.errors import InputError
from distimvh.locations.base import Entry, Location, Stat
from distimvh.locations.local import LocalPath

__all__ = ["Entry", "Location", "PathLike", "Stat", "locate"]

PathLike = str | os.PathLike[str] | Location
_SCHEMES = ("s3", "gs", "az")


def _holds_credentials(address: str) -> bool:
    """Whether a URL, after its scheme, has a user or a query. A key may hold `@`, and a pattern `?` and `=`."""
    bucket = address.partition("/")[0]
    has_user = "@" in bucket or (":" in bucket and "@" in address)  # A secret may hold a slash.
    return has_user or "=" in address.partition("?")[2].partition("/")[0]


def locate(path: PathLike) -> Location:
    """Return `path` as an absolute location, which means the same on a worker with another working folder."""
    if isinstance(path, Location):
        return path
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise InputError(f"expected a path or URL, not {path!r:.60}")
    text = os.fspath(path)
    scheme, separator, rest = text.partition("://")
    if not separator:
        return LocalPath(os.path.abspath(os.path.expanduser(text)))
    if scheme == "file":
        return LocalPath(os.path.abspath(unquote(urlsplit(text).path)))
    # These messages leave the URL out, since it may hold a secret.
    if scheme not in _SCHEMES:
        raise InputError(f"{scheme}:// URLs are not supported; use a path, or s3://, gs:// or az://")
    if _holds_credentials(rest):
        raise InputError(f"this {scheme}:// URL seems to hold credentials; pass them in environment variables")
    from distimvh.locations.remote import ObjectUrl

    return ObjectUrl(text.rstrip("/"))
