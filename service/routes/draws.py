"""Download a job's draws."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from enum import StrEnum
from typing import Annotated, BinaryIO

from fastapi import APIRouter, HTTPException, Query
from fastapi.responses import StreamingResponse
from pydantic import Field

from bayesd.core.schema import Real, Result
from jobs.finished import FinishedJobs
from jobs.netcdf import StoredDraws
from jobs.records import Status
from service.export.archives import as_getdist, as_npz
from service.export.formats import as_csv, as_json, select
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
    try:
        file = backend.store.open_draws(record.latest_attempt)
    except FileNotFoundError:
        mend = "Each model's are with the job that `parts` names." if record.parts else "Run an `mcmc` job for those."
        raise HTTPException(409, f"This `{record.kind}` job has no draws. {mend}") from None
    if query.format is DrawsFormat.NETCDF and query.thin == 1 and not query.variables:
        return _download(_pieces(file), _NETCDF, f"{record.id}.nc")
    with ExitStack() as opened:
        stored = opened.enter_context(closing(StoredDraws(opened.enter_context(file))))
        selection = select(stored.axes, query.variables)
        if query.format is DrawsFormat.NETCDF:
            return _download(_pieces(stored.extract(selection, query.thin)), _NETCDF, f"{record.id}.nc")
        draws = stored.series(selection, query.thin)
        if query.format is DrawsFormat.NPZ:
            return _download(_then_close(as_npz(draws), opened.pop_all()), _ZIP, f"{record.id}.npz")
        if query.format is DrawsFormat.GETDIST:
            model = FinishedJobs(backend.records, backend.store, record.owner).open(record.id).model
            draws |= stored.series((parameter.name for parameter in model.parameters), query.thin)
            pieces = as_getdist(draws, selection, model)
            return _download(_then_close(pieces, opened.pop_all()), _ZIP, f"{record.id}.zip")
        if query.format is DrawsFormat.CSV:
            return _download(_then_close(as_csv(draws, selection), opened.pop_all()), "text/csv", f"{record.id}.csv")
        pieces = _then_close(as_json(draws, selection), opened.pop_all())
        return StreamingResponse(pieces, media_type="application/json")


def _then_close(pieces: Iterator[bytes], opened: ExitStack) -> Iterator[bytes]:
    with opened:
        yield from pieces


def _download(pieces: Iterator[bytes], media_type: str, file_name: str) -> StreamingResponse:
    headers = {"Content-Disposition": f'attachment; filename="{file_name}"'}
    return StreamingResponse(pieces, media_type=media_type, headers=headers)


def _pieces(file: BinaryIO) -> Iterator[bytes]:
    with file:
        while piece := file.read(2**20):
            yield piece
