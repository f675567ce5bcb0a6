"""A job, and the questions that its draws can answer."""

import io
import itertools
import math
import os
import sys
import tempfile
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from bayesd_client import progress
from bayesd_client.answer import Answer, pandas
from bayesd_client.columns import as_columns, is_frame, named_by, names_in, only
from bayesd_client.connection import Connection
from bayesd_client.encoding import encode
from bayesd_client.errors import BayesdError, ConvergenceWarning, JobFailed
from bayesd_client.levels import levels_of_refit
from bayesd_client.stored import Dataset, Json, Stored
from bayesd_client.table import html, table
from bayesd_client.uploading import upload

File = str | os.PathLike[str]
Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
_MAX_ROWS_AS_JSON = 10_000


class Job(Stored):
    """A job as it was last read. Printing one that has succeeded gives its table."""

    _collection = "/v1/jobs"

    def __init__(self, connection: Connection, state: Json, show_progress: bool | None) -> None:
        super().__init__(connection, state)
        self._show_progress = show_progress

    @property
    def status(self) -> Status:
        return self._state["status"]

    @property
    def result(self) -> Json:
        """The service's result. Raises JobFailed if the job has failed or was cancelled."""
        if self.status in ("queued", "running"):
            raise BayesdError(f"Job {self.id} is {self.status}. Call wait() first.")
        if self.status != "succeeded":
            error = self._state["error"] or {"code": "cancelled", "message": "It was cancelled."}
            raise JobFailed(self.id, error["code"], error["message"])
        return (self._state if self._state["result"] else self.refresh()._state)["result"]  # a list has no results

    @cached_property
    def request(self) -> Json:
        """The request as it was accepted. For a formula, `model` is the text that it stands for."""
        return self._get("/request")

    @cached_property
    def _request_without_rows(self) -> Json:
        return self._get("/request", rows="false")

    @property
    def _names(self) -> set[str]:
        """The columns that new rows may need. It is empty for a bridge from another job, which has no model."""
        request = self._request_without_rows
        return named_by(request) and named_by(request).union(request.get("data") or ())

    @property
    def metadata(self) -> Json:
        return self._state["metadata"]

    @property
    def parent_id(self) -> str | None:
        """For a refit, the job that it came from."""
        return self._state["parent"]

    @property
    def published_version(self) -> int | None:
        """With `publish`, the version that it became if it converged."""
        return (self._state["published"] or {}).get("version")

    @property
    def parameters(self) -> dict[str, Json]:
        if "parts" in self.result:
            raise BayesdError('A job with `each` has parameters for each part: see to_frame(), or result["parts"].')
        return self.result["parameters"]

    @property
    def converged(self) -> bool:
        known = self._state.get("converged")
        return self.result["converged"] if known is None else known

    def table(self) -> str:
        """The parameters (for a comparison, the models), the verdict and the warnings."""
        return table(self.result, self._remarks())

    def _remarks(self) -> list[str]:
        return []

    def to_frame(self) -> Any:
        """The table as a pandas frame. With `each`, it has a row for each parameter of each part."""
        if "parts" not in self.result:
            return Answer(self.result).to_frame()
        fitted = {label: part for label, part in self.result["parts"].items() if part["parameters"]}
        frames = {label: Answer(part).to_frame().assign(converged=part["converged"]) for label, part in fitted.items()}
        return pandas().concat(frames, names=["part", "parameter"])

    def _repr_html_(self) -> str | None:
        return html(self.result, self._remarks()) if self.status == "succeeded" else None

    def __repr__(self) -> str:
        return f"<Job {self.id}: {self._state['kind']}, {self.status}>"

    def __str__(self) -> str:
        return self.table() if self.status == "succeeded" else repr(self)

    def refresh(self) -> Self:
        self._state = self._get("")
        return self

    def wait(self, timeout: float | None = None) -> Self:
        """Waits for the end. After `timeout` seconds it raises TimeoutError, and the job goes on."""
        return self._wait(timeout)

    def _wait(self, timeout: float | None = None) -> Self:
        """Only public methods call this, so that a warning points at the user's line."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        bar = sys.stderr.isatty() if self._show_progress is None else self._show_progress
        try:
            while self.status in ("queued", "running"):
                if bar:
                    progress.show(self._state["progress"]["phase"], self._state["progress"]["fraction"])
                left = max(0, deadline - time.monotonic())
                self._state = self._get("", wait=round(min(left, 0.5 if bar else 20), 3))
                if not left and self.status in ("queued", "running"):
                    raise TimeoutError(f"Job {self.id} is still {self.status} after {timeout} seconds.")
        finally:
            if bar:
                progress.clear()
        if not self.converged:
            reasons = " ".join(warning["message"] for warning in self.result["warnings"])
            warnings.warn(f"Job {self.id} has not converged. {reasons}", ConvergenceWarning, stacklevel=3)
        return self

    def cancel(self) -> Self:
        self._state = self._post("/cancel", {})
        return self

    def extend(self, *, wait: bool = True, **options: Any) -> "Job":
        """A new job that continues these chains, by `draws` or to a `target_ess`."""
        job = type(self)(self._connection, self._post("/extend", options), self._show_progress)
        return job._wait() if wait else job

    def refit(self, data: Any, *, append: bool = False, wait: bool = True, **options: Any) -> Self:
        """A new job with this one's model and options, on new rows, or with `append` on the old and the new."""
        rows: Json = {"dataset": data} if isinstance(data, Dataset) else {"data": only(self._names, data)}
        options |= levels_of_refit(self._request_without_rows, options.get("levels"), data, append=append)
        job = type(self)(
            self._connection, self._post("/refit", {**rows, "append": append, **options}), self._show_progress
        )
        return job._wait() if wait else job

    def reweight(self, add: str | Sequence[str], data: Any = None, *, wait: bool = True, **options: Any) -> "Job":
        """A new job with these draws, weighted by the added observations or terms."""
        rows = (
            {}
            if data is None
            else {"dataset": data}
            if isinstance(data, Dataset)
            else {"data": only(names_in(add), data)}
        )
        job = Job(self._connection, self._post("/reweight", {"add": add, **rows, **options}), self._show_progress)
        return job._wait() if wait else job

    def as_prior(self, *names: str) -> Json:
        """The value of `prior_from` that gives these unknowns their posterior in this job as their prior."""
        return {"job": self.id, "names": list(names)}

    def optimize(self, choose: Mapping[str, Any], data: Any = None, **options: Any) -> Answer:
        """Chooses columns within their bounds, to `maximize` or `minimize` an expression's posterior mean."""
        texts = [options.get("maximize") or options.get("minimize") or "", *options.get("subject_to", ())]
        return self._post("/optimize", {"choose": choose, **self._new_rows(data, names_in(texts)), **options})

    def cross_validate(self, *, wait: bool = True, **options: Any) -> "Job":
        """Refits this job with each of `folds` or each group of `by` held out, or backtests it by `horizon`."""
        body = encode({"kind": "cross_validation", "job": self, **options})
        job = Job(self._connection, self._connection.send("POST", "/v1/jobs", body).json(), self._show_progress)
        return job._wait() if wait else job

    def effects(self, column: str, values: Any = None, **options: Any) -> Answer:
        """What difference a column makes to the mean outcome, also as a `sentence`."""
        rows = self._new_rows(
            options.pop("data", None), [options[name] for name in ("by", "weights") if name in options]
        )
        return self._post("/effects", {"column": column, "values": values, **rows, **options})

    def query(self, quantities: Mapping[str, str], **options: Any) -> Answer:
        """Summaries of expressions over the draws, under `quantities`. The mean of `a > b` is its probability."""
        return self._post("/query", {"quantities": quantities, **options})

    def region(self, x: str, y: str, **options: Any) -> Answer:
        """Credible regions of two quantities, as contours."""
        return self._post("/region", {"x": x, "y": y, **options})

    def predict(self, data: Any = None, **options: Any) -> Answer:
        """Predictions for new rows, or by default for the fitted ones."""
        return self._post("/predict", self._new_rows(data, names_in(options.get("quantities", {}).values())) | options)

    def score(self, data: Any, **options: Any) -> Answer:
        """The log predictive density of each new row's outcome, their sum `elpd`, and each outcome's `cdf`."""
        return self._post("/score", self._new_rows(data) | options)

    def predict_table(self, data: Any = None, *, wait: bool = True, **options: Any) -> "Prediction":
        """A job that predicts each row of a table of any size."""
        job = Prediction._submit(self._connection, {"job": self}, data, self._names, options, self._show_progress)
        return job._wait() if wait else job

    def _new_rows(self, data: Any, also: Iterable[str] = ()) -> Json:
        if isinstance(data, Dataset):
            return {"dataset": data}
        if is_frame(data) and self._names:
            data = only(self._names.union(also), data) or data
        return {} if data is None else {"data": data}

    def outline(self) -> Json:
        """Its outcomes, the columns that new rows need, and the effects that its model has."""
        return self._get("/outline")

    def loo(self) -> Json:
        """Leave-one-out cross-validation, with Pareto k."""
        return self._get("/loo")

    def sensitivity(self) -> Json:
        """How far each result leans on the prior."""
        return self._get("/sensitivity")

    def checks(self) -> Json:
        """Predictive checks."""
        return self._get("/checks")

    def draws(self, variables: Sequence[str] | None = None, thin: int | None = None) -> dict[str, list[list[float]]]:
        """For each element, a list of draws for each chain."""
        return self._get("/draws", variables=variables, thin=thin)["draws"]

    def draws_frame(self, variables: Sequence[str] | None = None, thin: int | None = None) -> Any:
        """The draws as a pandas frame, indexed by chain and draw."""
        draws = self.draws(variables, thin)
        chains = next(iter(draws.values()))
        index = pandas().MultiIndex.from_product([range(len(chains)), range(len(chains[0]))], names=["chain", "draw"])
        return pandas().DataFrame({name: list(itertools.chain(*values)) for name, values in draws.items()}, index)

    def save_draws(self, path: File, format: str, **options: Any) -> Path:
        """Writes the draws as `csv`, `npz`, `netcdf`, `getdist` or `json`."""
        return self._save("/draws", path, format=format, **options)

    def plot(
        self,
        kind: Literal["trace", "corner", "predictive", "effect", "forest", "survival", "check"],
        path: File,
        **options: Any,
    ) -> Path:
        """Writes a picture to a path that ends in .png or .svg. A corner plot can `overlay` a list of other jobs."""
        if others := options.pop("overlay", None):
            options["with"] = ",".join(getattr(other, "id", other) for other in others)
        suffix = Path(path).suffix.lower()
        if suffix not in (".png", ".svg"):
            raise ValueError(f"A plot's file must end in .png or .svg, and {path} does not.")
        return self._save(f"/plots/{kind}{suffix}", path, **options)

    def report(self, path: File) -> Path:
        """Writes one self-contained HTML page."""
        return self._save("/report", path)

    def to_arviz(self) -> Any:
        """The draws and the sampler's statistics as ArviZ data, in memory."""
        try:
            import arviz
        except ModuleNotFoundError as error:
            raise ImportError("to_arviz() needs ArviZ: pip install arviz h5netcdf h5py") from error
        with tempfile.TemporaryDirectory() as folder:
            opened = arviz.from_netcdf(self.save_draws(Path(folder) / "draws.nc", "netcdf"))
            loaded = opened.load()
            opened.close()
        return loaded

    def _get(self, route: str, **query: Any) -> Answer:
        return Answer(self._connection.send("GET", self._path + route, query=query).json())

    def _post(self, route: str, body: Json) -> Answer:
        return Answer(self._connection.send("POST", self._path + route, encode(body)).json())

    def _save(self, route: str, path: File, **query: Any) -> Path:
        Path(path).write_bytes(self._connection.send("GET", self._path + route, query=query).content)
        return Path(path)


