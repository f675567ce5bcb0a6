"""One HTML page that holds a job's verdict, model, table and pictures, and needs nothing else."""

import base64
import re
from collections.abc import Callable
from contextlib import suppress
from html import escape
from importlib.resources import files
from typing import Any

from matplotlib.figure import Figure

from bayesd.analysis.effects import EffectsRequest, effects
from bayesd.analysis.finished import FinishedJob
from bayesd.analysis.outline import effects_to_report
from bayesd.core.errors import InputError, listed
from bayesd.core.rounding import rounded
from bayesd.plots import CONTENT_POLICY
from bayesd.plots.canvas import rendered
from bayesd.plots.check import check, may_have_curve
from bayesd.plots.corner import corner
from bayesd.plots.forest import forest
from bayesd.plots.predictive import predictive
from bayesd.plots.trace import trace

OPEN_ROWS, MAX_ROWS, _MAX_EFFECTS = 25, 2000, 6


def _model(job: FinishedJob) -> str:
    if not job.has_model:
        return ""
    note = "These draws were reweighted by further terms, which the job's request has."
    if job.kind != "reweighted":
        observed = ", ".join(f"`{name}`" for name in job.result["observed"]) or "nothing"
        dropped = job.result["dropped_rows"]
        note = f"Observed: {observed}." + (f" Rows left out for missing values: {dropped:,}." if dropped else "")
    if fixed := ", ".join(f"`{name}` = {value}" for name, value in job.problem.fixed.items()):
        note += f" Held fixed: {fixed}."
    if carried := job.problem.prior_from:
        note += f" The priors of {listed(carried.names)} are replaced by their posterior in the job {carried.job}."
    note += " The data were left out, so this is the prior." * job.problem.prior_only
    return f'<h2>Model</h2>\n<pre>{escape(job.problem.text.strip())}</pre>\n<p class="note">{_prose(note)}</p>'


