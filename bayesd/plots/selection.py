"""Which of a job's quantities a picture shows."""

import re
from typing import NamedTuple

import numpy as np

from bayesd.analysis.finished import FinishedJob
from bayesd.core.draws import element_names
from bayesd.core.errors import InputError, listed, suggestion

_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^\[]*\])")


class Selection(NamedTuple):
    draws: dict[str, np.ndarray]  # (chain, draw), by element name
    notes: list[str]


def select(job: FinishedJob, variables: str | None, usual: int, most: int) -> Selection:
    """Those that `variables` names, up to `most`; or else the `usual` number that most deserve a look."""
    elements = {name: element_names(name, variable.axes) for name, variable in job.draws.variables.items()}
    places = {element: (name, at) for name, names in elements.items() for at, element in enumerate(names)}
    notes = []
    if variables:
        names = _named(variables, elements | {element: [element] for element in places})
        if len(names) > most:
            raise InputError(
                f"`variables` names {len(names):,} numbers, and this plot stays legible up to {most}. Name fewer, "
                f"or single elements such as `{names[-1]}`.",
                pointer="/variables",
            )
    elif len(places) > usual:
        summaries = job.result["parameters"]

        def urgency(element: str) -> tuple[bool, bool, float]:
            summary = summaries.get(element, {})
            is_constant = summary.get("sd") == 0
            return is_constant, element not in elements, summary.get("ess_bulk") or 0

        chosen = set(sorted(places, key=urgency)[:usual])
        names = [element for element in places if element in chosen]
        notes.append(f"Showing {usual} of {len(places):,} quantities: scalars first, then those that mixed worst.")
    else:
        names = list(places)

    def draws_of(name: str, at: int) -> np.ndarray:
        values = job.draws.variables[name].values
        return values.reshape(*job.draws.shape, -1)[:, :, at].astype(float)

    return Selection({element: draws_of(*places[element]) for element in names}, notes)


def _named(variables: str, known: dict[str, list[str]]) -> list[str]:
    names: dict[str, None] = {}
    for name in dict.fromkeys(map(str.strip, _COMMA_OUTSIDE_BRACKETS.split(variables))):
        if name not in known:
            hint = suggestion(name, known) or f" It has {listed(list(known))}."
            raise InputError(f"The job has no `{name[:100]}`.{hint}", pointer="/variables")
        names |= dict.fromkeys(known[name])
    return list(names)
