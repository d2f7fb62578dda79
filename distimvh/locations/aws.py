"""Credentials for S3 from wherever the AWS command line finds them: profiles, SSO, or the machine's role."""

import os
from datetime import timedelta
from typing import Any

from distimvh.errors import StorageError, UnreachableStoreError

_TRUE = {"1", "true", "on", "yes", "y"}  # As obstore reads them.
# boto3 renews credentials at the latest 10 minutes before they expire. obstore's default would keep them for 25.
_CREDENTIALS_LAST = timedelta(minutes=10)


def aws_options(url: str) -> dict[str, Any]:
    """Return obstore's options for an S3 bucket: none if the environment has keys, or asks not to sign."""
    if os.environ.get("AWS_ACCESS_KEY_ID") or os.environ.get("AWS_SKIP_SIGNATURE", "").lower() in _TRUE:
        return {}
    from botocore import exceptions

    try:
        return _profile_options()
    except exceptions.NoCredentialsError:  # A machine's role also looks like this while its service is busy.
        raise UnreachableStoreError(
            f"{url}: found no AWS credentials; set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or for "
            "a public bucket AWS_SKIP_SIGNATURE=true"
        ) from None
    except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
        raise UnreachableStoreError(f"{url}: cannot get AWS credentials: {error}") from None
    except (exceptions.SSOError, exceptions.TokenRetrievalError) as error:
        raise StorageError(f"{url}: the AWS profile is not signed in; run `aws sso login` ({error})") from None
    except (exceptions.BotoCoreError, exceptions.ClientError) as error:
        raise StorageError(f"{url}: cannot get AWS credentials: {error}; check AWS_PROFILE and ~/.aws") from None


def _profile_options() -> dict[str, Any]:
    """The profile's credentials, region and endpoint. The environment's region and endpoint come first."""
    import boto3
    import botocore.session
    from botocore.configprovider import ConfiguredEndpointProvider
    from botocore.exceptions import NoCredentialsError
    from obstore.auth.boto3 import Boto3CredentialProvider

    files = botocore.session.Session()
    session = boto3.Session(botocore_session=files, region_name=os.environ.get("AWS_REGION"))
    if session.get_credentials() is None:
        raise NoCredentialsError
    provider = Boto3CredentialProvider(session, ttl=_CREDENTIALS_LAST)
    provider()  # Within a request, obstore would hide the class of a failure.
    configured = ConfiguredEndpointProvider(files.full_config, files.get_scoped_config(), "s3").provide()
    endpoint = os.environ.get("AWS_ENDPOINT") or configured
    return {"credential_provider": provider, "config": {"endpoint": endpoint} if endpoint else {}}
