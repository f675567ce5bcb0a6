"""A fit from request to result."""

from __future__ import annotations

from functools import cached_property, partial

import numpy as np
from scipy import special

from bayesd.crew import Crew
from bayesd.errors import InputError, listed
from bayesd.fitting.chart import Chart
from bayesd.fitting.objective import Objective, gaussian_offsets
from bayesd.fitting.profile import profile_end
from bayesd.fitting.schema import ChiSquared, Estimate, FitJobRequest, FitJobResult, FitRequest, FitResult, FittedMode
from bayesd.fitting.search import search
from bayesd.fitting.summit import Summit, find_summit
from bayesd.fitting.validity import faults, on_edge
from bayesd.gaussian.schema import GaussianResult
from bayesd.graph import elementwise as ew
from bayesd.graph.gradient import push_forward
from bayesd.graph.layout import concatenate
from bayesd.graph.node import placeholder
from bayesd.graph.program import Program
from bayesd.language.lowering import build_model
from bayesd.limits import LIMITS
from bayesd.long_run import StopReason, random_seed
from bayesd.model.model import Model, added
from bayesd.model.starts import check_startable
from bayesd.pace import Pace, at_once
from bayesd.runtime import Phase, Runtime
from bayesd.schema import ResultWarning, WarningCode

_POOR_FIT = 1e-4
_STARTS_A_MODE = 12


def fit(request: FitRequest) -> FitResult:
    return _Fit(request, at_once("fit")).result()


def check_fit(request: FitRequest) -> None:
    check_startable(_model_to_fit(request), request.start)


def run_fit(request: FitJobRequest, runtime: Runtime) -> tuple[FitJobResult, None]:
    with Crew(runtime, request.max_seconds) as crew:

        def on_check() -> None:
            crew.report()
            crew.save_if_due()

        pace = Pace(request.max_seconds * (1 - crew.time_used), on_check=on_check)
        pace.kept = crew.journal.recall("fit") or {}
        crew.journal.keep("fit", lambda: pace.kept)
        with crew.phase(Phase.COMPILE):
            fitting = _Fit(request, pace)
        with crew.phase(Phase.SAMPLING):
            result = fitting.result()
    reason = StopReason.CONVERGED if result.valid else StopReason.NO_PROGRESS
    if pace.is_over():
        reason = StopReason.MAX_SECONDS
        result.warnings.append(crew.out_of_time)
    seed = random_seed() if request.seed is None else request.seed
    is_converged = reason is StopReason.CONVERGED
    return FitJobResult(
        **dict(result), converged=is_converged, stop_reason=reason, seed=seed, timings=crew.timings
    ), None


def _model_to_fit(request: FitRequest) -> Model:
    model = build_model(request)
    if not model.dimension:
        raise InputError("The model has no free parameter to fit. Declare one, as in `a ~ flat()`.", pointer="/model")
    if model.dimension > LIMITS.max_fit_parameters:
        raise InputError(
            f"The model has {model.dimension:,} parameters; the limit max_fit_parameters is "
            f"{LIMITS.max_fit_parameters:,}. Sample it with an `mcmc` job.",
            pointer="/model",
        )
    return model


