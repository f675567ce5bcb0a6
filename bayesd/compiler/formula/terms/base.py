"""What a term of a linear predictor offers, and what it is told of that predictor."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from bayesd.compiler.formula.design import Column
from bayesd.compiler.formula.frame import Frame
from bayesd.compiler.formula.model_text import ModelText
from bayesd.compiler.formula.notation import Variable
from bayesd.compiler.formula.response import Scale
from bayesd.compiler.language.syntax import Expression

PRIOR_WIDTH = 2.5  # of a default prior, in spreads of the linear predictor


@dataclass
class PredictorContext:
    text: ModelText
    scale: Scale
    prefix: str = ""  # that its parameters' names have after their class, as `sigma_` in `b_sigma_x`
    cutpoints: int = 0  # how many take the place of the intercept
    is_imputation: bool = False  # if so, no class in the request's priors applies to it
    declared: dict[str, Expression] = field(default_factory=dict)  # parameters of the family that a term has declared

    def classes(self, *names: str) -> tuple[str, ...]:
        return () if self.is_imputation else names


class Term(ABC):
    @abstractmethod
    def declare(self, context: PredictorContext) -> list[Expression]:
        """Write the statements of its parameters, and give what it adds to the linear predictor."""


class SpecialTerm(Term):
    """A term that is written as a call, such as `s(x)`. `columns` are those of the ordinary terms beside it."""

    @abstractmethod
    def __init__(self, frame: Frame, call: Variable, columns: list[Column]) -> None: ...


SPECIAL_TERMS: dict[str, type[SpecialTerm]] = {}
_Special = TypeVar("_Special", bound=type[SpecialTerm])


def special_term(function: str) -> Callable[[_Special], _Special]:
    def register(cls: _Special) -> _Special:
        SPECIAL_TERMS[function] = cls
        return cls

    return register
