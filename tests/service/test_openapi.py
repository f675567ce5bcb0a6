import re
from collections import defaultdict

import jsonschema_rs
import pytest
from pydantic import BaseModel

from service.endpoints.catalogue import ENDPOINTS
from tests.running_service import QUICK_JOB, about

COUNTS = {"formula": "y ~ 1", "family": "poisson", "data": {"y": [0, 3, 1, 2]}}


@pytest.fixture(scope="module")
def document(service):
    return service.client.get("/openapi.json").json()


def operations(document):
    return [(method, path, item[method]) for path, item in document["paths"].items() for method in item]


def assert_matches(document, schema, value):
    jsonschema_rs.validate(schema | {"components": document["components"]}, value)


def new_id(service, path):
    if path.startswith("/v1/datasets"):
        return service.client.post("/v1/datasets", content="x\n1\n").json()["id"]
    if path.endswith("/table"):
        return service.run({"kind": "prediction", "job": service.run(COUNTS)["id"], "steps": 1})["id"]
    return service.run(COUNTS if "/plots/check" in path else QUICK_JOB)["id"]


def test_every_route_is_described_and_every_reference_resolves(client, document):
    for _, path, operation in operations(document):
        assert operation["summary"] and operation["description"], path
    references = set(re.findall(r'"\$ref":"([^"]+)"', client.get("/openapi.json").text))
    assert references == {f"#/components/schemas/{name}" for name in document["components"]["schemas"]}


def test_every_example_works_and_the_answer_matches_its_schema(service, client, document):
    finished = service.run(QUICK_JOB | {"draws": None, "chains": 4})["id"]
    for method, path, operation in operations(document):
        url = path.replace("{id}", new_id(service, path)) if "{id}" in path else path
        if "/plots/survival" in path:
            url = path.format(
                id=service.run({"model": "r ~ gamma(2, 1); t ~ exponential(r)", "data": {"t": [1, 2]}})["id"]
            )
        if "{name}" in path:
            client.put("/v1/models/example", json={"job": finished}).raise_for_status()
            url = path.format(name="example")
        parameters = operation.get("parameters", [])
        query = {one["name"]: one["schema"]["examples"][0] for one in parameters if "examples" in one["schema"]}
        bodies = [None]
        if path.endswith("{name}/import"):
            bodies = [client.get("/v1/models/example/export").content]
        elif "requestBody" in operation:
            content = next(iter(operation["requestBody"]["content"].values()))
            bodies = [about(finished, example["value"]) for example in content["examples"].values()]
            assert bodies, path
            for body in bodies:
                assert_matches(document, content["schema"], body)
        for body in bodies:
            sent = {"content": body} if isinstance(body, str | bytes) else {"json": body}
            response = client.request(method, url, params=query, **sent)
            assert response.is_success, (path, response.text)
            documented = operation["responses"][str(response.status_code)]
            if response.headers.get("content-type", "").startswith("text/event-stream"):
                assert "text/event-stream" in documented["content"] and response.text.startswith("event: end")
            elif response.content and "application/json" not in documented["content"]:
                assert response.headers["content-type"].startswith(tuple(documented["content"]))
            elif response.content:
                assert_matches(document, documented["content"]["application/json"]["schema"], response.json())
                assert not isinstance(response.json().get("error"), dict), path  # a number is an estimate's error


def test_the_docs_page_needs_no_other_host(client):
    addresses = re.findall(r'(?:src|href)="([^"]+)"', client.get("/docs").text)
    assert addresses
    for address in addresses:
        assert re.match(r"/\w", address)
        assert client.get(address).status_code == 200


def test_no_two_models_share_a_name():
    """The document keeps one schema for each name, so the second would be described as the first."""
    models, homes = [BaseModel], defaultdict(set)
    for model in models:
        models.extend(model.__subclasses__())
        if model.__module__.split(".")[0] in ("bayesd", "jobs", "service"):
            homes[model.__name__].add(model.__module__)
    assert {operation.request.__name__ for operation in ENDPOINTS.values()} <= homes.keys()
    assert {name: modules for name, modules in homes.items() if len(modules) > 1} == {}
