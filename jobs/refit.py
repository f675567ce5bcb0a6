"""A new job with an earlier one's model and options, on new rows."""

from pydantic import Field

from bayesd.core.errors import InputError
from bayesd.core.problem import Data, DatasetId, Family, Levels, Problem
from bayesd.core.schema import Flag
from bayesd.datasets.attach import OpenDataset, with_datasets
from bayesd.datasets.categories import levels_of_refit
from bayesd.datasets.rows import with_new_rows
from jobs.published import Publishing
from jobs.spec import JobOptions, JobSpec


class Refit(JobOptions, Publishing):
    """The new rows. The other fields are the earlier job's unless given, but for `publish`."""

    data: Data = Field(default_factory=dict, description="Constants that are left out stay as they were.")
    dataset: DatasetId | None = None
    append: Flag = Field(False, description="Fit the old rows and the new together.")
    family: Family | None = None
    levels: Levels | dict[str, Levels] | None = None


def refitted(spec: JobSpec, refit: Refit, open_dataset: OpenDataset) -> JobSpec:
    if not isinstance(spec, Problem) or not spec.has_model:
        raise InputError(f"This `{spec.kind}` job has no single model and data of its own. Submit a new job.")
    changes = {
        name: getattr(refit, name) for name in refit.model_fields_set & {*JobOptions.model_fields, "family", "levels"}
    }
    if isinstance(spec, Publishing):
        changes["publish"] = refit.publish  # never inherited, or a trial on other rows would go into production
    elif refit.publish:
        raise InputError(f"A `{spec.kind}` job has no draws to publish. Refit an `mcmc` job.", pointer="/publish")
    if refit.dataset is not None:
        columns = open_dataset(refit.dataset)
        refit = with_datasets(refit, lambda _: columns)
        if levels := levels_of_refit(spec, refit.levels, columns.categories, append=refit.append):
            changes["levels"] = levels
    changes["data"] = with_new_rows(spec, refit.data, append=refit.append, also=getattr(spec, "each", None))
    return spec.model_copy(update=changes | ({"model": None} if spec.formula else {}))  # its text follows the data
