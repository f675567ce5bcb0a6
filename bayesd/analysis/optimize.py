"""Chooses the values of some columns that maximise or minimise an expression's posterior mean."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator
from scipy import optimize as solvers
from scipy.stats import qmc

from bayesd.analysis.prediction import PredictRequest, predict
from bayesd.compiler.graph.budget import metered
from bayesd.compiler.graph.gradient import pull_back
from bayesd.compiler.graph.layout import broadcast_to, concatenate, gather
from bayesd.compiler.graph.linearity import is_affine_in
from bayesd.compiler.graph.node import Node, inputs_of, placeholder, rewrite
from bayesd.compiler.graph.program import Program, work_of
from bayesd.compiler.language import syntax
from bayesd.compiler.language.parser import one_expression
from bayesd.compiler.language.values import plain
from bayesd.core.errors import InputError, listed, pointer_to
from bayesd.core.long_run import random_seed
from bayesd.core.problem import Vector
from bayesd.core.schema import ChainSummary, Level, Number, Result, ResultWarning, Seed, WarningCode
from bayesd.datasets.rows import by_column
from bayesd.fitted.answer_scope import AnswerScope
from bayesd.fitted.fits import Fits
from bayesd.fitted.model import FittedModel
from bayesd.fitted.prediction import predicted
from bayesd.fitted.predictor import Predictor
from bayesd.fitted.rows import PredictionRows, RowsRequest

MAX_CHOICES, _MAX_SIMULATED_CHOICES, _MAX_CONSTRAINTS = 200, 12, 200
_MIN_DRAWS, _MAX_DRAWS, _WORK_A_STEP = 400, 4000, 4e6
_TOLERANCE = 1e-6  # of a range, or of a constraint's spread over the ranges
Bound = Number | Vector


class OptimizeRequest(RowsRequest):
    choose: dict[str, tuple[Bound, Bound]] = Field(
        min_length=1, max_length=MAX_CHOICES, description="By column, its lower and upper bound: numbers, or by row."
    )
    maximize: str | None = Field(None, description="An expression over the new rows, such as `sum(price * sold)`.")
    minimize: str | None = None
    subject_to: list[str] = Field(
        default_factory=list, max_length=50, description="Comparisons that must hold for posterior means."
    )
    level: Level = 0.95
    seed: Seed | None = None

    @model_validator(mode="after")
    def _has_one_objective(self) -> Self:
        if (self.maximize is None) == (self.minimize is None):
            raise ValueError("must have exactly one of `maximize` and `minimize`")
        return self


class OptimizeResult(Result):
    choice: dict[str, list[float]] = Field(description="By column, its best value in each row.")
    objective: ChainSummary = Field(description="The expression at that choice.")
    at_bound: list[str] = Field(description="The elements of `choice` that lie on a bound, such as `price[0]`.")
    seed: int
    warnings: list[ResultWarning]


class _Choices:
    """All that is chosen, as one vector whose elements run from 0 at the lower bound to 1 at the upper."""

    def __init__(self, model: FittedModel, request: OptimizeRequest) -> None:
        self.data, self.names = by_column(request.data), list(request.choose)
        given = [*(it for name, it in self.data.items() if name not in model.tables), *sum(request.choose.values(), ())]
        self.rows = max((len(it) for it in given if isinstance(it, list)), default=request.steps or 1)
        if self.rows * len(self.names) > MAX_CHOICES:
            raise InputError(
                f"At most {MAX_CHOICES} numbers can be chosen together. Send fewer rows.", pointer="/choose"
            )
        for name, bounds in request.choose.items():
            self._check(model, request, name, bounds)
        ends = [[np.broadcast_to(bound, self.rows) for bound in bounds] for bounds in request.choose.values()]
        self.lower, self.upper = np.hstack(ends).astype(float)
        self.shares = placeholder(self.lower.shape)
        values, places = self.lower + self.shares * (self.upper - self.lower), np.arange(self.lower.size)
        self.columns = {
            name: plain(gather(values, rows))
            for name, rows in zip(self.names, places.reshape(-1, self.rows), strict=True)
        }

    def _check(self, model: FittedModel, request: OptimizeRequest, name: str, bounds: tuple[Bound, Bound]) -> None:
        column = model.spec.columns.get(name)
        if name in self.data or name in request.set:
            fault = "is also given. Leave it out of `data` and `set`."
        elif name in model.written.definitions or name in model.outcome_columns:
            fault = "is an outcome or an unknown of the model, which no one can choose."
        elif column and (
            column.kind != "number" or column.shape or column.new_label is not None or not column.dimension
        ):
            fault = "is not a column of amounts. To choose among labels, compare them with `predict` or `effects`."
        elif any(factor.name == name for factor in model.spec.factors):
            fault = "is a factor of the formula. To choose among its labels, compare them with `predict` or `effects`."
        elif any(isinstance(bound, list) and len(bound) != self.rows for bound in bounds):
            fault = f"needs bounds that are numbers, or lists of one for each of the {self.rows} rows."
        elif np.any(np.greater(*bounds)):
            fault = "has a lower bound above its upper one. Write `[lower, upper]`."
        else:
            return
        raise InputError(f"`{name[:100]}` {fault}", pointer=pointer_to("choose", name))

    def at(self, shares: np.ndarray) -> dict[str, list[float]]:
        values = np.where(shares == 1, self.upper, self.lower + shares * (self.upper - self.lower))
        return dict(zip(self.names, values.reshape(-1, self.rows).tolist(), strict=True))


def _has_jumps(model: FittedModel, texts: list[str], chosen: list[str]) -> bool:
    """Say whether a comparison or a rounding takes in a chosen column, so that slopes do not show the way."""
    sides = [statement.right for statement in model.graph.statements]
    for at, text in enumerate(texts):
        with one_expression(text, "/subject_to" if at else "/maximize") as written:
            written = model.written.functions.expand(written)
            sides += written.children() if at else [written]  # a constraint is itself a comparison
    jumping = (
        part
        for side in sides
        for part in side.walk()
        if isinstance(part, syntax.Comparison)
        or getattr(part, "function", "") in ("floor", "ceil", "round", "sign")
        or any(operator == "%" for operator, _ in getattr(part, "operators", ()))
    )
    return not set(chosen).isdisjoint(model.graph.reached_from(*jumping))


class _Means:
    """The posterior means of the loss, and then of each constraint's slack, as functions of the shares."""

    def __init__(self, model: FittedModel, request: OptimizeRequest, choices: _Choices, seed: int) -> None:
        self._shares, self._seed = choices.shares, seed
        middle = request.model_copy(update={"data": choices.data | choices.at(np.full(choices.shares.size, 0.5))})
        self._predictor = Predictor(PredictionRows(model, middle, choices.columns))
        self._scope = scope = AnswerScope(self._predictor)
        scope.values |= {name: value for name, value in choices.columns.items() if name not in model.spec.columns}
        pointer = "/minimize" if request.maximize is None else "/maximize"
        objective = scope.quantity(request.maximize or request.minimize or "", pointer).node
        if objective.size > 1:
            raise InputError("One number is needed, but this has one for each row. Take its `sum`.", pointer=pointer)
        slacks, kinds = self._constraints(model, request.subject_to)
        self.is_equality = np.array(kinds, bool)
        self._node = self._without_noise(concatenate([objective if request.maximize is None else -objective, *slacks]))
        simulation, needed = self._predictor.simulation, inputs_of(self._node, *scope.averages.values())
        for step in reversed(simulation.steps):
            if step.node in needed:
                needed |= inputs_of(*step.distribution.nodes, *(step.series.needs if step.series else ()))
        if self._shares not in needed:
            raise InputError(f"Nothing here depends on {listed(choices.names)}. Check the names.", pointer="/choose")
        steps = [step for step in simulation.steps if step.node in needed]
        moves_draws = any(step.series or self._shares in inputs_of(*step.distribution.nodes) for step in steps)
        texts = [request.maximize or request.minimize or "", *request.subject_to]
        self.has_jumps = _has_jumps(model, texts, choices.names)
        self.has_gradient = not (moves_draws or scope.averages or simulation.filters)
        self._most = int(np.clip(_WORK_A_STEP / work_of([self._node]), _MIN_DRAWS, _MAX_DRAWS))
        if self.has_gradient:
            draws = simulation.posterior([self._node], self._most, np.random.default_rng(seed))
            draws.known[self._shares] = np.full((1, self._shares.size), 0.5)
            simulation.draw(draws, is_typical=request.groups == "typical")
            self._known = {node: it for node, it in draws.known.items() if node in needed and node is not self._shares}
            cotangent = placeholder(self._node.shape)
            self._values = Program([self._shares, *self._known], [self._node])
            slopes = pull_back(self._node, cotangent, self._shares)
            self._slopes = Program([self._shares, cotangent, *self._known], [slopes])

    def _constraints(self, model: FittedModel, texts: list[str]) -> tuple[list[Node], list[bool]]:
        """Give slacks that must be at least 0, or exactly 0 where the second list says so."""
        slacks, kinds = [], []
        for at, text in enumerate(texts):
            with metered(), one_expression(text, pointer_to("subject_to", at)) as written:
                written = model.written.functions.expand(written)
                if not isinstance(written, syntax.Comparison) or any(it == "!=" for it, _ in written.operators):
                    raise InputError("A constraint compares with `<=`, `>=` or `==`, as in `sum(spend) <= 100`.")
                sides = pairwise(self._scope.evaluate(operand).node for operand in written.operands)
                for (operator, _), (left, right) in zip(written.operators, sides, strict=True):
                    slacks.append(right - left if operator.startswith("<") else left - right)
                    kinds += [operator == "=="] * slacks[-1].size
        if len(kinds) > _MAX_CONSTRAINTS:
            raise InputError(f"There can be {_MAX_CONSTRAINTS} constraints, counting each row.", pointer="/subject_to")
        return slacks, kinds

    def _without_noise(self, node: Node) -> Node:
        """Where only the mean of a new observation matters, it takes the place of its simulation."""
        for step in self._predictor.simulation.steps:
            if step.is_final and (mean := step.distribution.centre) and is_affine_in([node], [step.node]):
                (node,) = rewrite([node], {step.node: broadcast_to(mean, step.node.shape)})
        return node

    def values(self, shares: np.ndarray) -> np.ndarray:
        if self.has_gradient:
            return np.asarray(self._values.batch(shares[None], *self._known.values())[0].mean(axis=0))
        # The same random numbers at every choice make the mean a smooth function of it.
        rng, given = np.random.default_rng(self._seed), {self._shares: shares[None]}
        found = predicted(self._predictor, [], rng, [], [self._node], self._scope, _MAX_DRAWS, given)
        return np.asarray(found.quantities[0].mean(axis=(0, 1)))

    def slopes(self, shares: np.ndarray, rows: np.ndarray) -> np.ndarray:
        units = np.eye(self._node.size)[rows]
        found = [self._slopes.batch(shares[None], unit[None], *self._known.values())[0].mean(axis=0) for unit in units]
        return np.nan_to_num(found, posinf=1e12, neginf=-1e12)


