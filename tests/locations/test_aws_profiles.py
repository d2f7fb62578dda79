"""What a profile gives a client. tests/services tries the credentials on a store that checks them."""

import os
from datetime import UTC, datetime, timedelta

import pytest

from distimvh import StorageError
from distimvh.locations import buckets, locate, retries

ENDPOINT = "http://127.0.0.1:9"  # No test gets as far as a request.


@pytest.fixture(autouse=True)
def profile(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    (tmp_path / "config").write_text(f"[profile team]\nregion = eu-north-1\nendpoint_url = {ENDPOINT}\n")
    (tmp_path / "credentials").write_text("[team]\naws_access_key_id = team-id\naws_secret_access_key = team-secret\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_PROFILE", "team")


def client():
    return buckets.open_bucket("s3://bucket").client


def test_a_profile_gives_credentials_a_region_and_an_endpoint():
    assert (client().config["region"], client().config["endpoint"]) == ("eu-north-1", ENDPOINT)
    credentials = client().credential_provider()
    assert credentials["access_key_id"] == "team-id"
    assert credentials["expires_at"] <= datetime.now(UTC) + timedelta(minutes=10)


@pytest.mark.parametrize("variable", ["AWS_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"])
def test_the_environments_region_and_endpoint_come_first(monkeypatch, variable):
    monkeypatch.setenv("AWS_REGION", "us-west-2")
    monkeypatch.setenv(variable, "http://127.0.0.1:10")
    assert (client().config["region"], client().config["endpoint"]) == ("us-west-2", "http://127.0.0.1:10")


@pytest.mark.parametrize(
    "settings", [{"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "secret"}, {"AWS_SKIP_SIGNATURE": "True"}]
)
def test_keys_and_unsigned_requests_need_no_profile(monkeypatch, settings):
    for name, value in (settings | {"AWS_PROFILE": "missing"}).items():
        monkeypatch.setenv(name, value)
    assert client().credential_provider is None


def test_a_missing_profile_and_missing_credentials_are_named(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", ENDPOINT)
    monkeypatch.setenv("AWS_PROFILE", "tema")
    with pytest.raises(StorageError, match=r"profile \(tema\) could not be found; check AWS_PROFILE"):
        locate("s3://bucket/file").read()
    monkeypatch.delenv("AWS_PROFILE")
    monkeypatch.setattr(retries, "FIRST_CONTACT_SECONDS", 0.01)
    with pytest.raises(StorageError, match=r"found no AWS credentials; .* AWS_SKIP_SIGNATURE=true"):
        locate("s3://bucket/file").read()
