"""How long a large table takes to upload in each format, and to open: `python -m benchmarks.uploads`."""

import argparse
import io
import statistics
import tempfile
import time
import uuid
from collections.abc import Callable

import httpx
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet

from bayesd.datasets.read import read_table
from bayesd.datasets.schema import ReadingOptions
from benchmarks.server import add_server_options, running_server
from jobs.datasets import Datasets
from jobs.store import Store

TARGET_SECONDS = 1  # for 2,000,000 rows as Parquet
WRITERS: dict[str, Callable[[pa.Table, io.BytesIO], None]] = {
    "parquet": pyarrow.parquet.write_table,
    "arrow": lambda table, file: pyarrow.feather.write_feather(table, file, compression="zstd"),
    "csv": lambda table, file: pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(quoting_style="none")),
}


def sales(rows: int) -> pa.Table:
    """Four columns of numbers, a label and a date."""
    random = np.random.default_rng(1)
    return pa.table(
        {
            "order": np.arange(rows),
            "store": pa.array([f"store {number}" for number in range(200)]).take(random.integers(200, size=rows)),
            "day": np.datetime64("2022-01-01") + random.integers(1000, size=rows),
            "price": random.lognormal(3, 1, rows).round(2),
            "temperature": random.normal(size=rows),
            "units": random.poisson(3, rows),
        }
    )


def upload_seconds(client: httpx.Client, content: bytes) -> float:
    """From the POST to its 201, with an Idempotency-Key as the client sends it."""
    start = time.perf_counter()
    response = client.post("/v1/datasets", content=content, headers={"Idempotency-Key": uuid.uuid4().hex})
    seconds = time.perf_counter() - start
    client.delete(response.raise_for_status().headers["location"])
    return seconds


def processor_seconds(content: bytes) -> tuple[float, float, float]:
    """To read the file, to store it, and to open the dataset, in this process."""
    with tempfile.TemporaryDirectory() as folder:
        datasets, start = Datasets(Store(folder), "benchmark"), time.process_time()
        reading, read = read_table(content, ReadingOptions()), time.process_time()
        dataset, stored = datasets.add(reading), time.process_time()
        datasets.open(dataset.id)
        return read - start, stored - read, time.process_time() - stored


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--formats", nargs="+", choices=list(WRITERS), default=list(WRITERS))
    add_server_options(parser)
    options = parser.parse_args()
    table = sales(options.rows)
    limits = {"BAYESD_MAX_BODY_BYTES": str(2**30)}  # the CSV file is above the default
    with (
        running_server(options.bayesd, url=options.url, env=limits) as url,
        httpx.Client(base_url=url, timeout=300, trust_env=False) as client,
    ):
        print(f"{options.rows:,} rows of {table.num_columns} columns. Target: {TARGET_SECONDS} s as Parquet.\n")
        print(
            "| format | MB | upload, median s | slowest s | CPU s to read | to store | to open |\n" + "| --- " * 7 + "|"
        )
        for name in options.formats:
            WRITERS[name](table, file := io.BytesIO())
            content = file.getvalue()
            uploads = [upload_seconds(client, content) for _ in range(options.repeats)]
            figures = (statistics.median(uploads), max(uploads), *processor_seconds(content))
            print(f"| {name} | {len(content) / 1e6:.0f} | {' | '.join(f'{figure:.2f}' for figure in figures)} |")


if __name__ == "__main__":
    main()
