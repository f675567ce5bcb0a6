"""A fitted formula, which can describe the effect of each predictor."""

from functools import cached_property

from bayesd_client.columns import predictors_in
from bayesd_client.job import Job


class Regression(Job):
    """If the job has converged, printing it shows a sentence for each predictor below the table."""

    @cached_property
    def sentences(self) -> dict[str, str]:
        """For each predictor, its effect in words."""
        names = predictors_in(self.request["formula"], self.request["data"])
        return {name: self.effects(name, level=self.request.get("level", 0.95))["sentence"] for name in names}

    def _remarks(self) -> list[str]:
        has_effects = self.converged and "parts" not in self.result
        return [f"family: {self.request['family']}", *(self.sentences.values() if has_effects else ())]
