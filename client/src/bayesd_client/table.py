"""A result as text."""

import math
from typing import Any

from bayesd_client.stored import Json


def table(result: Json) -> str:
    rows = _models(result["models"]) if "models" in result else _parameters(result["parameters"])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
    lines.append("")
    if result.get("log_evidence") is not None:
        error = f" +/- {result['error']:.2g}" if result.get("error") is not None else ""
        lines.append(f"log evidence: {result['log_evidence']:.2f}{error}")
    if "best" in result:
        lines.append(f"best: {result['best']}")
    lines.append("Converged." if result["converged"] else f"NOT CONVERGED (stopped by: {result['stop_reason']}).")
    lines += [f"warning ({warning['code']}): {warning['message']}" for warning in result["warnings"]]
    return "\n".join(lines)


def _number(value: Any, form: str) -> str:
    return "-" if value is None else format(value, form)


def _beside(value: float | None, spread: float | None) -> str:
    """Down to the third digit of the spread, so that a precise number far from zero keeps its digits."""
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
    shown = [name for name in forms if any(each.get(name) is not None for each in parameters.values())]
    rows = [["parameter", centre, spread, "lower", "upper", *shown]]
    for name, each in parameters.items():
        numbers = [each[centre], each[spread], *(each["interval"] or (None, None))]
        diagnostics = [_number(each.get(column), forms[column]) for column in shown]
        rows.append([name, *(_beside(number, each[spread]) for number in numbers), *diagnostics])
    return rows


def _models(models: dict[str, Json]) -> list[list[str]]:
    forms = {"log_evidence": ".2f", "error": ".2g", "probability": ".3g"}
    rows = [[name, *(_number(each[key], form) for key, form in forms.items())] for name, each in models.items()]
    return [["model", *forms], *rows]
