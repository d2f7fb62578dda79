"""Each home of AWS credentials, tried by a fresh process against MinIO. SSO's portal is a mock on loopback."""

import hashlib
import json
import os
import shlex
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import boto3
import pytest
from stores import minio

from distimvh import Index

START_URL = "https://sso.invalid/start"  # Only the name of a cached token.
SSO_PROFILE = f"""
[profile team]
sso_session = company
sso_account_id = 123456789012
sso_role_name = Reader
[sso-session company]
sso_start_url = {START_URL}
sso_region = us-east-1
"""


@pytest.fixture(scope="module")
def keys(program, tmp_path_factory, X, hasher):
    """Of a store that holds s3://bucket/index."""
    with minio(program("minio", "`make test-services` gets it with micromamba"), tmp_path_factory.mktemp("minio")):
        Index.build(X, "s3://bucket/index", hasher, shard_rows=400)
        yield os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]


@pytest.fixture
def home(keys, tmp_path):
    (tmp_path / ".aws/sso/cache").mkdir(parents=True)
    return tmp_path


def verify(home, *options, **settings):
    """Run `distimvh verify` with no credentials but those in `home` and `settings`."""
    kept = ("AWS_ENDPOINT_URL", "AWS_ALLOW_HTTP", "AWS_REGION", "AWS_EC2_METADATA_DISABLED")
    env = {name: value for name, value in os.environ.items() if name in kept or not name.startswith("AWS_")}
    command = [sys.executable, "-m", "distimvh", "verify", "s3://bucket/index", *options]
    done = subprocess.run(
        command, env=env | {"HOME": str(home)} | settings, capture_output=True, text=True, timeout=120
    )
    return done.stderr if done.returncode else "verified"


def section(name, key, secret):
    return f"[{name}]\naws_access_key_id = {key}\naws_secret_access_key = {secret}\n"


def test_the_default_profile(home, keys):
    (home / ".aws/credentials").write_text(section("default", *keys))
    assert verify(home) == "verified"


def test_a_named_profile_on_a_cluster(home, keys):
    (home / ".aws/credentials").write_text(section("default", "wrong", "wrong") + section("team", *keys))
    assert verify(home, "--workers", "2", AWS_PROFILE="team") == "verified"
    assert "check the credentials" in verify(home)


def test_a_credential_process(home, keys):
    answer = json.dumps({"Version": 1, "AccessKeyId": keys[0], "SecretAccessKey": keys[1]})
    (home / ".aws/config").write_text(f"[default]\ncredential_process = echo {shlex.quote(answer)}\n")
    assert verify(home) == "verified"


class _Portal(BaseHTTPRequestHandler):
    def do_GET(self):
        is_signed_in = self.headers["x-amz-sso_bearer_token"] == "valid-token"
        body = json.dumps({"roleCredentials": self.server.credentials} if is_signed_in else {}).encode()
        self.send_response(200 if is_signed_in else 401)
        self.send_header("Content-Length", str(len(body)))
        if not is_signed_in:
            self.send_header("x-amzn-ErrorType", "UnauthorizedException")
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def portal(keys):
    """The address of an SSO portal that trades one token for temporary credentials of the store's."""
    tokens = boto3.Session(region_name="us-east-1").client("sts")
    temporary = tokens.assume_role(RoleArn="arn:minio:iam:::role/any", RoleSessionName="sso")
    with HTTPServer(("127.0.0.1", 0), _Portal) as server:
        server.credentials = {
            "accessKeyId": temporary["Credentials"]["AccessKeyId"],
            "secretAccessKey": temporary["Credentials"]["SecretAccessKey"],
            "sessionToken": temporary["Credentials"]["SessionToken"],
            "expiration": int(time.time() + 3600) * 1000,
        }
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("token", "year", "expected"),
    [
        ("valid-token", 2100, "verified"),
        ("valid-token", 2020, "run `aws sso login`"),
        ("revoked-token", 2100, "run `aws sso login`"),
        (None, None, "run `aws sso login`"),
    ],
    ids=["signed in", "expired", "revoked", "never signed in"],
)
def test_sso(home, portal, token, year, expected):
    (home / ".aws/config").write_text(SSO_PROFILE)
    if token:
        cached = {"startUrl": START_URL, "accessToken": token, "expiresAt": f"{year}-01-01T00:00:00Z"}
        (home / f".aws/sso/cache/{hashlib.sha1(b'company').hexdigest()}.json").write_text(json.dumps(cached))
    outcome = verify(home, AWS_PROFILE="team", AWS_ENDPOINT_URL_SSO=portal)
    assert expected in outcome and "Traceback" not in outcome
