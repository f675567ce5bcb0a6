"""Upload, list, read and delete datasets."""

from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from bayesd.core.schema import Result
from jobs.backend import Backend
from jobs.datasets import Dataset
from service.compute import deadlines
from service.http.bodies import json_response, read_body, serialise
from service.http.errors import problem_responses, response_from
from service.http.idempotency import IdempotencyKey
from service.http.query_parameters import QueryParameters
from service.jobs.file_task import file_task
from service.jobs.upload import UPLOAD_PATH, UploadOptions
from service.routes.dependencies import Owner, SharedBackend, compute

router = APIRouter(prefix=UPLOAD_PATH, tags=["datasets"], responses=problem_responses(422, 503))
DatasetId = Annotated[str, Path(description="The dataset's `id`.")]
_EXAMPLE = "dose,response\n1,2.1\n2,3.9\n3,6.2\n"
_FILE = {
    "text/csv": {"schema": {"type": "string"}, "examples": {"example": {"value": _EXAMPLE}}},
    "application/octet-stream": {"schema": {"type": "string", "format": "binary"}},
}


class DatasetListing(QueryParameters):
    limit: int = Field(50, ge=1, le=1000, description="Datasets on a page.")
    cursor: str | None = Field(None, max_length=100, description="The `next_cursor` of the page before.")


class DatasetPage(Result):
    datasets: list[Dataset]
    damaged: list[str] = Field(description="The ids on this page whose dataset can be deleted but not read.")
    next_cursor: str | None


@router.post(
    "",
    summary="Upload a table",
    status_code=201,
    response_model=Dataset,
    response_description="The table is stored. `Location` is its address.",
    responses=problem_responses(410, 413),
    openapi_extra={"requestBody": {"required": True, "content": _FILE}},
)
async def upload_dataset(
    request: Request, options: Annotated[UploadOptions, Query()], backend: SharedBackend, key: IdempotencyKey = None
) -> Response:
    """The body is a CSV, TSV, xlsx, Parquet or Arrow IPC file, under any content type.

    The query options override what is assumed.
    """
    backend.retention.check(options.keep_seconds, "/query/keep_seconds")
    task = file_task(options, key, await read_body(request))
    answer = await compute(request, UPLOAD_PATH, task, deadlines.for_upload(backend.settings))
    if answer.status != 200:
        return response_from(answer)
    dataset = await run_in_threadpool(_with_expiry, Dataset.model_validate_json(answer.body), backend)
    return json_response(
        serialise(dataset), 201, {"Location": f"{backend.settings.root_path}{UPLOAD_PATH}/{dataset.id}"}
    )


def _with_expiry(dataset: Dataset, backend: Backend) -> Dataset:
    return dataset.model_copy(update={"expires_at": backend.retention.expiry(dataset.created_at, dataset.keep_seconds)})


@router.get("", summary="List datasets")
def list_datasets(query: Annotated[DatasetListing, Query()], backend: SharedBackend, owner: Owner) -> DatasetPage:
    """Newest first, a page at a time."""
    found = list(islice(backend.datasets(owner).newest(query.cursor), query.limit + 1))
    page = found[: query.limit]
    ids = [entry if isinstance(entry, str) else entry.id for entry in page]
    return DatasetPage(
        datasets=[_with_expiry(entry, backend) for entry in page if isinstance(entry, Dataset)],
        damaged=[entry for entry in page if isinstance(entry, str)],
        next_cursor=ids[-1] if found[query.limit :] else None,
    )


@router.get("/{id}", summary="Read a dataset", responses=problem_responses(404))
def read_dataset(id: DatasetId, backend: SharedBackend, owner: Owner) -> Dataset:
    """Its columns, and how its file was read."""
    return _with_expiry(backend.datasets(owner).read(id), backend)


@router.delete("/{id}", summary="Delete a dataset", status_code=204, responses=problem_responses(404))
def delete_dataset(id: DatasetId, backend: SharedBackend, owner: Owner) -> None:
    """Jobs that were made from it keep their own copies."""
    backend.datasets(owner).delete(id)
