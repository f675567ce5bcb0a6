"""A fit under a stable name."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from bayesd_client.answer import Answer
from bayesd_client.columns import is_frame, names_in, only
from bayesd_client.connection import Connection
from bayesd_client.encoding import encode
from bayesd_client.errors import ServiceError
from bayesd_client.job import File, Prediction
from bayesd_client.stored import Dataset, Json


def path_of(name: str) -> str:
    return f"/v1/models/{quote(name, safe='')}"


class PublishedModel:
    """A model as it was last read. Whichever version is current answers, unless one was asked for by its number."""

    def __init__(
        self, connection: Connection, state: Json, show_progress: bool | None, pinned: int | None = None
    ) -> None:
        self._connection, self._state, self._show_progress, self._pinned = connection, state, show_progress, pinned
        self.name: str = state["name"]

    @property
    def version(self) -> int:
        return self._state["version"]

    @property
    def versions(self) -> list[int]:
        return self._state["versions"]

    @property
    def job_id(self) -> str | None:
        """The job that this version came from, unless it was imported."""
        return self._state["job"]

    @property
    def inputs(self) -> list[Json]:
        return self._whole_state["inputs"]

    @property
    def outcomes(self) -> list[str]:
        return self._whole_state["outcomes"]

    @property
    def _whole_state(self) -> Json:
        return self._state if "inputs" in self._state else self.refresh()._state  # a list has no inputs

    def __repr__(self) -> str:
        return f"<PublishedModel {self.name}: version {self.version}>"

    def refresh(self) -> Self:
        self._state = self._send("GET").json()
        return self

    def predict(self, data: Any = None, **options: Any) -> Answer:
        """Predictions for new rows, with the `version` that answered."""
        return self._ask("/predict", data, options)

    def score(self, data: Any, **options: Any) -> Answer:
        """The log predictive density of each new row's outcome, their sum `elpd`, and each outcome's `cdf`."""
        return self._ask("/score", data, options)

    def optimize(self, choose: Mapping[str, Any], data: Any = None, **options: Any) -> Answer:
        """Chooses columns within their bounds, to `maximize` or `minimize` an expression's posterior mean."""
        return self._ask("/optimize", data, {"choose": choose, **options})

    def predict_table(self, data: Any = None, *, wait: bool = True, **options: Any) -> Prediction:
        """A job that predicts each row of a table of any size."""
        source = {"published": self.name, "version": self.refresh().version}
        job = Prediction._submit(self._connection, source, data, self._columns(()), options, self._show_progress)
        return job._wait() if wait else job

    def make_current(self, version: int) -> Self:
        """Rolls back, or forward again."""
        body = encode({"version": version})
        self._state, self._pinned = self._connection.send("PUT", path_of(self.name), body).json(), None
        return self

    def export(self, path: File) -> Path:
        """Writes a zip, which `Client.import_model` takes."""
        Path(path).write_bytes(self._send("GET", "/export").content)
        return Path(path)

    def delete(self, version: int | None = None) -> None:
        """Removes one version that is not current, by default the one that was asked for, or else the whole model."""
        self._connection.send("DELETE", path_of(self.name), query={"version": version or self._pinned})

    def _send(self, method: str, route: str = "", body: Json | None = None) -> Any:
        content = None if body is None else encode(body)
        return self._connection.send(method, path_of(self.name) + route, content, {"version": self._pinned})

    def _columns(self, also: Iterable[str]) -> set[str]:
        return {*(column["name"] for column in self.inputs), *self._state["outcome_columns"], *also}

    def _ask(self, route: str, data: Any, options: Json) -> Answer:
        """Of a frame, only the model's columns are sent. A newer version may need others."""
        if not is_frame(data):
            rows = {} if data is None else {"dataset" if isinstance(data, Dataset) else "data": data}
            return Answer(self._send("POST", route, rows | options).json())
        also = names_in(options.get("quantities", {}).values())
        while True:
            names = self._columns(also)
            try:
                answer = Answer(self._send("POST", route, {"data": only(names, data) or data} | options).json())
                if answer["version"] == self.version or self.refresh()._columns(also) == names:
                    return answer
            except ServiceError as error:
                if error.status != 422 or self.refresh()._columns(also) == names:
                    raise
