"""Routes that ask something of a finished job. Each is a library function, which a compute process runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from bayesd.analysis.finished import FinishedJob
from bayesd.datasets.attach import OpenDataset, no_datasets, with_datasets
from bayesd.fitted.fits import Fits
from service.http.bodies import parse, serialise

QUESTION_PATH = "question"  # a compute task's path: followed by the question's name and the job's id
MODEL_QUESTION_PATH = "model"  # followed by the question's name, the model's name, and its version's number and folder


@dataclass(frozen=True)
class Question:
    """With an `example`, it is a POST of `request`. Without, it is a GET, and `request` holds the query parameters."""

    name: str  # the path below the job's
    function: Callable[[Any, Any], BaseModel | bytes]  # takes a `FinishedJob` and the request
    request: type[BaseModel]
    result: type[BaseModel] | str  # a media type, where `function` gives bytes
    summary: str
    description: str
    example: dict[str, Any] | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    takes_fits: bool = False  # in place of the job. A published model can then answer it too

    def answer(self, subject: FinishedJob | Fits, body: bytes, open_dataset: OpenDataset = no_datasets) -> bytes:
        answer = self.function(subject, with_datasets(parse(self.request, body), open_dataset))
        return answer if isinstance(answer, bytes) else serialise(answer)