class _Fit:
    def __init__(self, request: FitRequest, pace: Pace) -> None:
        self.request, self.pace = request, pace
        model = self.model = _model_to_fit(request)
        chart = self.chart = Chart(model)
        self.objective = self._posterior if request.method == "map" else Objective(chart, model.likelihoods)
        self.sigmas = float(-special.ndtri((1 - request.level) / 2))
        self.names = [name for quantity in model.reported for name in quantity.element_names]
        self.is_parameter = np.concatenate([quantity.is_parameter for quantity in model.reported])
        self.parameter_names = [name for name, is_one in zip(self.names, self.is_parameter, strict=True) if is_one]
        pairs = [gaussian_offsets(term) for term in model.likelihoods]
        residuals = [offsets / sigma for offsets, sigma in filter(None, pairs) if sigma.is_constant]
        self.residual_count = sum(node.size for node in residuals) if len(residuals) == len(pairs) else 0
        reported, *sums = chart.place(
            [
                concatenate([quantity.node for quantity in model.reported]),
                added(term.pointwise for term in model.likelihoods),
                added(map(ew.square, residuals)),
            ]
        )
        tangent = placeholder(chart.point.shape)
        self._sums = Program([chart.point], sums)
        self._reported = Program([chart.point, tangent], [reported, push_forward(reported, tangent, chart.point)])

    @cached_property
    def _posterior(self) -> Objective:
        whole = {parameter.node for parameter in self.model.parameters if parameter.held is None}
        priors = [term if term.value in whole else term.unstructured() for term in self.model.priors]
        return Objective(self.chart, priors + self.model.likelihoods)

    def _chi_squared(self, summit: Summit) -> ChiSquared | None:
        if not self.residual_count:
            return None
        fitted = self.model.dimension - summit.flat_directions
        value, dof = float(self._sums(summit.point)[1]), self.residual_count - fitted
        return ChiSquared(value=value, dof=dof, p_value=special.chdtrc(dof, value) if dof > 0 else None)

    def _fits_well(self, summit: Summit) -> bool | None:
        chi_squared = self._chi_squared(summit)
        return None if chi_squared is None or chi_squared.p_value is None else chi_squared.p_value > _POOR_FIT

    def _spread(self, summit: Summit) -> tuple[np.ndarray, np.ndarray]:
        """The reported values, and a row for each whose products with the others are the covariances."""
        if not summit.is_valid:
            return self._reported(summit.point, 0 * summit.point)[0], np.full((len(self.names), 1), np.nan)
        values, tangents = self._reported.batch(summit.point, summit.basis.T)
        return values[0], tangents.T

    def _gaussian(self, values: np.ndarray, spread: np.ndarray) -> GaussianResult:
        rows = spread[self.is_parameter]
        mean = values[self.is_parameter].tolist()
        return GaussianResult(names=self.parameter_names, mean=mean, covariance=(rows @ rows.T).tolist())

    def _log_mass(self, summit: Summit) -> float:
        """Laplace's approximation, which is always made at the posterior's maximum."""
        if self.request.method == "ml" and not self.model.improper_priors:
            summit = find_summit(self._posterior, summit.point, self.pace)
        if not summit.is_valid:
            return np.nan
        log_jacobian = Program([self.chart.point], [self.chart.log_jacobian])(summit.point)[0]
        return summit.log_mass + float(log_jacobian)

    def _profile(self, summit: Summit, at: int) -> tuple[float | None, float | None]:
        def quantity(point: np.ndarray) -> tuple[float, np.ndarray]:
            values, tangents = self._reported.batch(point, identity)
            return float(values[0, at]), tangents[:, at]

        identity = np.eye(self.model.dimension)
        end = partial(profile_end, self.objective, summit, quantity, pace=self.pace)
        ends: dict[int, tuple[float | None, float | None]] = self.pace.kept.setdefault("profiles", {})
        if at not in ends:
            ends[at] = end(-self.sigmas), end(self.sigmas)
        return ends[at]

    def _estimates(self, summit: Summit, values: np.ndarray, spread: np.ndarray) -> dict[str, Estimate]:
        errors, conditional = np.linalg.norm(spread, axis=1), np.full(len(values), np.nan)
        if summit.is_valid:
            conditional[self.is_parameter] = self._conditional_errors(spread[self.is_parameter])
        edges = set() if summit.is_valid else set(self.chart.names_of(on_edge(self.chart, summit)))
        owners = [quantity.name for quantity in self.model.reported for _ in range(quantity.node.size)]
        return {
            name: Estimate(
                estimate=value,
                error=error,
                conditional_error=conditional[at],
                interval=(value - self.sigmas * error, value + self.sigmas * error) if summit.is_valid else None,
                at_bound=name in edges or owners[at] in edges,
                profile_interval=self._profile(summit, at) if self.request.profile and summit.is_valid else None,
            )
            for at, (name, value, error) in enumerate(zip(self.names, values.tolist(), errors.tolist(), strict=True))
        }

    def _conditional_errors(self, spread: np.ndarray) -> np.ndarray:
        """NaN for the elements of a simplex or a symmetric matrix, which cannot move alone."""
        sizes = {p.name: p.free_size for p in self.model.parameters}
        counts = [(sizes[q.name], int(q.is_parameter.sum())) for q in self.model.reported if q.name in sizes]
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
            self.pace,
            least_starts=least_starts,
            fits_well=self._fits_well,
            kept=self.pace.kept,
        )
        others = [each for each in found.found if best.is_valid and each is not found.at(best.point)]
        others.sort(key=lambda each: -each.log_density)
        wanted = [best, *others][: request.modes or 1]
        needs_mass = best.is_valid and (request.modes or not model.improper_priors)
        log_masses = np.array([self._log_mass(summit) if needs_mass else np.nan for summit in wanted])
        log_mass = np.logaddexp.reduce(log_masses) if needs_mass and not np.isnan(log_masses).any() else np.nan
        values, spread = self._spread(best)
        gaussian = self._gaussian(values, spread) if best.is_valid else None
        with np.errstate(all="ignore"):
            unit = spread[self.is_parameter] / np.linalg.norm(spread[self.is_parameter], axis=1, keepdims=True)
        modes = [
            FittedMode(
                **dict(self._gaussian(*self._spread(summit))),
                weight=np.exp(own_mass - log_mass),
                log_likelihood=float(self._sums(summit.point)[0]),
            )
            for summit, own_mass in zip(wanted, log_masses, strict=True)
            if request.modes and summit.is_valid
        ]
        chi_squared = self._chi_squared(best)
        warnings = self._warnings(best, others[len(wanted) - 1 :], chi_squared)
        if found.unresolved_axes:
            names = listed(self.chart.names_of(np.isin(np.arange(model.dimension), found.unresolved_axes)))
            message = (
                f"There are too many peaks in {names} to try them all, so a higher one may have been missed. Narrow "
                'its prior, give a `start`, or send this to POST /v1/jobs with "kind": "fit" and more `max_seconds`.'
            )
            warnings.append(ResultWarning(code=WarningCode.MULTIMODAL, message=message))
        return FitResult(
            method=request.method,
            valid=best.is_valid and all(warning.code is not WarningCode.FAILED_INTEGRAL for warning in warnings),
            warnings=warnings,
            parameters=self._estimates(best, values, spread),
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

    def _warnings(self, best: Summit, left_out: list[Summit], chi_squared: ChiSquared | None) -> list[ResultWarning]:
        found = list(faults(self.chart, best, self.sigmas))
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
        noticed = [ResultWarning(code=code, message=message) for code, message in found]
        return self.model.warnings_at(self.chart.to_free(best.point)) + noticed
