"""Routes that are answered at once. Each is a library function from a request model to a result model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic

from pydantic import BaseModel

from bayesd.analysis.finished import OpenJob, no_jobs
from bayesd.datasets.attach import OpenDataset, no_datasets, with_datasets
from service.http.bodies import Model, parse, serialise

_INLINE_BYTES = 16_384


@dataclass(frozen=True)
class Endpoint(Generic[Model]):
    path: str
    function: Callable[[Model], BaseModel] | Callable[[Model, OpenJob], BaseModel]
    request: type[Model]
    result: type[BaseModel]
    tag: str
    summary: str
    description: str
    example: dict[str, Any]
    # So quick that a small body is answered on the event loop. A predicate is given the parsed request.
    inline: bool | Callable[[Model], bool] = False
    # The request may name a `job`, so `function` is also given the way to open the caller's. Not when inline.
    opens_jobs: bool = False

    def answer(self, body: bytes, open_job: OpenJob = no_jobs, open_dataset: OpenDataset = no_datasets) -> bytes:
        """JSON to JSON, with no HTTP. `service.errors.problem_from` explains whatever it raises."""
        return self.answer_parsed(parse(self.request, body), open_job, open_dataset)

    def answer_parsed(
        self, request: Model, open_job: OpenJob = no_jobs, open_dataset: OpenDataset = no_datasets
    ) -> bytes:
        function: Callable[..., BaseModel] = self.function
        request = with_datasets(request, open_dataset)
        return serialise(function(request, open_job) if self.opens_jobs else function(request))

    def answer_if_quick(self, body: bytes) -> bytes | None:
        if not self.inline or len(body) > _INLINE_BYTES:
            return None
        request = parse(self.request, body)
        return self.answer_parsed(request) if self.inline is True or self.inline(request) else None
