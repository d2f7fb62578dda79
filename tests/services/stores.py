"""MinIO and Azurite on loopback, each with one empty bucket and its maker's own client."""

import base64
import os
import socket
import subprocess
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from unittest.mock import patch

import boto3
from azure.storage.blob import ContainerClient

from tests.faults.processes import free_port, wait_for
from tests.faults.s3 import environment

BUCKET = "bucket"


@dataclass(frozen=True)
class Store:
    """A bucket's URL, and ways to do there what other tools do."""

    url: str
    endpoint: str  # The environment variable that holds it.
    mark_folder: Callable[[str], object]
    mark_with_slash: Callable[[str], object]
    make_public: Callable[[], object]
    credentials: tuple[str, ...]  # Their environment variables.
    unsigned: dict[str, str]  # The environment that asks for none.


@contextmanager
def _serving(command, settings, port, folder):
    log = folder / "log"
    with log.open("wb") as out:
        server = subprocess.Popen(command, env=os.environ | settings, cwd=folder, stdout=out, stderr=out)
    try:
        wait_for(lambda: _is_listening(port) or server.poll() is not None)
        assert server.poll() is None, log.read_text()
        yield
    finally:
        server.kill()
        server.wait()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def minio(program, folder):
    """s3://bucket, for this process and those that it starts."""
    port = free_port()
    client_settings = environment(f"http://127.0.0.1:{port}")
    server_settings = {
        "MINIO_ROOT_USER": client_settings["AWS_ACCESS_KEY_ID"],
        "MINIO_ROOT_PASSWORD": client_settings["AWS_SECRET_ACCESS_KEY"],
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
    }
    command = [program, "server", "data", "--certs-dir", "certs", "--address", f"127.0.0.1:{port}"]
    with _serving(command, server_settings, port, folder), patch.dict(os.environ, client_settings):
        client = boto3.Session().client("s3")
        client.create_bucket(Bucket=BUCKET)
        yield Store(
            f"s3://{BUCKET}",
            endpoint="AWS_ENDPOINT_URL",
            mark_folder=lambda key: client.put_object(Bucket=BUCKET, Key=f"{key}_$folder$"),  # As EMR does.
            mark_with_slash=lambda key: client.put_object(Bucket=BUCKET, Key=f"{key}/"),
            make_public=lambda: client.put_bucket_policy(Bucket=BUCKET, Policy=_ANYONE_MAY_READ),
            credentials=("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
            unsigned={"AWS_SKIP_SIGNATURE": "true"},
        )


_ANYONE_MAY_READ = """{"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Principal": "*",
    "Action": ["s3:GetObject", "s3:ListBucket"], "Resource": ["arn:aws:s3:::bucket", "arn:aws:s3:::bucket/*"]}]}"""


@contextmanager
def azurite(program, folder):
    """az://bucket, for this process and those that it starts."""
    port, account, key = free_port(), "account", base64.b64encode(b"dummy-key-for-azurite").decode()
    endpoint = f"http://127.0.0.1:{port}/{account}"
    client_settings = {
        "AZURE_STORAGE_ACCOUNT_NAME": account,
        "AZURE_STORAGE_ACCOUNT_KEY": key,
        "AZURE_STORAGE_ENDPOINT": endpoint,
        "AZURE_ALLOW_HTTP": "true",
    }
    command = [program, "--blobHost", "127.0.0.1", "--blobPort", str(port), "--silent", "--inMemoryPersistence"]
    command += ["--skipApiVersionCheck", "--disableTelemetry"]
    server_settings = {"AZURITE_ACCOUNTS": f"{account}:{key}"}
    with _serving(command, server_settings, port, folder), patch.dict(os.environ, client_settings):
        client = ContainerClient(endpoint, BUCKET, {"account_name": account, "account_key": key})
        client.create_container()
        yield Store(
            f"az://{BUCKET}",
            endpoint="AZURE_STORAGE_ENDPOINT",
            # As Hadoop and blobfuse do: an empty blob with the folder's own name.
            mark_folder=lambda key: client.upload_blob(key, b"", metadata={"hdi_isfolder": "true"}, overwrite=True),
            mark_with_slash=lambda key: client.upload_blob(f"{key}/", b"", overwrite=True),
            make_public=lambda: client.set_container_access_policy({}, public_access="container"),
            credentials=("AZURE_STORAGE_ACCOUNT_KEY",),
            unsigned={"AZURE_SKIP_SIGNATURE": "true"},
        )
