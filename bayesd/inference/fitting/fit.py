"""A fit from model to result."""

from functools import cached_property, partial

import numpy as np
from scipy import special

from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.gradient import push_forward
from bayesd.compiler.graph.layout import concatenate
from bayesd.compiler.graph.node import placeholder
from bayesd.compiler.graph.program import Program
from bayesd.compiler.model.model import Model, added
from bayesd.core.errors import listed
from bayesd.core.schema import INVALIDATING, ResultWarning, WarningCode
from bayesd.execution.deadline import Deadline
from bayesd.inference.effects.blocks import Dependence
from bayesd.inference.fitting.drawn import with_drawn
from bayesd.inference.fitting.maximum import Maximum, find_maximum
from bayesd.inference.fitting.objective import Objective, gaussian_offsets
from bayesd.inference.fitting.parameterization import BoxParameterization
from bayesd.inference.fitting.profile import profile_end
from bayesd.inference.fitting.schema import ChiSquared, Estimate, FitRequest, FitResult, FittedMode
from bayesd.inference.fitting.search import search
from bayesd.inference.fitting.validity import faults, on_edge
from bayesd.inference.gaussian.schema import GaussianResult

_POOR_FIT = 1e-4
_STARTS_A_MODE = 12


class Fit:
    def __init__(self, request: FitRequest, model: Model, deadline: Deadline) -> None:
        self.request, self.deadline = request, deadline
        self.model = model
        parameterization = self.parameterization = BoxParameterization(model)
        likelihoods = [term for term in model.likelihoods if not term.is_auxiliary]
        self.objective = self._posterior if request.method == "map" else Objective(parameterization, likelihoods)
        self.quantities = [quantity for quantity in model.reported if not model.is_drawn(quantity)]
        self.sigmas = float(-special.ndtri((1 - request.level) / 2))
        self.names = [name for quantity in self.quantities for name in quantity.element_names]
        self.is_parameter = np.concatenate([quantity.is_parameter for quantity in self.quantities])
        self.parameter_names = [name for name, is_one in zip(self.names, self.is_parameter, strict=True) if is_one]
        pairs = [gaussian_offsets(term) for term in likelihoods]
        residuals = [offsets / sigma for offsets, sigma in filter(None, pairs) if sigma.is_constant]
        self.residual_count = sum(node.size for node in residuals) if len(residuals) == len(pairs) else 0
        reported, *sums = parameterization.place(
            [
                concatenate([quantity.node for quantity in self.quantities]),
                added(term.pointwise for term in likelihoods),
                added(map(ew.square, residuals)),
            ]
        )
        tangent = placeholder(parameterization.point.shape)
        self._sums = Program([parameterization.point], sums)
        slopes = push_forward(reported, tangent, parameterization.point)
        self._reported = Program([parameterization.point, tangent], [reported, slopes])

    @cached_property
    def _posterior(self) -> Objective:
        whole = {parameter.node for parameter in self.model.parameters if parameter.fixed is None}
        priors = [term if term.value in whole else term.unstructured() for term in self.model.priors]
        return Objective(self.parameterization, priors + self.model.likelihoods)

    def _chi_squared(self, maximum: Maximum) -> ChiSquared | None:
        if not self.residual_count:
            return None
        fitted = self.model.dimension - maximum.flat_directions
        value, dof = float(self._sums(maximum.point)[1]), self.residual_count - fitted
        return ChiSquared(value=value, dof=dof, p_value=special.chdtrc(dof, value) if dof > 0 else None)

    def _fits_well(self, maximum: Maximum) -> bool | None:
        chi_squared = self._chi_squared(maximum)
        return None if chi_squared is None or chi_squared.p_value is None else chi_squared.p_value > _POOR_FIT

    def _spread(self, maximum: Maximum) -> tuple[np.ndarray, np.ndarray]:
        """The reported values, and a row for each whose products with the others are the covariances."""
        if not maximum.is_valid:
            return self._reported(maximum.point, 0 * maximum.point)[0], np.full((len(self.names), 1), np.nan)
        values, tangents = self._reported.batch(maximum.point, maximum.basis.T)
        return values[0], tangents.T

    def _gaussian(self, values: np.ndarray, spread: np.ndarray) -> GaussianResult:
        rows = spread[self.is_parameter]
        mean = values[self.is_parameter].tolist()
        return GaussianResult(names=self.parameter_names, mean=mean, covariance=(rows @ rows.T).tolist())

    def _log_mass(self, maximum: Maximum) -> float:
        """Laplace's approximation, which is always made at the posterior's maximum."""
        if self.request.method == "ml" and not self.model.improper_priors:
            maximum = find_maximum(self._posterior, maximum.point, self.deadline)
        if not maximum.is_valid:
            return np.nan
        log_jacobian = Program([self.parameterization.point], [self.parameterization.log_jacobian])(maximum.point)[0]
        return maximum.log_mass + float(log_jacobian)

    def _profile(self, maximum: Maximum, at: int) -> tuple[float | None, float | None]:
        def quantity(point: np.ndarray) -> tuple[float, np.ndarray]:
            values, tangents = self._reported.batch(point, identity)
            return float(values[0, at]), tangents[:, at]

        identity = np.eye(self.model.dimension)
        end = partial(profile_end, self.objective, maximum, quantity, deadline=self.deadline)
        ends: dict[int, tuple[float | None, float | None]] = self.deadline.kept.setdefault("profiles", {})
        if at not in ends:
            ends[at] = end(-self.sigmas), end(self.sigmas)
        return ends[at]

    def _estimates(self, maximum: Maximum, values: np.ndarray, spread: np.ndarray) -> dict[str, Estimate]:
        errors, conditional = np.linalg.norm(spread, axis=1), np.full(len(values), np.nan)
        if maximum.is_valid:
            conditional[self.is_parameter] = self._conditional_errors(spread[self.is_parameter])
        edges = [] if maximum.is_valid else self.parameterization.names_of(on_edge(self.parameterization, maximum))
        owners = [quantity.name for quantity in self.quantities for _ in range(quantity.node.size)]

        def is_profiled(is_on_bound: bool) -> bool:
            has_peak = maximum.is_converged and not (maximum.is_unbounded or maximum.is_undetermined.any())
            return has_peak and (self.request.profile or is_on_bound)

        return {
            name: Estimate(
                estimate=value,
                error=error,
                conditional_error=conditional[at],
                interval=(value - self.sigmas * error, value + self.sigmas * error) if maximum.is_valid else None,
                at_bound=name in edges or owners[at] in edges,
                profile_interval=self._profile(maximum, at)
                if is_profiled(name in edges or owners[at] in edges)
                else None,
            )
            for at, (name, value, error) in enumerate(zip(self.names, values.tolist(), errors.tolist(), strict=True))
        }

    def _conditional_errors(self, spread: np.ndarray) -> np.ndarray:
        """NaN for the elements of a simplex or a symmetric matrix, which cannot move alone."""
        sizes = {name: p.free_size / len(p.reported_names) for p in self.model.parameters for name in p.reported_names}
        counts = [(sizes[q.name], int(q.is_parameter.sum())) for q in self.quantities if q.name in sizes]
        moves_alone = np.repeat([free == count for free, count in counts], [count for _, count in counts])
        errors = np.linalg.norm(spread, axis=1)
        errors[errors == 0] = 1
        precision_root = np.linalg.pinv(spread / errors[:, None], rcond=1e-14)
        with np.errstate(all="ignore"):
            return np.where(moves_alone, errors / np.linalg.norm(precision_root, axis=0), np.nan)

    def result(self) -> FitResult:
        request, model = self.request, self.model
        least_starts = _STARTS_A_MODE * (request.modes + 1) if request.modes else 1
        best, found = search(
            self.objective,
            request.start,
            self.deadline,
            least_starts=least_starts,
            fits_well=self._fits_well,
            kept=self.deadline.kept,
        )
        others = [item for item in found.found if best.is_valid and item is not found.at(best.point)]
        others.sort(key=lambda each: -each.log_density)
        wanted = [best, *others][: request.modes or 1]
        needs_mass = best.is_valid and (request.modes or not model.improper_priors)
        log_masses = np.array([self._log_mass(maximum) if needs_mass else np.nan for maximum in wanted])
        log_mass = np.logaddexp.reduce(log_masses) if needs_mass and not np.isnan(log_masses).any() else np.nan
        values, spread = self._spread(best)
        gaussian = self._gaussian(values, spread) if best.is_valid else None
        with np.errstate(all="ignore"):
            unit = spread[self.is_parameter] / np.linalg.norm(spread[self.is_parameter], axis=1, keepdims=True)
        modes = [
            FittedMode(
                **dict(self._gaussian(*self._spread(maximum))),
                weight=np.exp(own_mass - log_mass),
                log_likelihood=float(self._sums(maximum.point)[0]),
            )
            for maximum, own_mass in zip(wanted, log_masses, strict=True)
            if request.modes and maximum.is_valid
        ]
        chi_squared = self._chi_squared(best)
        warnings = self._warnings(best, others[len(wanted) - 1 :], chi_squared)
        if found.unresolved_axes:
            names = listed(self.parameterization.names_of(np.isin(np.arange(model.dimension), found.unresolved_axes)))
            message = (
                f"There are too many peaks in {names} to try them all, so a higher one may have been missed. Narrow "
                'its prior, give a `start`, or send this to POST /v1/jobs with "kind": "fit" and more `max_seconds`.'
            )
            warnings.append(ResultWarning(code=WarningCode.MULTIMODAL, message=message))
        return FitResult(
            method=request.method,
            valid=best.is_valid and all(warning.code not in INVALIDATING for warning in warnings),
            warnings=warnings,
            parameters=with_drawn(self._estimates(best, values, spread), self.parameterization, best, request.level),
            names=self.parameter_names,
            covariance=gaussian and gaussian.covariance,
            correlation=gaussian and (unit @ unit.T).clip(-1, 1).tolist(),
            gaussian=gaussian,
            log_likelihood=float(self._sums(best.point)[0]),
            log_evidence=None if model.improper_priors else log_mass,
            chi_squared=chi_squared,
            modes=modes if request.modes else None,
            observed=model.observed,
            dropped_rows=model.dropped_rows,
        )

    def _warnings(self, best: Maximum, left_out: list[Maximum], chi_squared: ChiSquared | None) -> list[ResultWarning]:
        found = list(faults(self.parameterization, best, self.sigmas))
        if any(other.log_mass > best.log_mass - 4 for other in left_out):
            message = "There is another maximum that holds much of the mass. Ask for more `modes` to get each."
            found.append((WarningCode.MULTIMODAL, message))
        if chi_squared and chi_squared.p_value is not None and chi_squared.p_value < _POOR_FIT:
            message = (
                f"Chi-squared is {chi_squared.value:.4g} for {chi_squared.dof} degrees of freedom: the model does not "
                "fit, or the stated errors are too small. The errors given rest on them; make sigma a parameter if it "
                "is not known."
            )
            found.append((WarningCode.POOR_FIT, message))
        if imputed := [parameter.name for parameter in self.model.parameters if parameter.is_imputed]:
            message = (
                f"The missing values of {listed(imputed)} are fitted as parameters, which makes noise look smaller "
                "and slopes steeper than they are. An `mcmc` job averages over them."
            )
            found.append((WarningCode.JOINT_MAXIMUM, message))
        if scores := [parameter.name for parameter in Dependence(self.model).non_centred]:
            message = (
                f"The standard scores {listed(scores)} are maximised together with their scale, which puts that scale "
                "and the evidence far from the posterior's. An `mcmc` job averages over them."
            )
            found.append((WarningCode.JOINT_MAXIMUM, message))
        noticed = [ResultWarning(code=code, message=message) for code, message in found]
        return self.model.warnings_at(self.parameterization.to_unconstrained(best.point)) + noticed
