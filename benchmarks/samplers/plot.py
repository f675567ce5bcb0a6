"""The measurements as a picture: dots on logarithmic axes, where bars would have no honest baseline."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.samplers.comparison import METRICS, Metric, Record, advantage, distinct, medians, rounded

STYLES = {
    "bayesd": {"color": "#d55e00", "marker": "o", "s": 80, "zorder": 3},
    "nutpie": {"color": "#0072b2", "marker": "s", "zorder": 2},
    "nutpie-low-rank": {"color": "#56b4e9", "marker": "D", "zorder": 2},
    "numpyro": {"color": "#009e73", "marker": "^", "zorder": 2},
    "cmdstan": {"color": "#555555", "marker": "v", "zorder": 2},
}


def draw(records: list[Record], path: Path) -> None:
    models = distinct(records, "model")
    figure = Figure(figsize=(12, 1.8 + 0.4 * len(models)), layout="constrained")
    panels = figure.subplots(1, len(METRICS), sharey=True)
    for axes, metric in zip(panels, METRICS, strict=True):
        _panel(axes, records, models, metric)
    panels[0].set_yticks(range(len(models)), models)
    panels[0].set_ylim(len(models) - 0.5, -0.5)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    figure.suptitle("4 chains of 1,000 draws on one core. At the right of each panel: bayesd against the best peer")
    figure.savefig(path, dpi=150)


def _panel(axes: Axes, records: list[Record], models: list[str], metric: Metric) -> None:
    rows = [medians(records, model, metric.key) for model in models]
    for sampler in distinct(records, "sampler"):
        present = [index for index, row in enumerate(rows) if sampler in row]
        axes.scatter([rows[index][sampler] for index in present], present, label=sampler, **STYLES[sampler])
    for index, row in enumerate(rows):
        if (ratio := advantage(row, metric)) is not None:
            colour = "black" if ratio >= 1 else "red"
            axes.text(1.01, index, f"{rounded(ratio)}×", transform=axes.get_yaxis_transform(), va="center", c=colour)
    axes.set(xscale="log", title=metric.title)
    axes.xaxis.set_major_formatter(lambda value, _: rounded(value))
    axes.tick_params(axis="x", labelsize=8)
    axes.tick_params(axis="x", which="minor", labelbottom=False)
    axes.grid(color="0.9")
    axes.spines[["top", "right"]].set_visible(False)
