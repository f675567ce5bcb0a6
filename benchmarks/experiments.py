"""Times a batch of comparisons, rankings, and a job with `each`, from POST to result."""

import argparse
import json
import time
from collections.abc import Iterator
from typing import Any

import httpx
import numpy as np

from benchmarks.server import add_server_options, running_server

ITEMS, STORES = 100_000, 200


def requests(rng: np.random.Generator) -> Iterator[tuple[str, str, dict[str, Any]]]:
    arms = {
        "binomial": lambda: {"successes": int(rng.binomial(1000, 0.1)), "trials": 1000},
        "normal": lambda: {"n": 5000, "sum": rng.normal(5e4, 200), "sum_squares": 9e5},
    }
    for family, arm in arms.items():
        bodies = ({"control": "a", "arms": {name: arm() for name in "abc"}} for _ in range(10_000))
        entries = [{"id": at, "path": f"/v1/compare/{family}", "body": body} for at, body in enumerate(bodies)]
        yield f"10,000 comparisons of three arms, {family}", "/v1/batch", {"requests": entries}
    n = rng.integers(2, 3000, ITEMS)
    columns = {
        "binomial": {"successes": rng.binomial(n, rng.beta(8, 30, ITEMS)), "trials": n},
        "poisson": {"count": rng.poisson(rng.gamma(3, 0.05, ITEMS) * n), "exposure": n},
        "normal": {
            "n": n,
            "mean": rng.normal(3, np.sqrt(1 + 4 / n)),
            "sd": 2 * np.sqrt(rng.chisquare(n - 1) / (n - 1)),
        },
    }
    for family, column in columns.items():
        lists = {name: values.tolist() for name, values in column.items()}
        yield f"ranking {ITEMS:,} items, {family}", f"/v1/rank/{family}", {"ids": list(range(ITEMS)), **lists}
    store, week = np.divmod(np.arange(STORES * 52), 52)
    data = {"store": store.tolist(), "week": week.tolist(), "sold": rng.poisson(20 + store + week / 5).tolist()}
    yield (
        f"`each` on {STORES} stores",
        "/v1/jobs",
        {"formula": "sold ~ week", "family": "poisson", "data": data, "each": "store"},
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_server_options(parser)
    options = parser.parse_args()
    with running_server(options.bayesd, url=options.url, workers=2) as url:
        client = httpx.Client(base_url=url, timeout=620, trust_env=False)
        for name, path, request in requests(np.random.default_rng(0)):
            body, started = json.dumps(request), time.perf_counter()
            response = client.post(path, params={"wait": 600} if path == "/v1/jobs" else None, content=body)
            seconds, answer = time.perf_counter() - started, response.raise_for_status().json()
            assert all(own["status"] == 200 for own in answer.get("responses", ())) and answer.get("converged", True)
            print(f"| {name} | {seconds:.1f} s |", flush=True)


if __name__ == "__main__":
    main()
