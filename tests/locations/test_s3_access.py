"""Reaching a bucket: credentials that are renewed, another region, a private authority, and keys that are no paths."""

import http.client
import json
import os
import re
import ssl
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from urllib.parse import quote

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from distimvh import StorageError
from distimvh.locations import aws, buckets, locate, retries
from distimvh.sources.vectors import as_vectors
from tests.faults.s3 import Answer, bucket

FILE = locate("s3://bucket/folder/file")
REGION = {"x-amz-bucket-region": "eu-north-1"}
MALFORMED = "<Error><Code>AuthorizationHeaderMalformed</Code><Region>eu-north-1</Region></Error>"


@pytest.fixture(autouse=True)
def no_settings(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))


@pytest.fixture
def proxy(no_settings):
    with bucket() as proxy:
        yield proxy


def use_profile(settings):
    """Replace the keys and the region of `bucket`, which restores the environment when it ends."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"):
        del os.environ[name]
    with open(os.environ["AWS_CONFIG_FILE"], "w") as config:
        config.write(f"[default]\n{settings}\n")


def keys_and(settings=""):
    return f"aws_access_key_id = id\naws_secret_access_key = dummy\n{settings}"


def test_a_failed_renewal_is_retried_and_expired_credentials_are_never_sent(proxy, tmp_path, monkeypatch):
    def issue(key, minutes):
        expiry = (datetime.now(UTC) + timedelta(minutes=minutes)).isoformat()
        issued.write_text(json.dumps({"Version": 1, "AccessKeyId": key, "SecretAccessKey": "x", "Expiration": expiry}))

    def recover(seconds):
        pauses.append(seconds)
        issue("second", 60)

    issued, pauses = tmp_path / "issued", []
    issue("first", 1)
    use_profile(f"credential_process = cat {issued}")
    FILE.write(b"data")

    monkeypatch.setattr(aws, "_SECONDS_IN_TRANSIT", 120)  # The first credentials have now run out.
    proxy.gate = lambda authorization: None if "=second/" in authorization else 400
    issued.unlink()
    with retries.retrying_for(0.01), pytest.raises(StorageError, match=r"cannot get AWS credentials.*raise --deadline"):
        FILE.read()
    monkeypatch.setattr(retries.time, "sleep", recover)
    assert FILE.read() == b"data" and pauses


@pytest.mark.parametrize(
    ("status", "code", "is_retried"), [(503, "Unavailable", True), (400, "Throttling", True), (403, "Denied", False)]
)
def test_a_roles_renewal_is_retried_unless_it_is_refused(proxy, monkeypatch, status, code, is_retried):
    def issuer(authorization):
        if "/sts/" not in authorization:
            return None
        expiry = (datetime.now(UTC) + timedelta(minutes=1)).isoformat()
        keys = "<AccessKeyId>a</AccessKeyId><SecretAccessKey>b</SecretAccessKey><SessionToken>c</SessionToken>"
        result = f"<Credentials>{keys}<Expiration>{expiry}</Expiration></Credentials>"
        return next(faults, Answer(200, f"<Response><AssumeRoleResult>{result}</AssumeRoleResult></Response>"))

    proxy.gate, faults = issuer, iter([])
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    role = "role_arn = arn:aws:iam::123456789012:role/team\nsource_profile = base\nregion = us-east-1"
    use_profile(f"{role}\n[profile base]\n{keys_and()}")
    FILE.write(b"data")
    monkeypatch.setattr(aws, "_SECONDS_IN_TRANSIT", 120)
    faults = iter([Answer(status, f"<ErrorResponse><Error><Code>{code}</Code></Error></ErrorResponse>")] * 9)
    with retries.retrying_for(0.001), pytest.raises(StorageError, match=code) as raised:
        FILE.read()
    assert ("raise --deadline" in str(raised.value)) == is_retried


def only_in_region(answer):
    return lambda authorization: None if "/eu-north-1/s3/" in authorization else answer


@pytest.mark.parametrize("answer", [Answer(301, "", REGION), Answer(400, MALFORMED, REGION)], ids=["301", "400"])
@pytest.mark.parametrize("first", [FILE.is_file, FILE.parent.files, lambda: FILE.create(b"data")])
def test_any_first_request_finds_the_buckets_region(proxy, answer, first):
    proxy.gate = only_in_region(answer)
    first()
    proxy.requests.clear()
    FILE.write(b"data")
    assert FILE.read() == b"data" and len(proxy.requests) == 2


def test_threads_of_a_profile_without_a_region_ask_once(proxy):
    FILE.write(b"data")
    use_profile(keys_and())
    proxy.gate = only_in_region(Answer(301, "", REGION))
    buckets.open_bucket("s3://bucket")
    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(lambda _: FILE.read(), range(8))) == {b"data"}
    assert proxy.requests.count(("HEAD", "/bucket/")) == 1


@pytest.mark.parametrize(("headers", "named"), [(REGION, "the region eu-north-1"), ({}, "a region that it does not")])
def test_a_redirect_that_cannot_be_followed_names_the_region(proxy, headers, named):
    proxy.gate = lambda authorization: Answer(301, "", headers)
    with pytest.raises(StorageError, match=f"bucket is in {named}.*set AWS_REGION"):
        FILE.read()


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """A file with a self-signed certificate for loopback, and a server's context that presents it."""
    folder, key, now = tmp_path_factory.mktemp("tls"), ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, pem = x509.Name.from_rfc4514_string("CN=store"), serialization.Encoding.PEM
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    address = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    (folder / "ca.pem").write_bytes(builder.add_extension(address, False).sign(key, hashes.SHA256()).public_bytes(pem))
    (folder / "key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "ca.pem", folder / "key")
    return str(folder / "ca.pem"), context


@pytest.mark.parametrize("setting", ["AWS_CA_BUNDLE", "SSL_CERT_FILE", "profile"])
def test_a_private_authority_is_trusted_once_it_is_named(certificate, setting):
    file, context = certificate
    with bucket(tls=context) as proxy:
        with pytest.raises(StorageError, match=r"TLS certificate is not trusted \(UnknownIssuer\).*AWS_CA_BUNDLE"):
            FILE.read()
        if setting == "profile":
            use_profile(keys_and(f"ca_bundle = {file}"))
        else:
            os.environ[setting] = file
        proxy.gate = only_in_region(Answer(301, "", REGION))
        FILE.write(b"data")
        assert FILE.read() == b"data"


def test_a_ca_bundle_leaves_the_other_settings_in_force(proxy, certificate):
    os.environ.update(AWS_CA_BUNDLE=certificate[0], AWS_TIMEOUT="120s")
    FILE.write(b"over plain HTTP")
    assert buckets.open_bucket("s3://bucket").client.client_options["timeout"] == "120s"


def test_a_useless_ca_bundle_is_named(proxy, tmp_path):
    os.environ["AWS_CA_BUNDLE"] = str(tmp_path / "ca.pem")
    with pytest.raises(StorageError, match=r"cannot read the CA bundle .*ca\.pem"):
        FILE.read()
    (tmp_path / "ca.pem").write_text("nothing")
    with pytest.raises(StorageError, match=r"ca\.pem holds no certificate"):
        FILE.read()


@pytest.mark.parametrize("key", ["folder//b.npy", "folder/deep//b.npy", "folder/../b.npy", "folder/a\tb.npy"])
def test_a_key_that_is_no_path_is_named_with_a_remedy(proxy, key):
    FILE.write(b"data")
    connection = http.client.HTTPConnection("127.0.0.1", proxy.upstream)
    connection.request("PUT", f"/bucket/{quote(key)}", b"rows")
    assert connection.getresponse().status == 200
    connection.close()
    for request in (FILE.parent.files, lambda: as_vectors("s3://bucket/folder"), locate(f"s3://bucket/{key}").read):
        with pytest.raises(StorageError, match=f"the key {re.escape(repr(key))} .* rename or delete"):
            request()
    assert FILE.read() == b"data"


def test_a_leading_slash_does_not_make_a_bucket_its_own_folder(proxy):
    listing = "<ListBucketResult><CommonPrefixes><Prefix>/</Prefix></CommonPrefixes></ListBucketResult>"
    proxy.fault = lambda method, path: Answer(200, listing)
    with pytest.raises(StorageError, match=r"the key '/.* rename or delete"):
        as_vectors("s3://bucket")
