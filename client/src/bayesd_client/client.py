"""The client's entry point."""

import io
import json
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from bayesd_client.answer import Answer
from bayesd_client.columns import as_columns, is_frame, is_table, named_by, only, times_for
from bayesd_client.connection import Connection
from bayesd_client.encoding import encode
from bayesd_client.errors import ServiceError
from bayesd_client.job import File, Job, job_of
from bayesd_client.levels import with_levels
from bayesd_client.local import LocalService
from bayesd_client.published import PublishedModel, path_of
from bayesd_client.regression import Regression
from bayesd_client.stored import Dataset, Json
from bayesd_client.uploading import upload

Model = str | Sequence[str] | Json  # a dict has the fields of a formula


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

    @classmethod
    def local(cls, data_dir: File | None = None, **options: Any) -> Self:
        """Starts a private service, which stops on `close()` or at exit.

        Its jobs are deleted unless `data_dir` is given.
        """
        service = LocalService(data_dir)
        client = cls(service.url, **options)
        client._connection.owned = service
        return client

    def close(self) -> None:
        self._connection.close()
        if isinstance(self._connection.owned, LocalService):
            self._connection.owned.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def upload(self, path: Any, **options: Any) -> Dataset:
        """Stores a data frame, or a CSV, TSV, xlsx, Parquet or Arrow file. `options` say how to read it."""
        return upload(self._connection, path, options)

    def check(self, model: Model, data: Any = None, **options: Any) -> Json:
        """A model's parameters, observations and warnings, without fitting."""
        return self.call("POST", "/v1/check", _request(_entry(model), data, options))

    def regress(self, formula: str | Sequence[str], data: Any, *, wait: bool = True, **options: Any) -> Regression:
        """Samples a formula's model. Unless `family` is given, it is chosen from the outcome's values."""
        job = self._submit("mcmc", {"formula": formula, "family": "auto"}, data, options)
        job = Regression(self._connection, job._state, self._progress)
        return job._wait() if wait else job

    def sample(self, model: Model, data: Any = None, *, wait: bool = True, **options: Any) -> Job:
        """Samples the posterior by MCMC."""
        job = self._submit("mcmc", _entry(model), data, options)
        return job._wait() if wait else job

    def fit(self, model: Model, data: Any = None, *, wait: bool = True, **options: Any) -> Job:
        """Finds the maximum a posteriori or maximum likelihood estimate, with standard errors."""
        job = self._submit("fit", _entry(model), data, options)
        return job._wait() if wait else job

    def evidence(self, model: Model | Job, data: Any = None, *, wait: bool = True, **options: Any) -> Job:
        """The evidence (marginal likelihood) of a model, or of a job from its chains."""
        job = self._submit("evidence", _entry(model), data, options)
        return job._wait() if wait else job

    def compare(self, models: Mapping[str, Model | Job], data: Any = None, *, wait: bool = True, **options: Any) -> Job:
        """Probabilities and Bayes factors of models or jobs, given by name."""
        entries = {name: _entry(model) for name, model in models.items()}
        job = self._submit("comparison", {"models": entries}, data, options)
        return job._wait() if wait else job

    def compare_predictions(self, jobs: Mapping[str, Job], **options: Any) -> Answer:
        """Ranks jobs, given by name, by leave-one-out or cross-validation."""
        return Answer(self.call("POST", "/v1/loo-comparison", {"jobs": jobs, **options}))

    def compare_arms(self, family: str, arms: Any, **options: Any) -> Answer:
        """Says which arm of an experiment is best, and by how much. A pandas frame has a row for each arm."""
        arms = arms.to_dict("index") if is_frame(arms) else arms
        options |= {"control": str(options["control"])} if options.get("control") is not None else {}
        return Answer(self.call("POST", f"/v1/compare/{quote(family, safe='')}", {"arms": arms, **options}))

    def rank(self, family: str, items: Any, **options: Any) -> Answer:
        """Ranks items under a prior learnt from all of them (empirical Bayes).

        `items` has `ids` and the family's statistics.
        """
        return Answer(self.call("POST", f"/v1/rank/{quote(family, safe='')}", {**as_columns(items), **options}))

    def batch(self, requests: Sequence[Json]) -> list[Json]:
        """Answers many requests, each with a `path`, a `body` and perhaps an `id`."""
        return self.call("POST", "/v1/batch", {"requests": requests})["responses"]

    def jobs(self, metadata: Mapping[str, Any] | None = None, **filters: Any) -> Iterator[Job]:
        """Your jobs, the newest first. A list as a filter means any of its values."""
        filters |= {f"metadata.{key}": "null" if value is None else value for key, value in (metadata or {}).items()}
        query = json.loads(encode(filters))
        while True:
            page = self._connection.send("GET", "/v1/jobs", query=query).json()
            yield from (job_of(self._connection, state | {"result": None}, self._progress) for state in page["jobs"])
            if not page["next_cursor"]:
                return
            query["cursor"] = page["next_cursor"]

    def job(self, id: str) -> Job:
        """A job that was submitted earlier."""
        return job_of(self._connection, self.call("GET", f"/v1/jobs/{quote(id, safe='')}"), self._progress)

    def import_chains(self, paths: File | Sequence[File], format: str, **options: Any) -> Job:
        """Stores another sampler's chains as a finished job: one file, a zip, or a list of files that go together."""
        content = io.BytesIO(Path(paths).read_bytes() if isinstance(paths, str | os.PathLike) else b"")
        if not isinstance(paths, str | os.PathLike):
            with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
                for path in paths:
                    archive.write(path, Path(path).name)
        names = options.get("names")
        query = options | {"format": format} | ({"names": ",".join(names)} if isinstance(names, list | tuple) else {})
        answer = self._connection.send(
            "POST", "/v1/jobs/import", content.getvalue(), query, content_type="application/octet-stream"
        )
        return Job(self._connection, answer.json(), self._progress)._wait()

    def dataset(self, id: str) -> Dataset:
        """A table that was uploaded earlier."""
        return Dataset(self._connection, self.call("GET", f"/v1/datasets/{quote(id, safe='')}"))

    def publish(self, name: str, job: Job | str, *, idempotency_key: str | None = None) -> PublishedModel:
        """Makes a job that has converged the next version of a model, and the current one."""
        answer = self._connection.send("PUT", path_of(name), encode({"job": job}), idempotency_key=idempotency_key)
        return PublishedModel(self._connection, answer.json(), self._progress)

    def import_model(self, name: str, path: File, *, idempotency_key: str | None = None) -> PublishedModel:
        """Makes an exported zip the next version of a model, and the current one."""
        route, content = f"{path_of(name)}/import", Path(path).read_bytes()
        answer = self._connection.send(
            "POST", route, content, content_type="application/zip", idempotency_key=idempotency_key
        )
        return PublishedModel(self._connection, answer.json(), self._progress)

    def model(self, name: str, version: int | None = None) -> PublishedModel:
        """A published model. Without `version`, whichever is current answers."""
        return PublishedModel(
            self._connection, self.call("GET", path_of(name), version=version), self._progress, version
        )

    def models(self) -> Iterator[PublishedModel]:
        """Your published models, in the order of their names."""
        page: Json = {"next_cursor": ""}
        while page["next_cursor"] is not None:
            page = self.call("GET", "/v1/models", cursor=page["next_cursor"])
            yield from (PublishedModel(self._connection, state, self._progress) for state in page["models"])

    def call(self, method: str, path: str, body: Any = None, **query: Any) -> Any:
        """Calls any route. Returns its JSON, or its bytes if the response is not JSON."""
        if not path.startswith("/"):  # a whole URL would take the key to another host
            raise ValueError(f"A route starts with a slash, as /v1/jobs does, and {path!r} does not.")
        answer = self._connection.send(method.upper(), path, None if body is None else encode(body), query)
        return answer.json() if answer.headers.get("Content-Type") == "application/json" else answer.content

    def _submit(self, kind: str, subject: Json, data: Any, options: Json) -> Job:
        key = options.pop("idempotency_key", None)
        body = _request({"kind": kind, **subject}, data, options)
        try:
            answer = self._connection.send("POST", "/v1/jobs", encode(body), idempotency_key=key)
        except ServiceError as error:
            if is_table(data) and (unsent := [name for name in as_columns(data) if name not in body["data"]]):
                error.add_note(f"The model does not name these columns, so they were not sent: {', '.join(unsent)}.")
            raise
        return Job(self._connection, answer.json(), self._progress)


def _request(subject: Json, data: Any, options: Json) -> Json:
    if isinstance(data, str | os.PathLike):
        raise TypeError(f"To use a file as data, pass client.upload({os.fspath(data)!r}).")
    request = subject | options | ({} if data is None else {"dataset" if isinstance(data, Dataset) else "data": data})
    names = named_by(request).union(request.pop("also", ()))

    def trimmed(fields: Json) -> Json:
        return (
            fields | {"data": only(names | times_for(request, fields["data"]), fields["data"])}
            if "data" in fields
            else fields
        )

    entries = {name: trimmed(with_levels(entry, data)) for name, entry in request.get("models", {}).items()}
    return trimmed(with_levels(request, data)) | ({"models": entries} if entries else {})


def _entry(model: Model | Job) -> Json:
    return model if isinstance(model, dict) else {"job" if isinstance(model, Job) else "model": model}
