"""Whether the time of a one-row `predict` depends on the rows that were fitted: `python -m benchmarks.fit_size`."""

import io
import time

import httpx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.server import DEFAULT_COMMAND, running_server

SIZES, REPEATS = (3_000, 2_000_000), 300
QUESTION = {"data": {"x": [0.5], "g": ["g7"]}}


def fit(client: httpx.Client, rows: int) -> str:
    rng = np.random.default_rng(rows)
    x, group = rng.normal(size=rows), rng.integers(0, 20, rows)
    table = {"x": x, "g": np.char.add("g", group.astype(str)), "y": rng.normal(x + rng.normal(size=20)[group])}
    pq.write_table(pa.table(table), file := io.BytesIO())
    dataset = client.post("/v1/datasets", content=file.getvalue()).raise_for_status().json()["id"]
    request = {"formula": "y ~ x + (1 | g)", "dataset": dataset, "draws": 1000, "seed": 1}
    job = client.post("/v1/jobs", params={"wait": 600}, json=request).raise_for_status().json()
    assert job["converged"], job
    return f"{job['links']['self']}/predict"


def milliseconds(client: httpx.Client, path: str) -> float:
    started = time.perf_counter()
    client.post(path, json=QUESTION).raise_for_status()
    return 1000 * (time.perf_counter() - started)


def main() -> None:
    with running_server(DEFAULT_COMMAND) as url, httpx.Client(base_url=url, timeout=600, trust_env=False) as client:
        paths = [fit(client, rows) for rows in SIZES]
        times = np.array([[milliseconds(client, path) for path in paths] for _ in range(REPEATS)])
    print("| rows fitted | first request, ms | median, ms |\n| ---: | ---: | ---: |")
    for rows, column in zip(SIZES, times.T, strict=True):
        print(f"| {rows:,} | {column[0]:.1f} | {np.median(column):.2f} |")


if __name__ == "__main__":
    main()
