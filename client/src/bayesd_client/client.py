"""The way in to a service."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from bayesd_client.connection import Connection
from bayesd_client.encoding import encode
from bayesd_client.job import File, Job
from bayesd_client.stored import Dataset, Json

Model = str | Sequence[str]


class Client:
    """A bayesd service, by default at BAYESD_URL or else on this machine, with the key in BAYESD_API_KEY.

    `data` is a dict of numbers, lists and arrays, a data frame, or a Dataset. `options` are the request's other fields.
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        timeout: float = 300,
        retries: int = 5,
        progress: bool | None = None,
    ) -> None:
        url = url or os.environ.get("BAYESD_URL") or "http://localhost:8000"
        self._connection = Connection(url, api_key or os.environ.get("BAYESD_API_KEY"), timeout, retries)
        self._progress = progress

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def upload(self, path: File, **options: Any) -> Dataset:
        """Stores a CSV, TSV or xlsx file. `options` override what the service would assume."""
        content = Path(path).read_bytes()
        answer = self._connection.send(
            "POST", "/v1/datasets", content, options, content_type="application/octet-stream"
        )
        return Dataset(self._connection, answer.json())

    def check(self, model: Model, data: Any = None, **options: Any) -> Json:
        """A model's parameters, observations and warnings, without fitting."""
        return self.call("POST", "/v1/check", {"model": model, **_data_fields(data), **options})

    def sample(self, model: Model, data: Any = None, *, wait: bool = True, **options: Any) -> Job:
        """Draws from the posterior."""
        job = self._submit("mcmc", {"model": model}, data, options)
        return job._wait() if wait else job

    def fit(self, model: Model, data: Any = None, *, wait: bool = True, **options: Any) -> Job:
        """The best fit, with errors."""
        job = self._submit("fit", {"model": model}, data, options)
        return job._wait() if wait else job

    def evidence(self, model: Model | Job, data: Any = None, *, wait: bool = True, **options: Any) -> Job:
        """The evidence of a model, or that of a job from its chains."""
        job = self._submit("evidence", _entry(model), data, options)
        return job._wait() if wait else job

    def compare(
        self, models: Mapping[str, Model | Job | Json], data: Any = None, *, wait: bool = True, **options: Any
    ) -> Job:
        """Probabilities and Bayes factors of models or jobs, given by name."""
        entries = {name: _entry(model) for name, model in models.items()}
        job = self._submit("comparison", {"models": entries}, data, options)
        return job._wait() if wait else job

    def job(self, id: str) -> Job:
        """A job that was submitted earlier."""
        return Job(self._connection, self.call("GET", f"/v1/jobs/{quote(id, safe='')}"), self._progress)

    def dataset(self, id: str) -> Dataset:
        """A table that was uploaded earlier."""
        return Dataset(self._connection, self.call("GET", f"/v1/datasets/{quote(id, safe='')}"))

    def call(self, method: str, path: str, body: Any = None, **query: Any) -> Any:
        """Any route. Gives its JSON, or its bytes if it answers with something else."""
        if not path.startswith("/"):  # a whole URL would take the key to another host
            raise ValueError(f"A route starts with a slash, as /v1/jobs does, and {path!r} does not.")
        answer = self._connection.send(method.upper(), path, None if body is None else encode(body), query)
        return answer.json() if answer.headers.get("Content-Type") == "application/json" else answer.content

    def _submit(self, kind: str, subject: Json, data: Any, options: Json) -> Job:
        key = options.pop("idempotency_key", None)
        body = encode({"kind": kind, **subject, **_data_fields(data), **options})
        answer = self._connection.send("POST", "/v1/jobs", body, idempotency_key=key)
        return Job(self._connection, answer.json(), self._progress)


def _data_fields(data: Any) -> Json:
    if isinstance(data, str | os.PathLike):
        raise TypeError(f"To use a file as data, pass client.upload({os.fspath(data)!r}).")
    return {} if data is None else {"dataset" if isinstance(data, Dataset) else "data": data}


def _entry(model: Model | Job | Json) -> Json:
    return model if isinstance(model, dict) else {"job" if isinstance(model, Job) else "model": model}
