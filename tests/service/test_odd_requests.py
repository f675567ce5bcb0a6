"""No request gets a 5xx, or an answer that departs from the OpenAPI document."""

import jsonschema_rs
import pytest

from service.endpoints.catalogue import ENDPOINTS

EXTREMES = [0, -1, 1e-320, 1e-160, 1e-17, 2**53 - 1, 1e30, 1e160, 1.7e308, -1.7e308]


def with_one_extreme(value):
    """Copies of a body, each with one number replaced. Generated bodies seldom get as far as the arithmetic."""
    if isinstance(value, dict):
        return [value | {key: changed} for key in value for changed in with_one_extreme(value[key])]
    if isinstance(value, list) and value:
        return [[changed, *value[1:]] for changed in with_one_extreme(value[0])]
    return EXTREMES if type(value) in (int, float) else []


@pytest.fixture(scope="module")
def document(service):
    return service.client.get("/openapi.json").json()


@pytest.mark.parametrize("path", [path for path, own in ENDPOINTS.items() if with_one_extreme(own.example)])
def test_examples_with_extreme_numbers(service, document, path):
    responses = document["paths"][path]["post"]["responses"]
    schema = responses["200"]["content"]["application/json"]["schema"]
    validator = jsonschema_rs.validator_for(schema | {"components": document["components"]})
    example = ENDPOINTS[path].example
    for body in [example, *with_one_extreme(example)]:
        response = service.client.post(path, json=body)
        assert response.status_code in (200, 422), (body, service.output[-2000:])
        if response.status_code == 200:
            validator.validate(response.json())
