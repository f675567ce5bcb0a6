"""A fitted formula, which can describe the effect of each predictor."""

from functools import cached_property

from bayesd_client.job import Job


class Regression(Job):
    """If the job has converged, printing it shows a sentence for each predictor below the table."""

    @cached_property
    def sentences(self) -> dict[str, str]:
        """For each predictor, its effect in words."""
        outline = self.outline()
        pairs = [(it["column"], it["y"]) for it in outline["effects"] if it["is_main"]]
        said = [(column, self.effects(column, y=y, level=outline["level"])["sentence"]) for column, y in pairs]
        return {name: " ".join(text for column, text in said if column == name) for name, _ in pairs}

    def _remarks(self) -> list[str]:
        remarks = [f"family: {self._request_without_rows['family']}"]
        if not self.converged or "parts" in self.result:
            return remarks
        ratios = self.result.get("hazard_ratios") or self.result.get("odds_ratios") or {}
        return [*remarks, *self.sentences.values(), *(ratio["sentence"] for ratio in ratios.values())]
