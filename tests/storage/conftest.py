import logging
from pathlib import Path

import pytest

from tests.storage.proxy import Proxy, client_environment


class Bucket:
    """moto's S3 server, which the product reaches through `proxy`."""

    def __init__(self, client, proxy):
        self.client, self.proxy = client, proxy
        client.create_bucket(Bucket="data")

    def put(self, path, key):
        self.client.put_object(Bucket="data", Key=key, Body=Path(path).read_bytes(), ACL="public-read")
        return f"s3://data/{key}"

    def over_http(self, url):
        return url.replace("s3:/", self.proxy.url)


@pytest.fixture(scope="module")
def running_bucket():
    boto3, s3fs, server = map(pytest.importorskip, ("boto3", "s3fs", "moto.server"))
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    moto = server.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    port = moto.get_host_and_port()[1]
    with Proxy(port, latency=0.03) as proxy, pytest.MonkeyPatch.context() as patch:
        for name, value in (client_environment(proxy.url) | {"AWS_MAX_ATTEMPTS": "1"}).items():
            patch.setenv(name, value)
        patch.delenv("AWS_PROFILE", raising=False)
        patch.setattr("ffcv_pipeline.storage.remote.objects.FIRST_PAUSE", 0.01)
        s3fs.S3FileSystem.clear_instance_cache()  # An instance keeps the endpoint that it found at first.
        yield Bucket(boto3.Session().client("s3", endpoint_url=f"http://127.0.0.1:{port}"), proxy)
        s3fs.S3FileSystem.clear_instance_cache()
    moto.stop()


@pytest.fixture
def bucket(running_bucket):
    running_bucket.proxy.reset()
    return running_bucket
