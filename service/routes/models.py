"""Publish, roll back, list, read, delete, export and import models."""

from contextlib import suppress
from datetime import datetime
from itertools import islice
from typing import Annotated, Self

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import Field, model_validator

from bayesd.analysis.finished import JobId
from bayesd.core import schema
from bayesd.core.errors import InputError
from bayesd.fitted.inputs import Signature
from jobs.damage import Damaged
from jobs.published import NAME_RULE, Index, NoSuchModel, PublishedModels, Version, change_message, is_name
from service.compute import deadlines
from service.http.bodies import json_response, parse, read_body, serialise
from service.http.downloads import download, pieces_of
from service.http.errors import problem_responses, response_from
from service.http.idempotency import IdempotencyKey
from service.http.openapi import request_body
from service.http.query_parameters import QueryParameters
from service.jobs.publishing import Publication, Published
from service.routes.dependencies import Owner, SharedBackend, compute

router = APIRouter(prefix="/v1/models", tags=["models"], responses=problem_responses(422, 503))
Name = Annotated[str, Path(description="The model's name: letters, digits, `-`, `_` and `.`.")]
_ZIP = {"schema": {"type": "string", "format": "binary"}}


class VersionQuery(QueryParameters):
    version: int | None = Field(None, ge=1, description="One version, in place of the current one or of all.")


class ModelListing(QueryParameters):
    limit: int = Field(100, ge=1, le=1000, description="Models on a page.")
    cursor: str = Field("", max_length=100, description="The `next_cursor` of the page before.")


class PublishRequest(schema.Request):
    job: JobId | None = Field(None, description="A job that has converged, which becomes the next version.")
    version: schema.Integer | None = Field(None, ge=1, description="An earlier version, which becomes current again.")

    @model_validator(mode="after")
    def _of_one_kind(self) -> Self:
        if (self.job is None) == (self.version is None):
            raise ValueError("must have exactly one of `job` and `version`")
        return self


class ModelOverview(schema.Result):
    name: str
    version: int = Field(description="The one that is described: the current one, unless another was asked for.")
    current: int = Field(description="The version that answers by default.")
    versions: list[int]
    job: str | None = Field(description="The job that this version came from; null if it was imported.")
    created_at: datetime = Field(description="When this version was added.")


class PublishedModel(Signature, ModelOverview):
    """A fit under a stable name."""


class ModelPage(schema.Result):
    models: list[ModelOverview] = Field(description="In the order of their names.")
    damaged: list[str] = Field(description="The names on this page whose model can be deleted but not read.")
    next_cursor: str | None


def _overview(index: Index, version: Version) -> ModelOverview:
    return ModelOverview(
        name=index.name,
        version=version.number,
        current=index.current,
        versions=[it.number for it in index.versions],
        job=version.job,
        created_at=version.created_at,
    )


def _described(models: PublishedModels, index: Index, version: Version) -> PublishedModel:
    return PublishedModel(**dict(_overview(index, version)), **dict(models.signature(index.name, version)))


def _note_change(request: Request, name: str) -> None:
    """This process's next answer must show the change, and cannot wait for its announcement."""
    request.app.state.model_indexes.forget(change_message(request.scope["owner"], name))


async def _add_version(request: Request, publication: Publication, body: bytes, status: int) -> Response:
    backend, owner, name = request.app.state.backend, request.scope["owner"], publication.name
    if not is_name(name):
        raise InputError(f"A model's name {NAME_RULE}.", pointer="/path/name")
    answer = await compute(request, publication.path, body, deadlines.for_publishing(backend.settings))
    if answer.status != 200:
        return response_from(answer)
    _note_change(request, name)
    request.app.state.model_metrics.start(owner, name)
    added = Published.model_validate_json(answer.body)
    model = await run_in_threadpool(_described, backend.published_models(owner), added.index, added.version)
    location = f"{backend.settings.root_path}{router.prefix}/{name}?version={model.version}"
    return json_response(serialise(model), status, {"Location": location})


@router.put(
    "/{name}",
    summary="Publish a job, or roll back",
    response_model=PublishedModel,
    responses=problem_responses(404, 409, 413),
    openapi_extra=request_body([PublishRequest], {"publish": {"job": "JOB"}, "roll_back": {"version": 1}}),
)
async def publish_model(
    request: Request, name: Name, backend: SharedBackend, owner: Owner, key: IdempotencyKey = None
) -> Response:
    """`job` adds the next version and makes it current. `version` makes an earlier one current."""
    asked, models = parse(PublishRequest, await read_body(request)), backend.published_models(owner)
    if asked.version is None:
        return await _add_version(request, Publication.of(name, "job", key), (asked.job or "").encode(), 200)
    index = await run_in_threadpool(models.make_current, name, asked.version)
    _note_change(request, name)
    return json_response(serialise(await run_in_threadpool(_described, models, index, index.version(None))))


@router.post(
    "/{name}/import",
    summary="Import a version",
    status_code=201,
    response_model=PublishedModel,
    responses=problem_responses(410, 413),
    openapi_extra={"requestBody": {"required": True, "content": {"application/octet-stream": _ZIP}}},
)
async def import_model(request: Request, name: Name, key: IdempotencyKey = None) -> Response:
    """The body is the zip that `export` gave. It becomes the next version, and the current one."""
    return await _add_version(request, Publication.of(name, "zip", key), await read_body(request), 201)


@router.get("", summary="List published models")
def list_models(query: Annotated[ModelListing, Query()], backend: SharedBackend, owner: Owner) -> ModelPage:
    """A page at a time, without their inputs."""
    models, page = backend.published_models(owner), ModelPage(models=[], damaged=[], next_cursor=None)
    names = list(islice((name for name in models.names() if name > query.cursor), query.limit + 1))
    for name in names[: query.limit]:
        try:
            with suppress(NoSuchModel):  # being written, or being deleted
                page.models.append(_overview(index := models.index(name), index.version(None)))
        except Damaged:
            page.damaged.append(name)
    page.next_cursor = names[-2] if names[query.limit :] else None
    return page


@router.get("/{name}", summary="Read a published model", responses=problem_responses(404))
def read_model(
    name: Name, query: Annotated[VersionQuery, Query()], backend: SharedBackend, owner: Owner
) -> PublishedModel:
    """Its versions, the columns that it takes, and what it predicts."""
    models = backend.published_models(owner)
    return _described(models, index := models.index(name), index.version(query.version))


@router.delete("/{name}", summary="Delete a model or a version", status_code=204, responses=problem_responses(404, 409))
async def delete_model(
    request: Request, name: Name, query: Annotated[VersionQuery, Query()], backend: SharedBackend, owner: Owner
) -> None:
    """Removes all its versions, or with `version` one that is not current."""
    if query.version is None:
        await run_in_threadpool(backend.published_models(owner).delete, name)
    else:
        await run_in_threadpool(backend.published_models(owner).delete_version, name, query.version)
    _note_change(request, name)


@router.get(
    "/{name}/export",
    summary="Export a version",
    response_class=Response,
    responses={200: {"content": {"application/zip": _ZIP}}, **problem_responses(404)},
)
def export_model(name: Name, query: Annotated[VersionQuery, Query()], backend: SharedBackend, owner: Owner) -> Response:
    """One zip of JSON and arrays, which another installation can import."""
    models = backend.published_models(owner)
    version = models.index(name).version(query.version)
    file = models.open(name, version.number, version.folder)
    return download(pieces_of(file), file, "application/zip", f"model-{name}-{version.number}.zip")
