"""Callbacks, to a receiver on loopback that checks them with the Standard Webhooks library."""

import ssl
import subprocess

import pytest
from standardwebhooks import Webhook

from bayesd.core.errors import InputError
from jobs.callbacks import allowed_url
from jobs.settings import Settings
from tests.callback_receiver import receiver
from tests.running_service import QUICK_JOB, Service, eventually


def test_a_callback_outlives_a_redirect_a_failing_receiver_and_a_restart(tmp_path):
    with receiver() as target:
        environment, target.status = {"BAYESD_CALLBACK_HOSTS": f"other.invalid, {target.host}"}, 307
        with Service(tmp_path, "--workers", "1", environment=environment) as service:
            secret = service.client.get("/v1/callback-secret").json()["secret"]
            job = service.run(QUICK_JOB | {"callback_url": f"http://{target.host}/ended"})
            eventually(lambda: target.calls)
            target.status = 500
            eventually(lambda: target.calls[1:])
            assert service.read(job)["callback"] == "pending"
        target.status = 204
        with Service(tmp_path, "--workers", "1", environment=environment) as service:
            eventually(lambda: service.read(job)["callback"] == "delivered")
            assert {path for path, *_ in target.calls} == {"/ended"}
            assert len({headers["webhook-id"] for *_, headers in target.calls}) == 1
            event = Webhook(secret).verify(*target.calls[-1][2:])
            assert (event["type"], event["data"]["id"]) == ("job.succeeded", job["id"])
            assert event["data"]["converged"] == job["result"]["converged"]

            slow = service.run(QUICK_JOB | {"callback_url": f"http://{target.host}/slow"})
            parted = service.run(QUICK_JOB | {"callback_url": f"http://{target.host}/whole", "each": "arm"})
            eventually(lambda: service.read(parted)["callback"] == "delivered")
            assert service.read(slow)["callback"] == "pending"
            assert [path for path, *_ in target.calls].count("/whole") == 1


def test_a_private_authority_is_trusted_once_it_is_named(tmp_path):
    for arguments in (
        "-keyout ca.key -out ca.pem -subj /CN=authority",
        "-keyout key.pem -out cert.pem -subj /CN=receiver -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1",
    ):
        command = f"openssl req -x509 -newkey rsa:2048 -nodes -days 1 {arguments}"
        subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    with receiver(tls) as target:
        environment = {"BAYESD_CALLBACK_HOSTS": target.host}
        with Service(tmp_path, "--workers", "1", environment=environment) as service:
            job = service.run(QUICK_JOB | {"callback_url": f"https://{target.host}/"})
            service.wait_for_output("SSL_CERT_FILE")
        assert target.calls == []
        environment["SSL_CERT_FILE"] = str(tmp_path / "ca.pem")
        with Service(tmp_path, "--workers", "0", environment=environment) as service:
            eventually(lambda: service.read(job)["callback"] == "delivered")


def test_no_host_is_allowed_by_default(client):
    answer = client.post("/v1/jobs", json=QUICK_JOB | {"callback_url": "http://hooks.invalid/"})
    assert answer.status_code == 422 and "BAYESD_CALLBACK_HOSTS" in answer.json()["detail"]


@pytest.mark.parametrize(
    "url",
    [
        "http://a.invalid.b.invalid",
        "http://a.invalid@b.invalid",
        "ftp://a.invalid",
        "a.invalid",
        "https://c.invalid:81",
        "http://[",
        "http:///",
    ],
)
def test_only_a_listed_host_passes(url):
    settings = Settings(callback_hosts="A.invalid,c.invalid:443")
    assert [allowed_url(own, settings).host for own in ("http://a.INVALID:81/x", "https://c.invalid")] == [
        "a.invalid",
        "c.invalid",
    ]
    with pytest.raises(InputError):
        allowed_url(url, settings)
