"""Download a job's draws."""

import codecs
from collections.abc import Iterator
from contextlib import ExitStack, closing
from enum import StrEnum
from functools import partial
from itertools import chain
from typing import Annotated, BinaryIO

from fastapi import APIRouter, HTTPException, Query
from fastapi.responses import StreamingResponse
from pydantic import Field

from bayesd.core.errors import InputError
from bayesd.core.schema import Real, Result
from jobs.backend import Backend
from jobs.finished import files_of
from jobs.netcdf import StoredDraws
from jobs.records import Record, Status
from service.export.archives import as_getdist, as_npz
from service.export.formats import as_csv, as_json, select
from service.export.log_likelihood import log_likelihoods
from service.http.errors import problem_responses
from service.http.query_parameters import QueryParameters
from service.routes.dependencies import OwnedJob, SharedBackend

router = APIRouter(prefix="/v1/jobs", tags=["draws"], responses=problem_responses(404, 409, 422, 503))
_NETCDF = "application/x-netcdf"
_ZIP = "application/zip"


class DrawsFormat(StrEnum):
    JSON = "json"
    CSV = "csv"
    NPZ = "npz"
    NETCDF = "netcdf"
    GETDIST = "getdist"


class DrawsQuery(QueryParameters):
    format: DrawsFormat = DrawsFormat.JSON
    variables: list[str] = Field(
        [], description="Variables or elements, such as `mu,b[0]`; by default all. NetCDF and npz hold whole variables."
    )
    thin: int = Field(1, ge=1, le=10**9, description="Keep one draw in this many.", examples=[10])
    log_likelihood: bool = Field(False, description="For NetCDF: add the group that `arviz.loo` needs.")
    bom: bool = Field(False, description="For CSV: begin with the byte-order mark that Excel needs to show accents.")


class DrawsByElement(Result):
    draws: dict[str, list[list[Real]]] = Field(description="For each element, one list for each chain.")


@router.get(
    "/{id}/draws",
    summary="Download the draws",
    response_model=DrawsByElement,
    responses={200: {"content": {"text/csv": {}, _NETCDF: {}, _ZIP: {}}}},
)
def read_draws(record: OwnedJob, query: Annotated[DrawsQuery, Query()], backend: SharedBackend) -> StreamingResponse:
    """The chains of a job that has succeeded: as JSON, CSV, npz for NumPy, NetCDF for ArviZ or a zip for GetDist."""
    if record.status is not Status.SUCCEEDED:
        mend = "Submit it again." if record.status.ended else "Wait for it with `?wait=` on the job."
        raise HTTPException(409, f"The job has no draws, as its status is `{record.status}`. {mend}")
    for name, wanted in (("log_likelihood", DrawsFormat.NETCDF), ("bom", DrawsFormat.CSV)):
        if getattr(query, name) and query.format is not wanted:
            raise InputError(f"`{name}` goes with `format={wanted}` alone.", pointer=f"/query/{name}")
    open_job = partial(backend.finished_jobs(record.owner).open, record.id)
    with ExitStack() as opened:
        file = opened.enter_context(_draws_file(record, backend))
        stored = opened.enter_context(closing(StoredDraws(file)))
        selection = select(stored.axes, query.variables)
        if query.format is DrawsFormat.NETCDF:
            if query.thin == 1 and not query.variables and not query.log_likelihood:
                return _download(_then_close(_pieces(file), opened.pop_all()), _NETCDF, f"{record.id}.nc")
            more = {"log_likelihood": log_likelihoods(open_job(), stored, query.thin)} if query.log_likelihood else {}
            opened.enter_context(file := stored.extract(selection, query.thin, **more))
            return _download(_then_close(_pieces(file), opened.pop_all()), _NETCDF, f"{record.id}.nc")
        draws = stored.series(selection, query.thin)
        if query.format is DrawsFormat.NPZ:
            return _download(_then_close(as_npz(draws), opened.pop_all()), _ZIP, f"{record.id}.npz")
        if query.format is DrawsFormat.GETDIST:
            model = open_job().model
            draws |= stored.series(
                (name for parameter in model.parameters for name in parameter.reported_names), query.thin
            )
            pieces = as_getdist(draws, selection, model)
            return _download(_then_close(pieces, opened.pop_all()), _ZIP, f"{record.id}.zip")
        if query.format is DrawsFormat.CSV:
            pieces = chain([codecs.BOM_UTF8] * query.bom, as_csv(draws, selection))
            return _download(_then_close(pieces, opened.pop_all()), "text/csv", f"{record.id}.csv")
        pieces = _then_close(as_json(draws, selection), opened.pop_all())
        return StreamingResponse(pieces, media_type="application/json")


def _draws_file(record: Record, backend: Backend) -> BinaryIO:
    with files_of(record.id, backend.records):
        try:
            return backend.store.open_draws(record.latest_attempt)
        except FileNotFoundError:
            if record.kind == "mcmc" and not record.parts:
                raise
    mend = (
        "They are with the jobs that `parts` names."
        if record.parts and record.kind in ("mcmc", "comparison")
        else "Run an `mcmc` job for those."
    )
    raise HTTPException(409, f"This `{record.kind}` job has no draws. {mend}")


def _then_close(pieces: Iterator[bytes], opened: ExitStack) -> Iterator[bytes]:
    with opened:
        yield from pieces


def _download(pieces: Iterator[bytes], media_type: str, file_name: str) -> StreamingResponse:
    headers = {"Content-Disposition": f'attachment; filename="{file_name}"'}
    return StreamingResponse(pieces, media_type=media_type, headers=headers)


def _pieces(file: BinaryIO) -> Iterator[bytes]:
    file.seek(0)
    while piece := file.read(2**20):
        yield piece
