import re

import pytest

from jobs.settings import Settings
from service.endpoints.catalogue import ENDPOINTS
from tests.running_service import QUICK_JOB, Command, Service

KEYS = {"ann": "the-first-long-secret", "ben": "the-second:long-secret"}
HUSH = "hush" * 5
UPDATE = {"data": {"successes": 3, "trials": 9}}


def key_of(owner):
    return {"Authorization": f"Bearer {KEYS[owner]}"}


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    environment = {"BAYESD_API_KEYS": ",".join(map(":".join, KEYS.items())), "BAYESD_CALCULATORS": "1"}
    with Service(tmp_path_factory.mktemp("keyed"), "--workers", "0", environment=environment) as running:
        yield running


@pytest.fixture(scope="module")
def document(keyed):
    return keyed.client.get("/openapi.json").json()


@pytest.fixture
def anns_job(keyed):
    return keyed.client.post("/v1/jobs", json=QUICK_JOB, headers=key_of("ann")).raise_for_status().json()["id"]


def operations(document):
    return [(method, path, item[method]) for path, item in document["paths"].items() for method in item]


def example_of(operation):
    examples = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("examples", {})
    return next((example["value"] for example in examples.values()), None)


def takes_a_job(document, node, seen):
    if isinstance(node, list):
        return any(takes_a_job(document, child, seen) for child in node)
    if not isinstance(node, dict):
        return False
    if (reference := node.get("$ref")) and reference not in seen:
        seen.add(reference)
        return takes_a_job(document, document["components"]["schemas"][reference.rpartition("/")[2]], seen)
    return "job" in node.get("properties", ()) or takes_a_job(document, list(node.values()), seen)


def bodies_naming(job):
    carried = {"prior_from": {"job": job, "names": ["sigma"]}}
    return [
        *((path, ENDPOINTS[path].example | carried) for path in ("/v1/check", "/v1/fit", "/v1/fisher")),
        ("/v1/jobs", QUICK_JOB | carried),
        ("/v1/jobs", {"kind": "reweighted", "job": job, "add": "sigma ~ lognormal(0, 1)"}),
        ("/v1/jobs", {"kind": "evidence", "job": job}),
        ("/v1/jobs", {"kind": "prediction", "job": job, "steps": 1}),
        ("/v1/jobs", {"kind": "comparison", "models": {"a": {"job": job}, "b": {"log_evidence": 0}}}),
        ("/v1/bayes-factor", {"models": {"a": {"job": job}, "b": {"log_evidence": 0}}}),
        ("/v1/bayes-factor/savage-dickey", {"job": job, "at": {"sigma": 1}}),
        ("/v1/decide", {"posterior": {"job": job, "quantity": "sigma"}, "loss": "squared"}),
    ]


def test_every_route_but_the_probes_needs_a_key(keyed, document):
    assert document["components"]["securitySchemes"]["apiKey"]["scheme"] == "bearer"
    for method, path, operation in operations(document):
        response = keyed.client.request(method, path)
        is_open = path in ("/healthz", "/readyz", "/")
        assert (response.status_code != 401) == is_open == ("security" not in operation), path
        assert is_open or response.headers["www-authenticate"] == "Bearer"


@pytest.mark.parametrize(
    "header",
    [
        b"Bearer",
        b"Bearer the-first-long-secre",
        b"Bearer the-first-long-secrets",
        b"Basic the-first-long-secret",
        b"Bearer \xff",
    ],
)
def test_a_wrong_key_is_refused_and_no_key_is_repeated(keyed, header):
    response = keyed.client.post("/v1/conjugate/binomial", json=UPDATE, headers={"Authorization": header})
    assert response.status_code == 401
    assert "secre" not in response.text + keyed.output


def test_by_a_path_another_owners_job_is_like_none(keyed, document, anns_job):
    routes = [route for route in operations(document) if "{id}" in route[1]]
    assert len(routes) >= 5
    for method, path, operation in routes:
        theirs, missing = (
            keyed.client.request(method, re.sub("{.*?}", job, path), json=example_of(operation), headers=key_of("ben"))
            for job in (anns_job, "0" * 24)
        )
        assert (theirs.status_code, theirs.text.replace(anns_job, "0" * 24)) == (404, missing.text), path
    assert keyed.client.get(f"/v1/jobs/{anns_job}", headers=key_of("ann")).json()["status"] == "queued"
    assert anns_job in keyed.client.get("/v1/jobs", headers=key_of("ann")).text
    assert anns_job not in keyed.client.get("/v1/jobs", headers=key_of("ben")).text


