"""Download a `prediction` job's table."""

import codecs
from enum import StrEnum
from itertools import chain
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import Field

from bayesd.core.errors import InputError
from jobs.finished import NotSucceeded, files_of
from jobs.records import Status
from service.http.downloads import download, pieces_of
from service.http.errors import problem_responses
from service.http.query_parameters import QueryParameters
from service.routes.dependencies import OwnedJob, SharedBackend

router = APIRouter(prefix="/v1/jobs", tags=["jobs"], responses=problem_responses(404, 409, 422, 503))
_PARQUET = "application/vnd.apache.parquet"


class TableFormat(StrEnum):
    CSV = "csv"
    PARQUET = "parquet"


class TableQuery(QueryParameters):
    format: TableFormat = TableFormat.CSV
    bom: bool = Field(False, description="For CSV: begin with a byte order mark, which Excel needs to read UTF-8.")


@router.get(
    "/{id}/table",
    summary="Download a prediction's table",
    response_class=Response,
    responses={200: {"content": {"text/csv": {}, _PARQUET: {}}}},
)
def read_table(record: OwnedJob, query: Annotated[TableQuery, Query()], backend: SharedBackend) -> Response:
    """A row for each row that was sent, in their order: the copied columns, and then the predictions."""
    if record.kind != "prediction":
        raise InputError(f"Only a `prediction` job has a table, not a `{record.kind}` job. Submit one with this `job`.")
    if record.whole:
        raise InputError(f"This job predicted a part of the rows. The table is that of the job `{record.whole}`.")
    if query.bom and query.format is not TableFormat.CSV:
        raise InputError("`bom` can be used only with `format=csv`.", pointer="/query/bom")
    if record.status is not Status.SUCCEEDED:
        raise NotSucceeded(record)
    with files_of(record.id, backend.records):
        file = backend.store.open_table(record.latest_attempt)
    if query.format is TableFormat.PARQUET:
        return download(pieces_of(file), file, _PARQUET, f"{record.id}.parquet")
    from service.export.table import table_as_csv  # which loads pyarrow, and most API processes do without that

    return download(chain([codecs.BOM_UTF8] * query.bom, table_as_csv(file)), file, "text/csv", f"{record.id}.csv")
