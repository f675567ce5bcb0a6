"""Distribution objects, made from the table of families."""

from __future__ import annotations

import inspect
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Annotated, Any, ForwardRef, Literal

from pydantic import Field, create_model

from bayesd.compiler.distributions import FAMILIES, Distribution
from bayesd.compiler.distributions.base import Argument
from bayesd.compiler.distributions.categories import Dirichlet
from bayesd.core.schema import Count, Number, Request
from bayesd.exact.conjugate.priors import MAX_CATEGORIES, MultiNormalGamma, NormalGamma, NormalInverseWishart

MAX_ROWS = 100
MAX_PARTS = 20

_Vector = Annotated[list[Number], Field(min_length=1, max_length=MAX_CATEGORIES, fail_fast=True)]
_Matrix = Annotated[list[_Vector], Field(min_length=1, max_length=MAX_ROWS, fail_fast=True)]
_Named = Annotated[dict[str, Number], Field(min_length=1, max_length=MAX_CATEGORIES)]


def _kind_of(family: type[Distribution], declared: Argument) -> Any:
    if declared.domain is None:
        part: Any = ForwardRef("PartSpec")
        return Annotated[list[part], Field(max_length=MAX_PARTS)] if isinstance(declared.example, list) else part
    if family is Dirichlet:
        return _Vector | _Named
    return (Number, _Vector | Number if declared.name == "mu" else _Vector, _Matrix)[declared.rank]


def _spec_of(family: type[Distribution]) -> type[Request]:
    fields: dict[str, Any] = {"type": (Literal[family.name], ...)}
    for name, declared in family.arguments.items():
        others = [other for other, alternative in family.alternatives.items() if alternative.instead_of == name]
        kind, is_optional = _kind_of(family, declared), others or declared.default is not None
        fields |= dict.fromkeys([name, *others], (kind | None, None) if is_optional else (kind, ...))
    if family.needs_observed_total:
        fields["n"] = (Count | None, Field(None, description="Trials. By default 1, and for `pdf` the counts' sum."))
    title = f"{family.name.title().replace('_', '')}Distribution"
    return create_model(title, __base__=Request, __module__=__name__, __doc__=inspect.getdoc(family), **fields)


def _stands_alone(family: type[Distribution]) -> bool:
    """Not those that take their meaning or their size from a model's statement."""
    return family.is_proper and not family.is_observed_only and not family.needs_statement


SPECS = {name: _spec_of(family) for name, family in FAMILIES.items() if _stands_alone(family)}

if TYPE_CHECKING:
    DistributionSpec = Request
else:
    _parts = [spec for name, spec in SPECS.items() if not FAMILIES[name].event_rank]
    _joint = [NormalGamma, NormalInverseWishart, MultiNormalGamma]
    PartSpec = Annotated[reduce(or_, _parts), Field(discriminator="type")]
    DistributionSpec = Annotated[reduce(or_, [*SPECS.values(), *_joint]), Field(discriminator="type")]
    for _spec in SPECS.values():
        _spec.model_rebuild()
