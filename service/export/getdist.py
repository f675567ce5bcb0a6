"""Writes draws as GetDist chains. They hold the log posterior density, so this evaluates the model."""

import json
import math
import re
import zipfile
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from pydantic_core import to_json

from bayesd.compiler.distributions.supports import Interval
from bayesd.compiler.graph.program import Program
from bayesd.compiler.model.model import Model, added
from bayesd.core.errors import InputError
from jobs.netcdf import Series
from service.export.archives import MAX_NAME_CHARACTERS, Member, identifiers, zipped
from service.export.formats import Selection, tables

_GREEK = frozenset(
    re.findall(
        r"\w+",
        "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
        "omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega",
    )
)
# TeX gives a meaning to most other marks, and GetDist to `!` and `#`.
_NOT_PLAIN_IN_TEX = re.compile(r"[^\w,.+\-=/()\[\]:;<>]+")


class _Column(NamedTuple):
    variable: str
    element: str
    is_derived: bool
    lower: float
    upper: float


def as_getdist(draws: Mapping[str, Series], selection: Selection, model: Model) -> Iterator[bytes]:
    """`draws` holds the model's parameters as well as the selection. Under an empty model, the density is left as 0."""
    # A single non-finite number would spoil all of GetDist's statistics.
    finite = {name: _finite(draws[name], elements) for name, elements in selection.items()}
    omitted = [
        element for name, elements in selection.items() for at, element in elements.items() if at not in finite[name]
    ]
    selection = {name: elements for name, elements in finite.items() if elements}
    if not selection:
        message = "Every chosen quantity is undefined in some draws, which GetDist cannot read. Use another `format`."
        raise InputError(message, pointer="/query/variables")
    columns = list(_columns(selection, model))
    # GetDist treats the first columns as parameters, and the rest as derived quantities.
    order = np.argsort([column.is_derived for column in columns], kind="stable")
    columns = [columns[at] for at in order]
    named = dict(zip(identifiers([column.element for column in columns]), columns, strict=True))
    paramnames = (
        f"{name}{'*' * column.is_derived}\t{_tex(column)}\t#{json.dumps(column.element)}\n".encode()
        for name, column in named.items()
    )
    ranges = (
        f"{name} {_limit(column.lower)} {_limit(column.upper)}\n".encode()
        for name, column in named.items()
        if math.isfinite(column.lower) or math.isfinite(column.upper)
    )
    # The stored `lp` is the density of the unconstrained parameters, which has a different mode.
    log_posterior = Program(
        [parameter.node for parameter in model.parameters],
        [added(term.pointwise for term in model.priors + model.likelihoods)],
    )
    blocks = [(draws[name], list(elements)) for name, elements in selection.items()]
    stored = [draws[name] for parameter in model.parameters for name in parameter.reported_names]
    blocks += [(series, list(range(math.prod(series.shape[2:])))) for series in stored]
    ends = np.cumsum([len(columns), *(parameter.node.size for parameter in model.parameters)])[:-1]

    def rows(chain: int) -> Iterator[bytes]:
        for _, table in tables(blocks, chain):
            chosen, *flat = np.split(table, ends, axis=1)
            values = [
                part.reshape(-1, *parameter.node.shape) for part, parameter in zip(flat, model.parameters, strict=True)
            ]
            logs = log_posterior.batch(*values)[0] if values else np.zeros(len(table))
            numbers = np.column_stack([np.ones(len(table)), -logs, chosen[:, order]])
            yield to_json(numbers.tolist())[2:-2].replace(b"],[", b"\n").replace(b",", b" ") + b"\n"

    members: list[Member] = [("draws.paramnames", paramnames), ("draws.ranges", ranges)]
    if omitted:
        members.append(("omitted.json", [to_json({"not finite in some draws": omitted})]))
    members += [(f"draws_{chain + 1}.txt", rows(chain)) for chain in range(blocks[0][0].shape[0])]
    return zipped(members, zipfile.ZIP_DEFLATED)


def _finite(series: Series, elements: dict[int, str]) -> dict[int, str]:
    is_finite = np.ones(math.prod(series.shape[2:]), bool)
    for _, _, slab in series.slabs():
        is_finite &= np.isfinite(slab).reshape(len(slab), -1).all(axis=0)
    return {place: element for place, element in elements.items() if is_finite[place]}


def _columns(selection: Selection, model: Model) -> Iterator[_Column]:
    is_parameter = {quantity.name: quantity.is_parameter for quantity in model.reported}
    parameters = {name: parameter for parameter in model.parameters for name in parameter.reported_names}
    for name, elements in selection.items():
        is_free = is_parameter.get(name, np.ones(max(elements) + 1, bool))  # without a model, none is known as derived
        bounds = np.full((2, len(is_free)), np.nan)
        if (parameter := parameters.get(name)) and isinstance(support := parameter.distribution.support, Interval):
            for row, bound in zip(bounds, (support.lower, support.upper), strict=True):
                if bound is not None and bound.is_constant:
                    by_name = np.broadcast_to(bound.value, parameter.node.shape).reshape(
                        len(parameter.reported_names), -1
                    )
                    row[:] = by_name[parameter.reported_names.index(name)]
        for place, element in elements.items():
            yield _Column(name, element, not is_free[place], *bounds[:, place].tolist())


def _limit(bound: float) -> str:
    return repr(bound) if math.isfinite(bound) else "N"


def _tex(column: _Column) -> str:
    def upright(text: str) -> str:
        plain = _NOT_PLAIN_IN_TEX.sub(" ", text[:MAX_NAME_CHARACTERS]) or " "
        return r"\mathrm{" + plain.replace("_", r"\_").replace(" ", r"\ ") + "}"

    symbol = f"\\{column.variable}" if column.variable in _GREEK else upright(column.variable)
    keys = column.element[len(column.variable) + 1 : -1]
    return f"{symbol}_{{{upright(keys)}}}" if keys else symbol