def _from_start(
    means: _Means, scaled: Callable[[np.ndarray], np.ndarray], scales: np.ndarray, start: np.ndarray
) -> Any:
    def slopes(rows: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        # Just inside the bounds, where a root or a log still has a finite slope.
        return lambda shares: means.slopes(shares.clip(1e-12, 1 - 1e-12), rows) / scales[rows, None]

    constraints = []
    for kind, rows in (("eq", 1 + np.flatnonzero(means.is_equality)), ("ineq", 1 + np.flatnonzero(~means.is_equality))):
        if len(rows):
            derivative = {"jac": slopes(rows)} if means.has_gradient else {}
            constraints.append({"type": kind, "fun": lambda shares, rows=rows: scaled(shares)[rows], **derivative})
    of_loss = slopes(np.zeros(1, int))
    how: dict[str, Any] = {
        "method": "SLSQP",
        "jac": lambda it: of_loss(it)[0],
        "options": {"ftol": 1e-11, "maxiter": 200},
    }
    if not means.has_gradient:
        how = {"method": "COBYQA", "options": {"initial_tr_radius": 0.25, "final_tr_radius": 2e-3, "maxfev": 400}}
    return solvers.minimize(
        lambda it: scaled(it)[0], start, bounds=[(0, 1)] * len(start), constraints=constraints, **how
    )


@np.errstate(all="ignore")
def _best_shares(means: _Means, size: int, seed: int) -> tuple[np.ndarray, bool]:
    """Optimise from the best of some evenly spread points. Also say whether the optimiser converged."""
    trials = np.vstack([np.full(size, 0.5), qmc.Halton(size, rng=seed).random(63 if means.has_gradient else 15)])
    found = np.array([means.values(shares) for shares in trials])
    if not (is_finite := np.isfinite(found).all(axis=1)).any():
        raise InputError("The expressions are not finite in some draws, at every choice tried. Narrow the bounds.")
    trials, found, known = trials[is_finite], found[is_finite], dict[bytes, np.ndarray]()
    scales = np.where(np.ptp(found, axis=0) > 0, np.ptp(found, axis=0), 1)
    origin = np.append(found[:, 0].min(), np.zeros(len(scales) - 1))

    def scaled(shares: np.ndarray) -> np.ndarray:
        if (key := shares.tobytes()) not in known:
            values = (means.values(shares.clip(0, 1)) - origin) / scales
            known[key] = values if np.isfinite(values).all() else np.append(1e6, np.full(len(values) - 1, -1e6))
        return known[key]

    def violation(values: np.ndarray) -> float:
        return float(np.where(means.is_equality, np.abs(values[1:]), -values[1:]).max(initial=0))

    order = np.argsort([values[0] + 3 * violation(values) for values in (found - origin) / scales])
    starts = trials[order[: 2 if not means.has_gradient else 8 if size <= 20 else 3]]
    allowed = _TOLERANCE * (1 if means.has_gradient else 1000)
    ends = [_from_start(means, scaled, scales, start) for start in starts]
    if means.has_jumps:
        end = solvers.differential_evolution(
            lambda it: scaled(it.clip(0, 1))[0] + 100 * violation(scaled(it.clip(0, 1))),
            [(-0.05, 1.05)] * size,  # so that a bound itself is tried
            popsize=max(40 // size, 10),
            maxiter=300 if means.has_gradient else 40,
            tol=0,
            atol=allowed,
            rng=seed,
            polish=False,
        )
        end.x = end.x.clip(0, 1)
        ends += [end, _from_start(means, scaled, scales, end.x)]
    if not (feasible := [end for end in ends if violation(scaled(end.x)) < allowed]):
        raise InputError("No choice within the bounds was found that meets the constraints.", pointer="/subject_to")
    best = min(feasible, key=lambda end: end.fun)
    shares = np.where(np.abs(best.x - best.x.round()) < _TOLERANCE, best.x.round(), best.x).clip(0, 1)
    return shares, any(end.success and end.fun < best.fun + allowed for end in feasible)


def optimize(fits: Fits, request: OptimizeRequest) -> OptimizeResult:
    if fits.each is not None:
        raise InputError("A job with `each` has a model for each label. Ask the job of one, which `parts` names.")
    fit, seed = fits.first(), random_seed() if request.seed is None else request.seed
    choices = _Choices(fit.model, request)
    means = _Means(fit.model, request, choices, seed)
    if means.has_jumps and choices.shares.size > _MAX_SIMULATED_CHOICES:
        message = f"The expressions have jumps, so at most {_MAX_SIMULATED_CHOICES} numbers can be chosen together."
        raise InputError(f"{message} Send fewer rows.", pointer="/choose")
    if not means.has_gradient and choices.shares.size > _MAX_SIMULATED_CHOICES:
        raise InputError(
            f"The expressions must be simulated anew for each choice, so at most {_MAX_SIMULATED_CHOICES} numbers can "
            "be chosen. Write them with the model's means in place of its outcomes, or send fewer rows.",
            pointer="/choose",
        )
    shares, has_converged = _best_shares(means, choices.shares.size, seed)
    fields: dict[str, Any] = {name: getattr(request, name) for name in (*RowsRequest.model_fields, "level")}
    name, choice = "the objective", choices.at(shares)
    there: dict[str, Any] = fields | {
        "data": choices.data | choice,
        "quantities": {name: f"sum({request.maximize or request.minimize}\n)"},
    }
    answer = predict(fit.model, PredictRequest.model_construct(**there, seed=seed))
    elements = [f"{column}[{row}]" for column in choices.names for row in range(choices.rows)]
    is_on_bound = (shares % 1 == 0) & (choices.lower < choices.upper)
    at_bound, warnings = [elements[at] for at in np.flatnonzero(is_on_bound)], [*fit.warnings, *answer.warnings]
    if at_bound:
        message = f"The best {listed(at_bound)} lies on a bound, so a wider range might do better."
        warnings.append(ResultWarning(code=WarningCode.AT_BOUND, message=message))
    if not has_converged:
        message = "The optimiser stopped early, so this is only the best choice found. Narrow the bounds."
        warnings.append(ResultWarning(code=WarningCode.NOT_CONVERGED, message=message))
    return OptimizeResult(
        choice=choice, objective=answer.quantities[name], at_bound=at_bound, seed=seed, warnings=warnings
    )
