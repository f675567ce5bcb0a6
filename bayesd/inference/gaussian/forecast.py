"""Fisher forecasts: the errors that an experiment would give."""

import numpy as np

from bayesd.compiler.graph.gradient import gradient
from bayesd.compiler.graph.layout import concatenate
from bayesd.compiler.graph.node import Node, inputs_of
from bayesd.compiler.model.model import Term, added
from bayesd.core.errors import InputError, listed, located
from bayesd.core.matrices import diagonal_scales
from bayesd.core.schema import ResultWarning, WarningCode
from bayesd.inference.gaussian.factorised import column_lengths, moved_by
from bayesd.inference.gaussian.fiducial import Fiducial
from bayesd.inference.gaussian.schema import FisherResult, ForecastError, GaussianResult, SingularGaussian

# Whitening stretches no direction by more than 1 / _SHORTEST. One whose curvature is then still below _FLAT is
# under 1e-12 of the columns that make it, which is too near their rounding to be trusted.
_SHORTEST = 1e-9
_FLAT = 1e-6


class _Information:
    """Expected information by its triangular root, and the rest by products with an exact Hessian."""

    def __init__(self, point: Fiducial) -> None:
        self._point, size = point, len(point.names)
        point.spend(size**3 / 2)
        self.as_observed: list[Term] = []
        roots = [(term, root) for term in point.model.likelihoods for root in self._roots_of(term)]
        point.spend(sum(root.size for _, root in roots) * size**2 / 20)
        blocks = point.along([root for _, root in roots], np.eye(size))
        for (term, _), block in zip(roots, blocks, strict=True):
            _check_finite(block, term)
        self._root = np.asarray(np.linalg.qr(np.hstack([*blocks, np.zeros((size, size))]).T, mode="r"))
        curved = point.model.priors + self.as_observed
        for term, values in zip(curved, point.starts([term.pointwise for term in curved]), strict=True):
            _check_finite(values, term)
        (log_density,) = point.place([added(term.pointwise for term in curved)])
        self._bending = point.of(gradient(log_density, point.offset))
        self._curvature = self._curvature_in(np.eye(size))
        self.matrix = self._root.T @ self._root + self._curvature
        if not np.isfinite(self.matrix).all():
            message = "The curvature is not finite at the fiducial values. Move them off any bound, or rescale them."
            raise InputError(message, pointer="/fiducial")

    def _roots_of(self, term: Term) -> list[Node]:
        distribution, value = term.distribution, term.value
        with located(term.place):
            roots = distribution.information(self._point, value.shape) if distribution and value else None
            if roots is not None and (roots := term.weighted_roots(roots)) is not None:
                return [root for root in roots if self._point.tangent in inputs_of(root)]
            if distribution and value and not value.is_constant:
                raise InputError(
                    f"`{term.name}` is not in the data, and this `{distribution.name}` has no closed expected "
                    "information. Send real or simulated values of it, and their observed information will be used."
                )
        self.as_observed.append(term)
        return []

    def _curvature_in(self, basis: np.ndarray) -> np.ndarray:
        projected = self._point.along([self._bending], basis.T)[0] @ basis
        return np.asarray(-projected / 2 - projected.T / 2)

    def principal_axes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Curvatures, which are near 1 where all is well; their directions as columns; each parameter's scale."""
        own_scales = diagonal_scales(self._curvature)
        values, axes = np.linalg.eigh(self._curvature / own_scales / own_scales[:, None])
        stacked = np.vstack([self._root, np.sqrt(np.abs(values))[:, None] * axes.T * own_scales])
        scales = column_lengths(stacked)
        _, lengths, turned = np.linalg.svd(stacked / scales, full_matrices=False)
        basis = turned.T / np.maximum(lengths, _SHORTEST) / scales[:, None]
        white = self._root @ basis
        curvatures, axes = np.linalg.eigh(white.T @ white + self._curvature_in(basis))
        return curvatures, basis @ axes, scales


