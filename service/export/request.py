"""What a download of draws asks for, and what the API passes to a compute process for it."""

from enum import StrEnum
from pathlib import Path

from pydantic import BaseModel, Field

from service.http.query_parameters import QueryParameters

EXPORT_PATH = "export"  # the path of the compute process's task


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

    @property
    def needs_model(self) -> bool:
        return self.format in (DrawsFormat.GETDIST, DrawsFormat.NETCDF)


class ExportTask(BaseModel):
    job_id: str
    query: DrawsQuery
    target: Path  # an empty temporary file, which the API holds open
