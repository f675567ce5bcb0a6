"""A fitted formula, which can describe the effect of each predictor."""

from functools import cached_property

from bayesd_client.columns import formulas_in, predictors_in
from bayesd_client.job import Job

_OTHER_PARAMETERS = ("sigma", "phi", "shape", "nu")  # which leave the mean as it is


class Regression(Job):
    """If the job has converged, printing it shows a sentence for each predictor below the table."""

    @cached_property
    def sentences(self) -> dict[str, str]:
        """For each predictor, its effect in words."""
        means = [it for it in formulas_in(self.request) if it.partition("~")[0].strip() not in _OTHER_PARAMETERS]
        names = predictors_in({"formula": means}, self.request["data"])
        return {name: self.effects(name, level=self.request.get("level", 0.95))["sentence"] for name in names}

    def _remarks(self) -> list[str]:
        remarks = [f"family: {self.request['family']}"]
        if not self.converged or "parts" in self.result:
            return remarks
        ratios = self.result.get("hazard_ratios") or self.result.get("odds_ratios") or {}
        return [*remarks, *self.sentences.values(), *(ratio["sentence"] for ratio in ratios.values())]
