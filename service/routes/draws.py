"""Download a job's draws."""

import codecs
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from bayesd.core.errors import InputError
from bayesd.core.schema import Real, Result
from jobs.backend import Backend
from jobs.netcdf import StoredDraws
from jobs.records import Record
from service.compute import deadlines
from service.export.archives import as_npz
from service.export.formats import as_csv, as_json, select
from service.export.request import EXPORT_PATH, DrawsFormat, DrawsQuery, ExportTask
from service.export.source import open_draws
from service.http.downloads import download, pieces_of
from service.http.errors import problem_responses, response_from
from service.routes.dependencies import OwnedJob, SharedBackend, compute

router = APIRouter(prefix="/v1/jobs", tags=["draws"], responses=problem_responses(404, 409, 422, 503))
# The media type of each format, and the suffix of its file name. JSON is not an attachment.
_FILE_TYPES = {
    DrawsFormat.JSON: ("application/json", None),
    DrawsFormat.CSV: ("text/csv", "csv"),
    DrawsFormat.NETCDF: ("application/x-netcdf", "nc"),
    DrawsFormat.NPZ: ("application/zip", "npz"),
    DrawsFormat.GETDIST: ("application/zip", "zip"),
}


class DrawsByElement(Result):
    draws: dict[str, list[list[Real]]] = Field(description="For each element, one list for each chain.")


@router.get(
    "/{id}/draws",
    summary="Download the draws",
    response_model=DrawsByElement,
    responses={200: {"content": {media_type: {} for media_type, suffix in _FILE_TYPES.values() if suffix}}},
)
async def read_draws(
    request: Request, record: OwnedJob, query: Annotated[DrawsQuery, Query()], backend: SharedBackend
) -> Response:
    """The chains of a job that has succeeded: as JSON, CSV, npz for NumPy, NetCDF for ArviZ or a zip for GetDist."""
    for name, wanted in (("log_likelihood", DrawsFormat.NETCDF), ("bom", DrawsFormat.CSV)):
        if getattr(query, name) and query.format is not wanted:
            raise InputError(f"`{name}` can be used only with `format={wanted}`.", pointer=f"/query/{name}")
    with ExitStack() as opened:
        if query.needs_model:
            descriptor, path = tempfile.mkstemp(prefix="bayesd-export-")
            opened.callback(Path(path).unlink, missing_ok=True)  # in case no compute process gets as far as that
            file = opened.enter_context(open(descriptor, "rb"))
            task = ExportTask(job_id=record.id, query=query, target=Path(path)).model_dump_json().encode()
            answer = await compute(request, EXPORT_PATH, task, deadlines.for_export(backend.settings))
            if answer.status != 200:
                return response_from(answer)
            pieces = pieces_of(file)
        else:
            pieces = await run_in_threadpool(_convert_stored_draws, record, query, backend, opened)
        media_type, suffix = _FILE_TYPES[query.format]
        return download(pieces, opened.pop_all(), media_type, suffix and f"{record.id}.{suffix}")


def _convert_stored_draws(record: Record, query: DrawsQuery, backend: Backend, opened: ExitStack) -> Iterator[bytes]:
    """The pieces of a download that needs no model. They are read from files that are added to `opened`."""
    file = opened.enter_context(open_draws(record, backend.finished_jobs(record.owner)))
    stored = opened.enter_context(closing(StoredDraws(file)))
    selection = select(stored.axes, query.variables)
    draws = stored.series(selection, query.thin)
    if query.format is DrawsFormat.NPZ:
        return as_npz(draws)
    if query.format is DrawsFormat.CSV:
        return chain([codecs.BOM_UTF8] * query.bom, as_csv(draws, selection))
    return as_json(draws, selection)
