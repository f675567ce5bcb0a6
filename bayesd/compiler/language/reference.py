"""Writes the tables of the language's reference from the code: `python -m bayesd.compiler.language.reference PAGE`."""

import re
import sys
from pathlib import Path

from bayesd.compiler.distributions import FAMILIES
from bayesd.compiler.language.expressions import FUNCTIONS
from bayesd.compiler.language.observation_forms import CORRELATED, WEIGHTED


def _table(heading: str, rows: list[tuple[str, str]]) -> str:
    lines = [f"| `{signature.replace('|', chr(92) + '|')}` | {meaning} |" for signature, meaning in rows]
    return "\n".join([f"| {heading} | meaning |", "| --- | --- |", *lines])


def _functions() -> str:
    elementwise = [function for function in FUNCTIONS.values() if not function.meaning]
    listed = ", ".join(f"`{f.name if len(f.parameters) == 1 else f.signature}`" for f in elementwise)
    by_module = sorted(FUNCTIONS.values(), key=lambda function: function.apply.__module__)
    others = [(function.signature, function.meaning) for function in by_module if function.meaning]
    return f"Element by element: {listed}.\n\n{_table('function', others)}"


def _distributions() -> str:
    rows = [(family.signature(), " ".join((family.__doc__ or "").split())) for family in FAMILIES.values()]
    rows += [
        (WEIGHTED, "For an observation: each row's log likelihood under `D` is multiplied by its weight."),
        (CORRELATED, "Observes two or more normal columns, whose residuals have the correlation matrix `R`."),
    ]
    return _table("distribution", rows)


def with_tables(page: str) -> str:
    tables = {"functions": _functions(), "distributions": _distributions()}
    return re.sub(
        r"(<!-- (\w+) -->\n).*?(<!-- end -->)", lambda at: f"{at[1]}{tables[at[2]]}\n{at[3]}", page, flags=re.S
    )


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(with_tables(path.read_text()))
