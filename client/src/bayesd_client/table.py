"""A result as a table, in text or for a notebook."""

import math
from collections import Counter
from html import escape
from typing import Any

from bayesd_client.stored import Json

_SHOWN_ROWS = 60
_SHORT_ARRAY = 10


def _rows(result: Json) -> list[list[str]]:
    if "elpd" in result:
        return [
            ["folds", "elpd", "se"],
            [str(result["folds"]), *(_number(result[key], ".1f") for key in ("elpd", "se"))],
        ]
    if "columns" in result:
        return _parameters(result["quantities"]) if result["quantities"] else [["rows"], [f"{result['rows']:,}"]]
    if "parts" in result:
        return _children(result["parts"])
    return _models(result["models"]) if "models" in result else _parameters(result["parameters"])


def _verdict(result: Json) -> list[str]:
    lines = []
    if result.get("log_evidence") is not None:
        error = f" +/- {result['error']:.2g}" if result.get("error") is not None else ""
        lines.append(f"log evidence: {result['log_evidence']:.2f}{error}")
    if "best" in result:
        lines.append(f"best: {result['best']}")
    lines.append("Converged." if result["converged"] else f"NOT CONVERGED (stopped by: {result['stop_reason']}).")
    return lines + [f"warning ({warning['code']}): {warning['message']}" for warning in result["warnings"]]


def table(result: Json, remarks: list[str]) -> str:
    rows = _rows(result)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
    return "\n".join([*lines, "", *_verdict(result), *remarks])


def html(result: Json, remarks: list[str]) -> str:
    """The verdict comes first, as a long table may be scrolled past."""
    head, *rows = _rows(result)
    more = [f"{len(rows) - _SHOWN_ROWS:,} more rows are in to_frame()."] * (len(rows) > _SHOWN_ROWS)
    paragraphs = "".join(f"<p>{escape(line)}</p>" for line in [*_verdict(result), *remarks, *more])
    cells = [[f"<th>{escape(cell)}</th>" for cell in head]]
    cells += [[f"<td>{escape(cell)}</td>" for cell in row] for row in rows[:_SHOWN_ROWS]]
    body = "".join(f"<tr>{''.join(row)}</tr>" for row in cells)
    return f'<div class="tex2jax_ignore mathjax_ignore">{paragraphs}<table>{body}</table></div>'


def _number(value: Any, form: str) -> str:
    return "-" if value is None else format(value, form)


def _to_precision(value: float | None, spread: float | None) -> str:
    """Round to the third significant digit of the spread, so that a precise number far from zero keeps its digits."""
    if not value or not spread:
        return _number(value, ".6g")
    last = math.floor(math.log10(spread)) - 2
    if -8 <= last <= 6:
        return f"{value:.{max(0, -last)}f}"
    return f"{value:.{min(16, max(0, math.floor(math.log10(abs(value))) - last))}e}"


def _parameters(parameters: dict[str, Json]) -> list[list[str]]:
    first = next(iter(parameters.values()), {})
    centre, spread = ("estimate", "error") if "estimate" in first else ("mean", "sd")
    forms = {"ess_bulk": ".0f", "ess_tail": ".0f", "r_hat": ".3f"}
    shown = [name for name in forms if any(summary.get(name) is not None for summary in parameters.values())]
    rows = [["parameter", centre, spread, "lower", "upper", *shown]]
    sizes = Counter(name.partition("[")[0] for name in parameters)
    # Long arrays come last, so that group effects do not bury the scales that follow them in the model.
    for name, summary in sorted(parameters.items(), key=lambda item: sizes[item[0].partition("[")[0]] > _SHORT_ARRAY):
        numbers = [summary[centre], summary[spread], *(summary["interval"] or (None, None))]
        diagnostics = [_number(summary.get(column), forms[column]) for column in shown]
        rows.append([name, *(_to_precision(number, summary[spread]) for number in numbers), *diagnostics])
    return rows


def _models(models: dict[str, Json]) -> list[list[str]]:
    forms = {"log_evidence": ".2f", "error": ".2g", "probability": ".3g"}
    rows = [[name, *(_number(model[key], form) for key, form in forms.items())] for name, model in models.items()]
    return [["model", *forms], *rows]


def _children(children: dict[str, Json]) -> list[list[str]]:
    def state(child: Json) -> str:
        return child["error"]["message"] if child["error"] else "converged" if child["converged"] else "NOT CONVERGED"

    return [["part", "state"], *([label, state(child)] for label, child in children.items())]
