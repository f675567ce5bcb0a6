"""A real S3 server and a Redis with TLS, on an address that only this run's network namespace has."""

import json
import os
import socket
import subprocess
from pathlib import Path

import pytest
from s3fs import S3FileSystem

from tests.full.network import HUB, REDIS_PASSWORD, S3_ENVIRONMENT, S3_PORT, ip
from tests.running_service import Command, eventually


@pytest.fixture(scope="session", autouse=True)
def network():
    if ip("address show up"):
        pytest.exit("These tests change the network, so they need one of their own: run `make test-full`.", 1)
    ip("link set lo up")
    ip(f"address add {HUB}/32 dev lo")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("AWS_") or name.lower().endswith("_proxy"):
                patch.delenv(name)
        for name, value in S3_ENVIRONMENT.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="session")
def s3(network, tmp_path_factory):
    """A client of the server, which has the bucket `bayesd`."""
    folder = tmp_path_factory.mktemp("s3")
    keys = {"accessKey": S3_ENVIRONMENT["AWS_ACCESS_KEY_ID"], "secretKey": S3_ENVIRONMENT["AWS_SECRET_ACCESS_KEY"]}
    identity = {"name": "tests", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    flags = (
        "-dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=256 -volume.max=20 "
        "-volume.minFreeSpace=0 -filer.localSocket=filer.sock -s3.localSocket=s3.sock "
        f"-master.port={S3_PORT + 1} -volume.port={S3_PORT + 2} -filer.port={S3_PORT + 3} "
        f"-s3 -s3.config=s3.json -s3.ip.bind={HUB} -s3.port={S3_PORT}"
    )
    server = Command(folder, ["weed", "server", *flags.split()])

    def listening():
        assert server.process.poll() is None, server.output
        with socket.socket() as probe:
            return probe.connect_ex((HUB, S3_PORT)) == 0

    try:
        eventually(listening)
        client = S3FileSystem(use_listings_cache=False)
        client.mkdir("bayesd")
        # A new server holds some writes back for 15 s while it makes its volumes, and this client is patient.
        client.pipe_file("bayesd/first", b"asks for volumes")
        server.wait_for_output("Created Volume 7 ")
        client.pipe_file("bayesd/second", b"finds them made")
        yield client
    finally:
        server.process.kill()  # it takes many seconds to stop in good order
        server.process.wait()
        for port in range(S3_PORT, S3_PORT + 4):
            for left in Path("/tmp").glob(f"seaweedfs-*-grpc-{port + 10_000}.sock"):
                left.unlink()


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -keyout key.pem -out ca.pem -subj /CN=redis -addext"
    subprocess.run([*request.split(), f"subjectAltName=IP:{HUB}"], cwd=folder, check=True, capture_output=True)
    return folder / "ca.pem"


@pytest.fixture(scope="session")
def redis_url(network, certificate):
    """Without the CA file."""
    flags = (
        f"--bind {HUB} --port 0 --tls-port 6380 --tls-cert-file ca.pem --tls-key-file key.pem --tls-auth-clients no "
        f"--requirepass {REDIS_PASSWORD} --appendonly yes"
    )
    with Command(certificate.parent, ["redis-server", *flags.split()]) as server:
        server.wait_for_output("(?i)ready to accept connections")
        yield f"rediss://:{REDIS_PASSWORD}@{HUB}:6380/0"