class Prediction(Job):
    """A job that predicts each row of a table."""

    @classmethod
    def _submit(
        cls, connection: Connection, source: Json, data: Any, names: set[str], options: Json, show_progress: bool | None
    ) -> Self:
        """Of a frame, only `names` are sent, if there are any, and the columns that the options name."""
        key, rows = options.pop("idempotency_key", None), {} if data is None else {"data": data}
        with ExitStack() as cleanup:
            if isinstance(data, Dataset):
                rows = {"dataset": data}
            elif is_frame(data):
                also = [*options.get("copy", ()), *names_in(options.get("quantities", {}).values())]
                rows["data"] = columns = (names and only(names.union(also), data)) or as_columns(data)
                # An upload would rename other columns, and give a repeated request another dataset.
                if len(data) > _MAX_ROWS_AS_JSON and all(map(str.isidentifier, columns)) and key is None:
                    rows = {"dataset": upload(connection, columns, {})}
                    cleanup.callback(rows["dataset"].delete)  # the job keeps its own copy
            body = encode({"kind": "prediction", **source, **rows, **options})
            return cls(connection, connection.send("POST", "/v1/jobs", body, idempotency_key=key).json(), show_progress)

    def to_frame(self) -> Any:
        """The table as a pandas frame, with a row for each row that was sent. This needs pyarrow."""
        answer = self._connection.send("GET", f"{self._path}/table", query={"format": "parquet"})
        return pandas().read_parquet(io.BytesIO(answer.content))

    def save_table(self, path: File) -> Path:
        """Writes the table to a path that ends in .csv or .parquet."""
        if (suffix := Path(path).suffix.lower()) not in (".csv", ".parquet"):
            raise ValueError(f"A table's file must end in .csv or .parquet, and {path} does not.")
        return self._save("/table", path, format=suffix[1:])


def job_of(connection: Connection, state: Json, show_progress: bool | None) -> Job:
    return (Prediction if state["kind"] == "prediction" else Job)(connection, state, show_progress)
