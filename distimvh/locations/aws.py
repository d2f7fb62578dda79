"""A client's settings for S3, from wherever the AWS command line finds them: variables, profiles or a role."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from distimvh.errors import StorageError, TransientStorageError, UnreachableStoreError

_TRUE = {"1", "true", "on", "yes", "y"}  # As obstore reads them.
# obstore may keep credentials for this long. It asks again at each request for credentials that expire sooner.
_CREDENTIALS_LAST = timedelta(minutes=10)
_SECONDS_IN_TRANSIT = 5  # Credentials must still be valid when a request arrives.
_BUSY_CODES = {"Throttling", "ThrottlingException", "RequestLimitExceeded", "IDPCommunicationError"}
# obstore reads these from AWS_* variables only if it is given no client option at all.
_CLIENT_OPTIONS = (
    "allow_http",
    "allow_invalid_certificates",
    "connect_timeout",
    "default_content_type",
    "http1_only",
    "http2_keep_alive_interval",
    "http2_keep_alive_timeout",
    "http2_keep_alive_while_idle",
    "http2_only",
    "pool_idle_timeout",
    "pool_max_idle_per_host",
    "proxy_ca_certificate",
    "proxy_excludes",
    "proxy_url",
    "randomize_addresses",
    "read_timeout",
    "timeout",
    "user_agent",
)


def aws_options(url: str) -> dict[str, Any]:
    """Return obstore's options for an S3 bucket. No profile is read if the environment has keys, or signs nothing."""
    if os.environ.get("AWS_ACCESS_KEY_ID") or os.environ.get("AWS_SKIP_SIGNATURE", "").lower() in _TRUE:
        return _trusting(url, os.environ.get("AWS_CA_BUNDLE"))
    from botocore import exceptions

    try:
        return _profile_options(url)
    except (exceptions.BotoCoreError, exceptions.ClientError) as error:
        kind = UnreachableStoreError if _may_pass(error) else StorageError
        raise kind(f"{url}: {_explanation(error)}") from None


def _profile_options(url: str) -> dict[str, Any]:
    """The profile's credentials, region, endpoint and CA bundle. The environment's come first."""
    from botocore.configprovider import ConfiguredEndpointProvider

    session = _session()
    trust = _trusting(url, session.get_config_variable("ca_bundle"))
    config = {
        "region": session.get_config_variable("region"),
        "endpoint": os.environ.get("AWS_ENDPOINT")
        or ConfiguredEndpointProvider(session.full_config, session.get_scoped_config(), "s3").provide(),
    }
    given = {name: value for name, value in config.items() if value}
    return {"credential_provider": _Credentials(session), "config": given, **trust}


def _session() -> Any:
    import botocore.session

    session = botocore.session.Session()
    if region := os.environ.get("AWS_REGION"):
        session.set_config_variable("region", region)
    return session


def _trusting(url: str, ca_bundle: str | None) -> dict[str, Any]:
    """Return the options that add the certificates in the file `ca_bundle`, if any, to those of the system."""
    if not ca_bundle:
        return {}
    remedy = "set AWS_CA_BUNDLE, or the profile's ca_bundle, to a file of PEM certificates"
    try:
        certificates = Path(ca_bundle).expanduser().read_bytes()
    except OSError as error:
        raise StorageError(f"{url}: cannot read the CA bundle {ca_bundle}: {error.strerror}; {remedy}") from None
    if b"-----BEGIN CERTIFICATE-----" not in certificates:
        raise StorageError(f"{url}: the CA bundle {ca_bundle} holds no certificate; {remedy}")
    options = {name: value for name in _CLIENT_OPTIONS if (value := os.environ.get(f"AWS_{name.upper()}"))}
    return {"client_options": {**options, "root_certificate": certificates}}


class _Credentials:
    """Gives obstore a session's credentials, and renews them. A failure's class says whether another try may help."""

    def __init__(self, session: Any) -> None:
        self._source = _credentials_of(session)

    def __call__(self) -> dict[str, Any]:
        try:
            frozen = self._valid_credentials()
        except TransientStorageError:
            raise
        except Exception as error:  # botocore also raises RuntimeError, and whatever parsing a broken answer does.
            kind = StorageError if _is_refusal(error) else TransientStorageError
            raise kind(_explanation(error)) from None
        expires_soon = self._expires_within(_CREDENTIALS_LAST.total_seconds())
        return {
            "access_key_id": frozen.access_key,
            "secret_access_key": frozen.secret_key,
            "token": frozen.token,
            "expires_at": datetime.now(UTC) + (timedelta(0) if expires_soon else _CREDENTIALS_LAST),
        }

    def _valid_credentials(self) -> Any:
        frozen = self._source.get_frozen_credentials()
        if not self._expires_within(_SECONDS_IN_TRANSIT):
            return frozen
        # After a failed renewal botocore may hand out expired credentials for minutes. A new session asks at once.
        self._source = _credentials_of(_session())
        if self._expires_within(_SECONDS_IN_TRANSIT):
            raise TransientStorageError("cannot get AWS credentials: even the renewed credentials have expired")
        return self._source.get_frozen_credentials()

    def _expires_within(self, seconds: float) -> bool:
        from botocore.credentials import RefreshableCredentials

        return isinstance(self._source, RefreshableCredentials) and self._source.refresh_needed(seconds)


def _credentials_of(session: Any) -> Any:
    """Return a session's credentials, after fetching them once."""
    from botocore.exceptions import NoCredentialsError

    credentials = session.get_credentials()
    if credentials is None:
        raise NoCredentialsError
    credentials.get_frozen_credentials()
    return credentials


def _is_refusal(error: Exception) -> bool:
    """Whether the service that issues credentials has said no, rather than failed to answer."""
    from botocore import exceptions

    if isinstance(error, exceptions.ClientError):
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        return status in (400, 401, 403, 404) and error.response.get("Error", {}).get("Code") not in _BUSY_CODES
    return isinstance(error, exceptions.SSOError)


def _may_pass(error: Exception) -> bool:
    """Whether a failure to get a process's first credentials could be an outage, and not a wrong setting."""
    from botocore import exceptions

    outages = (
        exceptions.NoCredentialsError,  # A machine's role also looks like this while its service is busy.
        exceptions.CredentialRetrievalError,
        exceptions.ConnectionError,
        exceptions.HTTPClientError,
        exceptions.ClientError,
    )
    return isinstance(error, outages) and not _is_refusal(error)


def _explanation(error: Exception) -> str:
    """Say why there are no credentials, and what to do."""
    from botocore import exceptions

    if isinstance(error, exceptions.NoCredentialsError):
        return (
            "found no AWS credentials; set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or for a "
            "public bucket AWS_SKIP_SIGNATURE=true"
        )
    if isinstance(error, exceptions.SSOError | exceptions.TokenRetrievalError):
        return f"the AWS profile is not signed in; run `aws sso login` ({error})"
    return f"cannot get AWS credentials: {str(error).strip()}; check AWS_PROFILE and ~/.aws"