def _check_finite(values: np.ndarray, term: Term) -> None:
    if not np.isfinite(values).all():
        raise InputError(
            f"The information from `{term.name}` is not finite at the fiducial values. Move them off any bound, and "
            "check that the model is defined there.",
            pointer="/fiducial",
            place=term.place,
        )


def _singular(names: list[str], flat: np.ndarray, scales: np.ndarray, *, is_negative: bool) -> ResultWarning:
    moved = moved_by(flat * scales[:, None], names)
    subject = f"{'combinations of ' if moved[1:] else ''}{listed(moved)}"
    if flat.shape[1] == 1 and 1 < len(moved) <= 6:
        steps = flat[[names.index(name) for name in moved], 0]
        subject = "the direction " + ", ".join(f"`{n}` {s:+.4g}" for n, s in zip(moved, steps / steps[0], strict=True))
    message = (
        f"The curvature is negative along {subject}, so no Gaussian describes it: a prior or an observed term bends "
        "the wrong way there. Use `fixed`, another prior, or fiducial values nearer the maximum."
        if is_negative
        else f"The Fisher matrix is singular: nothing constrains {subject}. Use `fixed`, give a prior, or join "
        "`gaussian` with another forecast by /v1/gaussian/product."
    )
    return ResultWarning(code=WarningCode.SINGULAR, message=message)


def _errors(point: Fiducial, spread: np.ndarray | None, fisher: np.ndarray) -> dict[str, ForecastError]:
    quantities = [quantity for quantity in point.model.reported if not point.model.is_drawn(quantity)]
    names = [name for quantity in quantities for name in quantity.element_names]
    reported = concatenate([quantity.node for quantity in quantities])
    errors, conditional = [None] * len(names), {}
    if spread is not None:
        errors = np.hypot.reduce(point.along([point.of(reported)], spread.T)[0], axis=0, initial=0).tolist()
        conditional = dict(zip(point.names, fisher.diagonal() ** -0.5, strict=True))
    return {
        name: ForecastError(fiducial=value, error=error, conditional_error=conditional.get(name))
        for name, value, error in zip(names, point.start(reported).tolist(), errors, strict=True)
    }


@np.errstate(all="ignore")
def forecast_at(point: Fiducial) -> FisherResult:
    model, information = point.model, _Information(point)
    warnings = model.warnings_at(
        model.to_unconstrained([point.values[parameter][None] for parameter in model.parameters])
    )
    if information.as_observed:
        message = (
            f"There is no closed expectation for {listed(list({term.name: 0 for term in information.as_observed}))}, "
            "so the observed information of the data given was used. The forecast depends on those data."
        )
        warnings.append(ResultWarning(code=WarningCode.OBSERVED_INFORMATION, message=message))
    curvatures, axes, scales = information.principal_axes()
    fisher, spread, covariance = information.matrix.tolist(), None, None
    gaussian: GaussianResult | SingularGaussian | None = None
    if curvatures[0] > _FLAT:
        spread = axes / np.sqrt(curvatures)
        covariance = (spread @ spread.T).tolist()
        gaussian = GaussianResult(names=point.names, mean=point.mean, covariance=covariance)
    elif curvatures[0] > -_FLAT:
        warnings.append(_singular(point.names, axes[:, curvatures <= _FLAT], scales, is_negative=False))
        gaussian = SingularGaussian(names=point.names, mean=point.mean, precision=fisher)
    else:
        warnings.append(_singular(point.names, axes[:, curvatures <= -_FLAT], scales, is_negative=True))
    return FisherResult(
        warnings=warnings,
        parameters=_errors(point, spread, information.matrix),
        names=point.names,
        fisher=fisher,
        covariance=covariance,
        gaussian=gaussian,
        observed=model.observed,
        dropped_rows=model.dropped_rows,
    )