def test_by_a_body_or_a_batch_another_owners_job_is_like_none(keyed, document, anns_job):
    bodies = bodies_naming(anns_job)
    taking = {path for _, path, one in operations(document) if takes_a_job(document, one.get("requestBody"), set())}
    assert taking - {"/v1/models/{name}"} == {path for path, _ in bodies}, (
        "give each route that takes a job a body in `bodies_naming`"
    )
    batch = {"requests": [{"path": path, "body": body} for path, body in bodies if path != "/v1/jobs"]}
    # The owner is told that the job has not succeeded yet, which shows that the body reaches it.
    for owner, status in (("ann", 409), ("ben", 404)):
        for path, body in bodies:
            assert keyed.client.post(path, json=body, headers=key_of(owner)).status_code == status, path
        assert keyed.client.put("/v1/models/a", json={"job": anns_job}, headers=key_of(owner)).status_code == status
        answers = keyed.client.post("/v1/batch", json=batch, headers=key_of(owner)).json()["responses"]
        assert {answer["status"] for answer in answers} == {status}


def test_with_keys_any_host_name_is_served(keyed):
    assert keyed.client.get("/v1/jobs", headers=key_of("ann") | {"Host": "bayes.example"}).status_code == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "LOCALHOST:1234"}, 200),
        ({"Host": "[::1]:1234"}, 200),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "localhost:1", "Origin": "http://localhost:1", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Sec-Fetch-Site": "none"}, 200),
        ({"Host": "other.example", "Sec-Fetch-Site": "same-origin"}, 403),
        ({"Host": "localhost.other.example"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
    ],
)
def test_without_keys_other_sites_are_refused(client, headers, status):
    assert client.post("/v1/conjugate/binomial", json=UPDATE, headers=headers).status_code == status
    assert client.get("/v1/jobs", headers=headers).status_code == status
    assert client.get("/healthz", headers=headers).status_code == 200


def test_allowed_hosts_are_served(tmp_path):
    environment = {"BAYESD_ALLOWED_HOSTS": "one.example, Two.example", "BAYESD_CALCULATORS": "1"}
    with Service(tmp_path, "--workers", "0", environment=environment) as service:
        for host, status in (("two.example:80", 200), ("localhost", 200), ("three.example", 403)):
            assert service.client.get("/docs", headers={"Host": host}).status_code == status


def test_listening_beyond_loopback_needs_keys_or_consent(tmp_path):
    for host in ("0.0.0.0", "::", "", "bayes.example"):
        assert Settings(host=host).is_exposed_by_accident
        assert not Settings(host=host, allow_open_access=True).is_exposed_by_accident
        assert not Settings(host=host, api_keys="ann:a-key-that-is-long-enough").is_exposed_by_accident
    assert not any(Settings(host=host).is_exposed_by_accident for host in ("127.0.0.2", "::1", "localhost"))
    with Command(tmp_path, ["bayesd", "serve", "--host", "0.0.0.0", "--port", "0"]) as command:
        assert command.process.wait(60) == 1
    assert "--allow-open-access" in command.output


@pytest.mark.parametrize("keys", [HUSH, f"ann:{HUSH} {HUSH}", f"ann:{HUSH},ben:{HUSH}", "ann:hush"])
def test_malformed_keys_are_refused_without_being_shown(tmp_path, keys):
    with Command(tmp_path, ["bayesd", "serve", "--port", "0"], {"BAYESD_API_KEYS": keys}) as command:
        assert command.process.wait(60) == 1
    assert "BAYESD_API_KEYS" in command.output and "hush" not in command.output


def test_settings_do_not_show_keys():
    settings = Settings(api_keys=f"ann:{HUSH}")
    assert "hush" not in repr(settings) + settings.model_dump_json()
