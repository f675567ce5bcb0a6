"""What a term of a linear predictor offers, and what it is told of that predictor."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from bayesd.compiler.formula.build import product_of
from bayesd.compiler.formula.design import Coefficient, Column
from bayesd.compiler.formula.families import Scale
from bayesd.compiler.formula.frame import Frame
from bayesd.compiler.formula.model_text import ModelText
from bayesd.compiler.formula.notation import Variable
from bayesd.compiler.formula.response import Response
from bayesd.compiler.language.syntax import Expression
from bayesd.core.schema import ResultWarning

PRIOR_WIDTH = 2.5  # of a default prior, in spreads of the linear predictor


@dataclass
class PredictorContext:
    """What the terms of one linear predictor need while they write their statements."""

    text: ModelText
    scale: Scale
    rows: Expression  # something with a value for each row
    prefix: str = ""  # that its parameters' names have after their class, as `sigma_` in `b_sigma_x`
    scopes: tuple[str, ...] = ("",)  # the endings of the classes of priors that apply, as `_sigma` in `b_sigma`
    response: Response | None = None  # if it predicts the mean of that
    cutpoints: int = 0  # how many take the place of the intercept
    is_imputation: bool = False
    latent: Mapping[Variable, LatentPredictor] = field(default_factory=dict)
    coefficients: list[Coefficient] = field(default_factory=list)  # its slopes, as they are declared
    summands: list[Expression] = field(default_factory=list)  # of the terms that have been declared
    declared: dict[str, Expression] = field(default_factory=dict)  # parameters of the family that a term has declared

    def classes(self, name: str) -> tuple[str, ...]:
        """Give the keys of `priors` that stand for this class of its parameters, the most specific first."""
        return tuple(name + scope for scope in self.scopes)

    def times(self, column: Column, coefficient: Expression) -> Expression:
        latent = {self.latent[it].stand_in: self.latent[it] for it in column.term if it in self.latent}
        parts = (latent[part].declare(self, column.name) if part in latent else part for part in column.parts)
        return product_of([coefficient, *parts])


@dataclass
class Surroundings:
    """What a special term may need to know of the rest of its formula."""

    frame: Frame
    columns: list[Column]  # of the ordinary terms
    groups: list[np.ndarray]  # the code of each row, for each grouping factor
    outcome: np.ndarray | None  # roughly on the scale of the predictor; None where its residuals would mislead
    warnings: list[ResultWarning] = field(default_factory=list)


class Term(ABC):
    description: str  # for the comment above its statements
    models_residuals = False  # it is declared last, since it needs the sum of the others

    @abstractmethod
    def declare(self, context: PredictorContext) -> list[Expression]:
        """Write the statements of its parameters, and give what it adds to the linear predictor."""


class SpecialTerm(Term):
    """A term that is written as a call, such as `s(x)`, and has no coefficient."""

    @abstractmethod
    def __init__(self, call: Variable, surroundings: Surroundings) -> None: ...


class LatentPredictor(ABC):
    """A call such as `mo(x)`, whose values hold parameters. It gets coefficients as a numeric column does.

    Default priors are scaled to the known `values`, of which `stand_in` is the expression.
    """

    label: str
    stand_in: Expression
    values: np.ndarray
    change: str  # in words, what raises it by 1
    observes: Variable | None = None  # what its statements give a distribution, so that it needs no imputation model

    @abstractmethod
    def __init__(self, call: Variable, frame: Frame) -> None: ...

    @abstractmethod
    def declare(self, context: PredictorContext, column: str) -> Expression:
        """Give its values in this column of the design, and write the statements that are still lacking."""


SPECIAL_TERMS: dict[str, type[SpecialTerm]] = {}
LATENT_PREDICTORS: dict[str, type[LatentPredictor]] = {}
_Registered = TypeVar("_Registered", bound=type[SpecialTerm] | type[LatentPredictor])


def written_as(function: str) -> Callable[[_Registered], _Registered]:
    """Register the class that stands for calls of this function in a formula."""

    def register(cls: _Registered) -> _Registered:
        if issubclass(cls, SpecialTerm):
            SPECIAL_TERMS[function] = cls
        elif issubclass(cls, LatentPredictor):
            LATENT_PREDICTORS[function] = cls
        return cls

    return register
