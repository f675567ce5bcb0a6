"""The measurements as Markdown."""

from statistics import geometric_mean

from benchmarks.samplers.comparison import METRICS, Metric, Record, advantage, distinct, medians, rounded
from benchmarks.samplers.models import MAIN_SEVEN

DOUBTFUL_R_HAT = 1.05


def markdown(records: list[Record]) -> str:
    sections = [_comparison(records, metric) for metric in METRICS]
    return "\n\n".join(filter(None, [*sections, _default_options(records), _caveats(records)]))


def _comparison(records: list[Record], metric: Metric) -> str:
    samplers = distinct(records, "sampler")
    rows, ratios = [], {}
    for model in distinct(records, "model"):
        values = medians(records, model, metric.key)
        ratio = advantage(values, metric)
        if ratio is not None:
            ratios[model] = ratio
        cells = [rounded(values[sampler]) if sampler in values else "none" for sampler in samplers]
        rows.append([model, *cells, _times(ratio)])
    groups = {f"{len(ratios)} compared": list(ratios.values())}
    if ratios.keys() > set(MAIN_SEVEN):
        groups = {"the main seven": [ratios[model] for model in MAIN_SEVEN], **groups}
    for label, group in groups.items():
        if group:
            rows.append([f"**geometric mean, {label}**", *[""] * len(samplers), _times(geometric_mean(group))])
    return _table(metric.title, ["model", *samplers, "bayesd against the best peer"], rows)


def _default_options(records: list[Record]) -> str:
    runs = [record for record in records if "default_seconds" in record]
    rows = []
    for model in distinct(runs, "model"):
        ours = medians(runs, model, "default_seconds")
        converged = [run["default_converged"] for run in runs if run["model"] == model]
        ratio = advantage(medians(records, model, "new_model_seconds") | ours, METRICS[1]) if all(converged) else None
        rows.append([model, rounded(ours["bayesd"]), f"{sum(converged)} of {len(converged)}", _times(ratio)])
    header = ["model", "seconds", "converged", "against the best peer's new model"]
    return _table("bayesd with default options, from POST to result", header, rows)


def _caveats(records: list[Record]) -> str:
    lines = []
    for record in records:
        run = f"- {record['model']}, {record['sampler']}"
        if "error" in record:
            lines.append(f"{run}: {record['error'].splitlines()[0]}")
        elif not record["r_hat"] <= DOUBTFUL_R_HAT:
            lines.append(f"{run}, seed {record['seed']}: R-hat is {record['r_hat']:.2f}")
    return "\n".join(lines)


def _times(ratio: float | None) -> str:
    return "" if ratio is None else f"{rounded(ratio)}×" + (" (a loss)" if ratio < 1 else "")


def _table(title: str, header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return f"### {title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines)
