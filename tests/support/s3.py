"""A real S3-compatible server on loopback, and an environment that knows of no other."""

import json
import os
import re
import secrets
import sys
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import httpx
import pytest

from tests.support.servers import free_port, http_service

PROGRAM = Path(sys.prefix, "minio/bin/minio")


class Store:
    def __init__(self):
        self.url = f"http://127.0.0.1:{free_port()}"
        self.key, self.secret = secrets.token_hex(10), secrets.token_hex(20)

    @property
    def fs(self):
        """The owner's, which shares no cache with joinbench's."""
        from s3fs import S3FileSystem

        login = {"key": self.key, "secret": self.secret, "endpoint_url": self.url, "anon": False}
        return S3FileSystem(**login, use_listings_cache=False)

    def bucket(self, is_public=True):
        self.fs.mkdir(name := uuid4().hex)
        if is_public:
            resources = [f"arn:aws:s3:::{name}{keys}" for keys in ("", "/*")]
            rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": resources}
            policy = json.dumps({"Version": "2012-10-17", "Statement": [rule]})
            self.fs.call_s3("put_bucket_policy", Bucket=name, Policy=policy)
        return f"s3://{name}"

    def put(self, url, content):
        """Under that very key, even if it ends in a slash."""
        bucket, _, key = url.removeprefix("s3://").partition("/")
        self.fs.call_s3("put_object", Bucket=bucket, Key=key, Body=content)

    def sent_bytes(self):
        text = httpx.get(f"{self.url}/minio/metrics/v3/api/requests", trust_env=False).text
        found = re.findall(r"(?m)^minio_api_requests_traffic_sent_bytes\S* (\S+)", text)
        return sum(map(float, found))

    def log_in(self, monkeypatch):
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", self.key)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", self.secret)


@contextmanager
def object_store(folder):
    if not PROGRAM.exists():
        pytest.skip("needs MinIO, which make test-s3 installs")
    store = Store()
    settings = {
        "MINIO_ROOT_USER": store.key,
        "MINIO_ROOT_PASSWORD": store.secret,
        "MINIO_PROMETHEUS_AUTH_TYPE": "public",
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "HOME": str(folder),
        "PATH": os.defpath,
    }
    command = [PROGRAM, "server", "--address", store.url.removeprefix("http://"), folder / "data"]
    with (
        http_service(command, folder / "log", f"{store.url}/minio/health/cluster", env=settings),
        pytest.MonkeyPatch.context() as p,
    ):
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            p.delenv(name)
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
            p.setenv(name, os.devnull)
        p.setenv("AWS_EC2_METADATA_DISABLED", "true")
        p.setenv("AWS_ENDPOINT_URL", store.url)
        yield store


def assert_nowhere(secret, *places):
    """Each place is text, or a folder."""
    for place in places:
        if isinstance(place, str):
            assert secret not in place
        else:
            files = [file for file in place.rglob("*") if file.is_file()]
            assert files
            assert [file for file in files if secret.encode() in file.read_bytes()] == []
