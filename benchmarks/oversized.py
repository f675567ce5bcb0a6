"""For each limit on size, a request that is over it and within all the others."""

import json
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from jobs.settings import Settings

SMALLEST_JOB = {"kind": "fit", "model": "a ~ normal(0, 1)"}


class Oversized(NamedTuple):
    limit: str
    path: str
    body: bytes


def oversized_requests(limits: Settings) -> Iterator[Oversized]:
    def case(limit: str, body: Any, path: str = "/v1/jobs") -> Oversized:
        return Oversized(limit, path, body if isinstance(body, bytes) else json.dumps(body).encode())

    def model(*statements: str, **fields: Any) -> dict[str, Any]:
        return {"model": "\n".join(["a ~ normal(0, 1)", *statements]), **fields}

    def parameters(count: int, **fields: Any) -> dict[str, Any]:
        return model(f"b ~ normal(zeros({count}), 1)", **fields)

    side = math.isqrt(limits.max_array_elements)
    arrays = limits.max_total_elements // side**2 + 1
    products = limits.max_operations // side**3 + 1
    depth = limits.max_nesting + 1
    square = f"m = a * ones({side}, 1) * ones({side})"

    yield case("max_body_bytes", b" " * (limits.max_body_bytes + 1))
    yield case("max_json_depth", b"[" * limits.max_body_bytes)
    yield case("max_model_characters", model("#" * limits.max_model_characters))
    yield case("max_nesting", model(f"b = {'sin(' * depth}a{')' * depth}"))
    yield case("max_graph_nodes", model(*(f"b{n}~beta(a,a)" for n in range(limits.max_model_characters // 17))))
    yield case("max_array_elements", model(f"m = a * ones({side + 1}, 1) * ones({side + 1})"))
    yield case("max_total_elements", model(square, *(f"m{n} = m + {n + 1}" for n in range(arrays))))
    yield case("max_operations", model(square, *(f"m{n} = m @ (m + {n + 1})" for n in range(products))))
    yield case("max_parameters", parameters(limits.max_parameters))
    yield case("max_fit_parameters", parameters(limits.max_fit_parameters, kind="fit"))
    population = parameters(limits.max_population_parameters, kind="evidence", method="nested")
    yield case("max_population_parameters", population)
    yield case("max_stored_values", parameters(1000, chains=4, draws=limits.max_stored_values // 4000 + 1))
    yield case("max_run_seconds", model(max_seconds=limits.max_run_seconds + 1))
    entry = {"path": "/v1/conjugate/binomial", "body": {"data": {"successes": 1, "trials": 2}}}
    yield case("max_batch_requests", {"requests": [entry] * (limits.max_batch_requests + 1)}, "/v1/batch")
    # Work that is foreseen to be too long is refused before it begins.
    count = int(limits.max_answer_seconds * 25_000)
    gaussians = [
        {"names": [f"x{n % limits.max_fit_parameters}"], "mean": [0], "precision": [[1]]} for n in range(count)
    ]
    yield case("max_answer_seconds", {"gaussians": gaussians}, "/v1/gaussian/product")