def report(job: FinishedJob) -> str:
    result, (chains, draws) = job.result, job.draws.shape
    facts = f"Job {job.id} · {result['method']} · {chains * draws:,} draws · seed {result['seed']}"
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{CONTENT_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>bayesd report {escape(job.id)}</title>
<style>{files("bayesd.plots").joinpath("report.css").read_text()}</style>
</head>
<body>
<h1>Posterior report</h1>
<p class="note">{escape(facts)} · bayesd {escape(result["versions"]["bayesd"])}</p>
{_verdict(result)}
{_model(job)}
{_effects(job) if job.has_model else ""}
<h2>Estimates</h2>
{_estimates(job)}
{_ratios(job)}
{_picture("Data and predictions", lambda: predictive(job)) if job.has_model else ""}
{_picture("Check of the model", lambda: check(job)) if job.has_model and may_have_curve(job) else ""}
{_picture("Joint posterior", lambda: corner(job))}
{_picture("Chains" if job.kind == "mcmc" else "Draws", lambda: trace(job))}
</body>
</html>
"""


def _prose(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text))


def _verdict(result: dict[str, Any]) -> str:
    if not result["converged"]:
        look, headline = "bad", "The run did not converge. Do not rely on these numbers."
    elif result["warnings"]:
        look, headline = "caution", "The run converged, but read its warnings."
    else:
        look, headline = "good", "The run converged, with no warnings."
    found = result.get("diagnostics", {})
    if "pareto_k" in result:
        detail = f"Pareto k of the weights is {rounded(result['pareto_k'], 0.01)}; it should be at most 0.7."
    elif "log_evidence" in result:
        error = result["error"]
        value, spread = (rounded(number, error and error / 3) for number in (result["log_evidence"], error))
        detail = f"The log evidence is {value} ± {spread}. Between models of the same data, the higher is favoured."
    else:
        detail = (
            f"The largest R-hat, which compares the chains, is {rounded(found['max_r_hat'], 0.001)}; it should be at "
            f"most 1.01. The worst-sampled quantity is worth {rounded(found['min_ess_bulk'], 1)} "
            f"independent draws. Divergences: {found['divergences']:,}."
        )
    items = "".join(f"<li>{_prose(warning['message'])}</li>" for warning in result["warnings"])
    return (
        f'<section class="{look}"><p><strong>{headline}</strong></p><p>{detail}</p>{items and f"<ul>{items}</ul>"}'
        '<p class="note">This judges the computation. Whether the model suits the data shows in the plots.</p>'
        "</section>"
    )


def _row(name: str, summary: dict[str, Any]) -> str:
    error, r_hat = summary["mcse"], rounded(summary["r_hat"], 0.001)
    if summary["r_hat"] and summary["r_hat"] > 1.01:
        r_hat = f"<strong>{r_hat}</strong>"
    low, high = summary["interval"]
    # A heavy tail makes the mean's error large, but not that of the quantiles.
    errors = [error, (high - low) / 20 if None not in (low, high) else None]
    quantile_error = min(filter(None, errors), default=None)
    cells = [
        *(rounded(summary[key], error) for key in ("mean", "sd")),
        rounded(summary["median"], quantile_error),
        f"{rounded(low, quantile_error)} to {rounded(high, quantile_error)}",
        rounded(error, error),
        rounded(summary["ess_bulk"], 1),
        r_hat,
    ]
    return f'<tr><th scope="row">{escape(name)}</th>{"".join(f"<td>{cell}</td>" for cell in cells)}</tr>'


def _effects(job: FinishedJob) -> str:
    items = []
    for it in [it for it in effects_to_report(job) if it.is_main][:_MAX_EFFECTS]:
        with suppress(InputError):
            found = effects(job, EffectsRequest(column=it.column, y=it.y, level=job.level))
            cautions = (warning.message for warning in found.warnings)
            items.append(f"<li>{escape(found.sentence)} {_prose(' '.join(cautions))}</li>")
    return f"<h2>Effects</h2><ul>{''.join(items)}</ul>" if items else ""


def _ratios(job: FinishedJob) -> str:
    kinds = (job.result.get(kind) for kind in ("hazard_ratios", "odds_ratios", "time_ratios"))
    if not (ratios := next(filter(None, kinds), None)):
        return ""
    items = "".join(f"<li>{escape(ratio['sentence'])}</li>" for ratio in list(ratios.values())[:OPEN_ROWS])
    return f"{_picture('Ratios', lambda: forest(job))}<ul>{items}</ul>"


def _estimates(job: FinishedJob) -> str:
    summaries = job.result["parameters"]
    titles = ("quantity", "mean", "sd", "median", f"{100 * job.level:g}% interval", "MC error", "ESS", "R-hat")
    head = "".join(f'<th scope="col">{title}</th>' for title in titles)

    def table(names: list[str]) -> str:
        body = "\n".join(_row(name, summaries[name]) for name in names)
        return f'<div class="table"><table><thead><tr>{head}</tr></thead><tbody>\n{body}</tbody></table></div>'

    names = list(summaries)
    first, rest = names, []
    if len(names) > OPEN_ROWS:
        names.sort(key=lambda name: "[" in name)
        first, rest = names[:OPEN_ROWS], names[OPEN_ROWS:MAX_ROWS]
    more = f"<details><summary>{len(rest):,} more</summary>{table(rest)}</details>" if rest else ""
    note = "Numbers end at the digit that the Monte Carlo (MC) error puts in doubt. ESS is the effective sample size."
    if len(names) > MAX_ROWS:
        note += f" Only {MAX_ROWS:,} of {len(names):,} quantities are listed; the job's result has them all."
    return f'{table(first)}{more}<p class="note">{note}</p>'


def _picture(title: str, draw: Callable[[], Figure]) -> str:
    try:
        content = base64.b64encode(rendered(draw, "svg")).decode()
    except InputError as error:
        return f'<h2>{title}</h2><p class="note">Not drawn. {_prose(error.message)}</p>'
    image = f'<img alt="Plot: {title.lower()}" src="data:image/svg+xml;base64,{content}">'
    return f'<h2>{title}</h2><div class="plot">{image}</div>'
