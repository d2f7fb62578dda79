"""Finding the region of an S3 bucket that has turned a request away. obstore neither follows nor names it."""

import http.client
import re
import ssl
import urllib.error
import urllib.request
from typing import Any
from urllib.parse import urlsplit

from distimvh.errors import UnreachableStoreError

_REDIRECT = re.compile(
    r"redirect without LOCATION|<Code>(AuthorizationHeaderMalformed|IllegalLocationConstraintException)<"
)
_BARE_REFUSAL = re.compile(r"Error performing HEAD .* status code: 400")  # The answer to HEAD has no body to say why.
_REQUEST_URL = re.compile(r"Error performing [A-Z]+ (https?://\S+)")
_NAMED_REGION = re.compile(r"<Region>([\w-]+)</Region>")
_REGION = re.compile(r"[\w-]+")  # A region becomes part of a host's name.
_TIMEOUT_SECONDS = 5


def is_redirect(error: Exception) -> bool:
    """Whether one of obstore's errors says that the bucket is in another region."""
    return bool(_REDIRECT.search(str(error)))


def may_be_redirect(error: Exception) -> bool:
    return is_redirect(error) or bool(_BARE_REFUSAL.search(str(error)))


def region_of(url: str, error: Exception, client_options: dict[str, Any]) -> str | None:
    """Return the region of the bucket `url`, as `error` names it or else as the store that gave `error` does."""
    if named := _NAMED_REGION.search(str(error)):
        return named[1]
    if not (request := _REQUEST_URL.search(str(error))):
        return None
    address = urlsplit(request[1])
    above, name, _ = f"{address.path}/".partition(f"/{url.removeprefix('s3://')}/")
    path = above + name if name else "/"  # The bucket's name is in the path, or else in the host's name.
    try:
        status, headers = _head(f"{address.scheme}://{address.netloc}{path}", client_options)
    except (OSError, http.client.HTTPException) as fault:
        raise UnreachableStoreError(f"{url}: cannot ask for the bucket's region: {fault}") from None
    region = headers.get("x-amz-bucket-region", "")
    if not region and (status >= 500 or status == 429):
        raise UnreachableStoreError(f"{url}: cannot ask for the bucket's region: status {status}")
    return region if _REGION.fullmatch(region) else None


def _head(address: str, client_options: dict[str, Any]) -> tuple[int, Any]:
    """Return the status and headers of an unsigned HEAD. S3 names a bucket's region even when it refuses one."""
    context = ssl.create_default_context()
    if certificates := client_options.get("root_certificate"):
        context.load_verify_locations(cadata=certificates.decode("ascii", "ignore"))
    opener = urllib.request.build_opener(urllib.request.HTTPSHandler(context=context))
    try:
        answer = opener.open(urllib.request.Request(address, method="HEAD"), timeout=_TIMEOUT_SECONDS)
    except urllib.error.HTTPError as refusal:
        answer = refusal
    with answer:
        return answer.status, answer.headers
