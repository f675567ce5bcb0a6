"""Plots of a job, and its report. Matplotlib is imported by the first request that draws."""

from functools import partial
from importlib import import_module

from pydantic import Field

from bayesd.analysis.finished import FinishedJob
from bayesd.core.schema import Request
from bayesd.plots import CONTENT_POLICY
from service.endpoints.question import Question

_HEADERS = {"Content-Security-Policy": CONTENT_POLICY, "X-Content-Type-Options": "nosniff"}
_MEDIA_TYPES = {"png": "image/png", "svg": "image/svg+xml"}


class PlotOptions(Request):
    width: int | None = Field(None, ge=300, le=2000, description="In CSS pixels. The text keeps its size.")


class VariablesOptions(PlotOptions):
    variables: str | None = Field(
        None,
        max_length=4000,
        description="Names or elements, with commas between. By default scalars first, then those that mixed worst.",
        examples=["a,sigma"],
    )


class CornerOptions(VariablesOptions):
    others: str | None = Field(
        None,
        alias="with",
        pattern=r"^[^,]{1,100}(,[^,]{1,100}){0,5}$",
        description="The ids of up to six jobs whose contours to overlay, with commas between.",
    )


class PredictiveOptions(PlotOptions):
    x: str | None = Field(
        None, description="The column to plot against. By default, the numeric one with the largest effect."
    )
    y: str | None = Field(None, description="The observed name to plot. By default, the model's first.")
    steps: int | None = Field(None, ge=0, le=1000, description="For a series: how many rows to forecast.")


class CheckOptions(PlotOptions):
    y: str | None = Field(None, description="The observed name to plot. By default, the first that has such a plot.")


class EffectOptions(PlotOptions):
    column: str = Field(description="The column to set.", examples=["arm"])
    by: str | None = Field(None, description="A column of labels. Each label gets its own line.")
    y: str | None = Field(None, description="The observed name. By default the first that depends on `column`.")


class SurvivalOptions(PlotOptions):
    column: str | None = Field(None, description="A column to set, with a curve for each value. By default, one curve.")
    y: str | None = Field(None, description="The observed times. By default, the first that are censored.")


class ReportOptions(Request):
    pass


# Each is drawn by the function of its name, in the module of its name.
_PLOTS: list[tuple[str, type[Request], str, str]] = [
    ("trace", VariablesOptions, "Trace plot", "Each chain's path and density: 6 quantities, or up to 20 by name."),
    (
        "corner",
        CornerOptions,
        "Corner plot",
        "The 68% and 95% regions of every pair, and each density: 5 quantities, or up to 10 by name.",
    ),
    (
        "predictive",
        PredictiveOptions,
        "Data and predictions",
        "The data, or a sample of 1,000 rows, with bands at the job's `level` for the mean and a new observation.",
    ),
    (
        "effect",
        EffectOptions,
        "Effect of a column",
        "The mean expected outcome, with `column` set to each of its values.",
    ),
    (
        "forest",
        VariablesOptions,
        "Forest plot",
        "Medians and intervals: of a formula's hazard or odds ratios, or else its slopes; or of up to 80 `variables`.",
    ),
    (
        "survival",
        SurvivalOptions,
        "Survival curves",
        "The probability of no event up to each time, averaged over the fitted rows, as `effects` with `at_time` is.",
    ),
    (
        "check",
        CheckOptions,
        "Posterior predictive check",
        "A Kaplan-Meier curve, rootogram or calibration plot of the data, over those of simulated data.",
    ),
]


def _plot(name: str, file_format: str, job: FinishedJob, options: Request) -> bytes:
    from bayesd.plots.canvas import rendered

    draw = getattr(import_module(f"bayesd.plots.{name}"), name)
    arguments = options.model_dump()
    if (ids := arguments.pop("others", None)) and job.open_other:
        arguments["others"] = {job_id: job.open_other(job_id.strip()) for job_id in ids.split(",")}
    return rendered(lambda: draw(job, **arguments), file_format)


def _report(job: FinishedJob, _options: ReportOptions) -> bytes:
    from bayesd.plots.report import report

    return report(job).encode(errors="replace")


QUESTIONS = [
    *(
        Question(
            f"plots/{name}.{file_format}",
            partial(_plot, name, file_format),
            options,
            media_type,
            f"{summary} as {file_format.upper()}",
            description,
            headers=_HEADERS,
        )
        for name, options, summary, description in _PLOTS
        for file_format, media_type in _MEDIA_TYPES.items()
    ),
    Question(
        "report",
        _report,
        ReportOptions,
        "text/html",
        "Report",
        "One HTML page with the verdict, the model, the table and the plots. It has no script and fetches nothing.",
        headers=_HEADERS,
    ),
]
