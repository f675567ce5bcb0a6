"""The kind `prediction`. Its table is cut into blocks, and each child job gets a file with some of them."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from bayesd.analysis.finished import JobId
from bayesd.analysis.prediction import PredictRequest
from bayesd.core.long_run import RunResult
from bayesd.core.schema import ChainSummary, Integer
from jobs.published import ModelName
from jobs.spec import JobSpec

# The files in a job's folder that it needs until it has ended.
MODEL_FILE, BLOCKS_FILE, COPIED_FILE = "model.zip", "blocks.arrow", "copied.arrow"
ROW_NUMBER = "`row`"  # a column that no model can name


class PredictionSpec(JobSpec, PredictRequest):
    """Predict each row of a table of any allowed size. `GET .../table` gives the results."""

    model_config = ConfigDict(serialize_by_alias=True)

    kind: Literal["prediction"]
    job: JobId | None = None
    published: ModelName | None = Field(None, description="The name of a published model, in place of `job`.")
    version: Integer | None = Field(None, ge=1, description="With `published`. By default, the current one.")
    copied: list[str] = Field([], alias="copy", max_length=1000, description="Columns to carry along, such as ids.")

    @model_validator(mode="after")
    def _of_one_source(self) -> Self:
        if (self.job is None) == (self.published is None):
            raise ValueError("must have exactly one of `job` and `published`")
        if self.version and self.job is not None:
            raise ValueError("cannot have `version` beside `job`: only a `published` model has versions")
        return self


class PredictionInputs(BaseModel):
    rows: int
    constants: dict[str, Any]  # what the request's `data` and `set` hold besides columns
    is_whole: bool  # each model's rows are one block
    version: int | None


class PredictionResult(RunResult):
    method: str = "posterior_predictive"
    rows: int
    columns: list[str] = Field(description="The columns of the table.")
    quantities: dict[str, ChainSummary] = Field(description="Those that are one number, such as a total of the rows.")
    version: int | None = Field(description="The version of the published model that was used.")
