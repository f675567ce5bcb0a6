"""Gives the unknowns that `prior_from` names their priors, each given those that were declared before it."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesd.compiler.distributions.base import Distribution, JointDraws
from bayesd.compiler.distributions.carried import CarriedPrior, SinhArcsinh
from bayesd.compiler.distributions.supports import Interval
from bayesd.compiler.graph.kernels import matmul
from bayesd.compiler.graph.layout import concatenate, reshape
from bayesd.compiler.graph.node import Node, constant
from bayesd.compiler.graph.reductions import logsumexp_over
from bayesd.compiler.model.model import Parameter
from bayesd.core.carried_prior import CarriedDensity, CarriedUnknown
from bayesd.core.errors import InputError, Place, listed
from bayesd.core.schema import ResultWarning, WarningCode

# The old draws reach as far as the region that holds this share of the density, and so many new ones may lie beyond.
_REACH, _MOST_BEYOND = 0.998, 0.25


@dataclass(eq=False)
class _Reach:
    place: Place
    names: list[str]
    log_density: Node
    lowest: float

    def warning(self, joint_draws: JointDraws, where: str) -> ResultWarning | None:
        if not np.mean(joint_draws.evaluate([self.log_density])[0] < self.lowest) > _MOST_BEYOND:
            return None
        message = (
            f"The new data move {listed(self.names)} beyond the draws of the job in `prior_from`, where their prior is "
            "a guess. The two data sets may disagree. Fit both together in one model."
        )
        return ResultWarning(code=WarningCode.BEYOND_EARLIER_DRAWS, message=message)


class CarriedPriors:
    def __init__(self, density: CarriedDensity) -> None:
        self._density, self.unknowns = density, density.unknowns
        ends = np.cumsum([unknown.size for unknown in self.unknowns.values()])
        self._columns = {
            name: np.arange(end - it.size, end) for (name, it), end in zip(self.unknowns.items(), ends, strict=True)
        }
        self._means, factors = np.array(density.means), np.array(density.factors)
        self._covariances, self._weights = factors @ factors.mT, np.array(density.weights) / sum(density.weights)
        self._log_weights = constant(np.log(self._weights))
        self._used, self._earlier, self.declared = np.empty(0, int), list[Node](), list[str]()

    def _columns_for(self, parameter: Parameter, unknown: CarriedUnknown) -> np.ndarray:
        """Elements are matched by their names. Those that the new model lacks are integrated out."""
        name, elements, support = parameter.name, parameter.element_names, parameter.distribution.support
        if parameter.is_discrete or parameter.fixed is not None:
            fault = "is discrete" if parameter.is_discrete else "is held still"
        elif unknown.constraint and (support.describe(), elements) != (unknown.constraint, unknown.elements):
            fault = f"must be declared as {unknown.constraint}, with the same elements as in that job"
        elif new := [element for element in elements if element not in unknown.elements]:
            fault = f"has {listed(new)}, which that job lacks. Carry over the parameters of its prior instead"
        else:
            return self._columns[name][
                np.s_[:] if unknown.constraint else [unknown.elements.index(it) for it in elements]
            ]
        raise InputError(f"`prior_from` names `{name}`, which {fault}.", pointer="/prior_from/names")

    def prior_of(self, parameter: Parameter) -> Distribution:
        unknown, density = self.unknowns[parameter.name], self._density
        columns, before = self._columns_for(parameter, unknown), len(self._used)
        self._used = np.append(self._used, columns)
        factors = np.linalg.cholesky(self._covariances[:, self._used[:, None], self._used])
        means = constant(self._means[:, columns])
        if before:
            slopes = factors[:, before:, :before] @ np.linalg.inv(factors[:, :before, :before])
            means = means - (slopes @ self._means[:, self._used[:before], None])[..., 0]
            means = means + reshape(
                matmul(constant(slopes.reshape(-1, before)), concatenate(self._earlier)), means.shape
            )
        margins = (density.centres, density.scales, density.skews, density.tail_weights)
        transform = SinhArcsinh(*np.array(margins)[:, columns])
        support = parameter.distribution.support if unknown.constraint else Interval(unknown.lower, unknown.upper)
        prior = CarriedPrior(
            support, parameter.node.shape, transform, self._log_weights, means, factors[:, before:, before:]
        )
        self._earlier.append(transform.forward(support.unconstrain(parameter.node))[0])
        self._log_weights = prior.by_component(self._earlier[-1])
        self.declared.append(parameter.name)
        return prior

    def reach(self) -> _Reach:
        """Call this when all have been declared."""
        if missing := [name for name in self.unknowns if name not in self.declared]:
            raise InputError(
                f"`prior_from` names {listed(missing)}, which the model does not declare by a `~` statement of its "
                f"own. Add one, as in `{missing[0]} ~ flat()`.",
                pointer="/prior_from/names",
            )
        means, rng = self._means[:, self._used], np.random.default_rng(0)
        factors = np.linalg.cholesky(self._covariances[:, self._used[:, None], self._used])
        counts = rng.multinomial(5000, self._weights)
        points = np.vstack(
            [m + rng.standard_normal((n, len(m))) @ f.T for n, m, f in zip(counts, means, factors, strict=True)]
        )
        squares = np.square((points - means[:, None]) @ np.linalg.inv(factors).mT).sum(axis=2)
        heights = (
            np.log(self._weights)
            - np.log(np.einsum("aii->ai", factors)).sum(axis=1)
            - means.shape[1] * np.log(2 * np.pi) / 2
        )
        lowest = np.quantile(special.logsumexp(heights[:, None] - squares / 2, axis=0), 1 - _REACH)
        return _Reach(Place(1, 1), self.declared, logsumexp_over(self._log_weights, None), float(lowest))
