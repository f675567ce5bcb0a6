"""Routes that are answered at once. Each is a library function from a request model to a result model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, get_type_hints

from pydantic import BaseModel

from bayesd.analysis.finished import OpenJob, no_jobs
from bayesd.analysis.prior_from import with_carried_priors
from bayesd.datasets.attach import OpenDataset, no_datasets, with_datasets
from service.http.bodies import parse, serialise

_INLINE_BYTES = 16_384


@dataclass
class Endpoint:
    """The annotations of `function` define the route's schemas. It takes a request, and `open_job` if it reads jobs."""

    path: str
    function: Callable[..., BaseModel]
    tag: str
    summary: str
    description: str
    example: dict[str, Any]
    # Whether it is quick enough to answer a small body on the event loop. A predicate receives the parsed request.
    inline: bool | Callable[[Any], bool] = False
    is_question: bool = False  # it reads jobs' draws, and has the time limit of a question

    def __post_init__(self) -> None:
        hints = get_type_hints(self.function)
        self.request: type[BaseModel] = hints["request"]
        self.result, self.opens_jobs = hints["return"], "open_job" in hints

    def answer(self, body: bytes, open_job: OpenJob = no_jobs, open_dataset: OpenDataset = no_datasets) -> bytes:
        """Map a JSON request to a JSON result, without HTTP.

        `service.http.errors.problem_from` explains any exception.
        """
        return self.answer_parsed(parse(self.request, body), open_job, open_dataset)

    def answer_parsed(self, request: Any, open_job: OpenJob, open_dataset: OpenDataset) -> bytes:
        request = with_carried_priors(with_datasets(request, open_dataset), open_job)
        return serialise(self.function(request, open_job) if self.opens_jobs else self.function(request))

    def answer_if_quick(self, body: bytes) -> bytes | None:
        if not self.inline or len(body) > _INLINE_BYTES:
            return None
        request = parse(self.request, body)
        is_quick = self.inline is True or self.inline(request)
        return self.answer_parsed(request, no_jobs, no_datasets) if is_quick else None
