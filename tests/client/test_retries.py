"""A relay in front of the real service loses answers and refuses requests."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from bayesd_client import Client, ServiceError, Unreachable, connection


class Relay(BaseHTTPRequestHandler):
    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.faults.pop(0) if self.server.faults else None
        self.server.keys.append(self.headers["Authorization"])
        if isinstance(fault, int):
            return self.answer(fault, {"Retry-After": "7"}, b"busy")
        headers = {name: value for name, value in self.headers.items() if name not in ("Host", "Authorization")}
        answer = self.server.service.request(self.command, self.path, content=body, headers=headers)
        self.server.answers.append(answer)
        if fault != "lose":
            self.answer(answer.status_code, {"Content-Type": answer.headers.get("Content-Type", "")}, answer.content)

    do_GET = do_POST = do_DELETE = relay

    def answer(self, status, headers, body):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def relay(service, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Relay) as server:
        server.service, server.faults, server.answers, server.keys, server.pauses = service.client, [], [], [], []
        monkeypatch.setattr(connection, "time", SimpleNamespace(sleep=server.pauses.append))
        monkeypatch.setenv("BAYESD_URL", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_lost_answers_start_one_job_and_delete_it_once(relay):
    relay.faults += ["lose", "lose"]
    job = Client().sample("a ~ normal(0, 1)", wait=False)
    assert [answer.json()["id"] for answer in relay.answers] == [job.id] * 3
    relay.faults += ["lose"]
    job.delete()
    assert [answer.status_code for answer in relay.answers[3:]] == [204, 404]


def test_retry_after_is_honoured_and_the_key_is_sent(relay, monkeypatch):
    monkeypatch.setenv("BAYESD_API_KEY", "a-key")
    relay.faults += [429, 503]
    assert Client().check("a ~ normal(0, 1)")["parameters"]
    assert [int(pause) for pause in relay.pauses] == [7, 7]
    assert relay.keys == ["Bearer a-key"] * 3


def test_retries_end_and_a_refusal_is_final(relay):
    relay.faults += [503] * 3
    with pytest.raises(ServiceError, match="503"):
        Client(retries=2).check("a ~ normal(0, 1)")
    with pytest.raises(ServiceError, match="Did you mean `chains`"):
        Client().sample("a ~ normal(0, 1)", chians=2)
    assert len(relay.keys) == 4


def test_lost_answers_store_one_dataset(relay, tmp_path):
    (tmp_path / "y.csv").write_text("y\n1\n2\n")
    relay.faults += [429, "lose", 502]
    dataset = Client().upload(tmp_path / "y.csv", idempotency_key="my-upload")
    assert Client().upload(tmp_path / "y.csv", idempotency_key="my-upload").rows == 2
    assert [answer.json()["id"] for answer in relay.answers] == [dataset.id] * 3
    relay.faults += ["lose"] * 2
    with pytest.raises(Unreachable):
        Client(retries=1).upload(tmp_path / "y.csv")
    assert relay.answers[-1].json()["id"] == relay.answers[-2].json()["id"] != dataset.id


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
@pytest.mark.parametrize("host", ["127.0.0.1", "LocalHost"])
def test_a_proxy_never_sees_a_request_to_this_machine(relay, service, monkeypatch, variable, host):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv(variable, f"http://127.0.0.1:{relay.server_port}")
    assert Client(service.url.replace("127.0.0.1", host), "a-key").check("a ~ normal(0, 1)")["parameters"]
    assert relay.keys == []
    relay.faults += [400]
    with pytest.raises(ServiceError, match="400"):
        Client("http://bayesd.invalid", "a-key").check("a ~ normal(0, 1)")
    assert relay.keys == ["Bearer a-key"]


def test_this_machine_is_known_under_each_of_its_spellings():
    local = ["localhost.", "api.localhost", "127.8.0.1", "127.1", "::1", "::ffff:127.0.0.1", "0.0.0.0", "::"]
    remote = ["localhost.invalid", "notlocalhost", "127.0.0.1.invalid", "192.0.2.1", "2001:db8::1", ""]
    assert list(filter(connection._is_this_machine, local + remote)) == local
