"""Products, marginals, conditionals and regions of Gaussians."""

import math

import numpy as np
from scipy import linalg, special

from bayesd.compiler.graph.elementwise import LOG_SQRT_2PI
from bayesd.core.errors import InputError, listed, pointer_to
from bayesd.core.limits import LIMITS
from bayesd.core.schema import ResultWarning, WarningCode
from bayesd.execution.deadline import estimated_seconds
from bayesd.inference.gaussian import schema
from bayesd.inference.gaussian.factorised import Factorised, check_distinct, check_size, column_lengths, moved_by

_FLAT = 1e-9  # of a root with unit columns: its square is lost in a precision's rounding


def _least_squares(root: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The mean, covariance and log integral of exp(-|root @ x - offsets|^2 / 2)."""
    size, scales = root.shape[1], column_lengths(root)
    stacked = np.vstack([np.column_stack([root / scales, offsets]), np.zeros(size + 1)])
    # With the heavy rows first, reflections keep the digits of the light ones.
    heavy_first = np.argsort(-np.abs(stacked[:, :size]).max(axis=1), kind="stable")
    reduced = np.asarray(np.linalg.qr(stacked[heavy_first], mode="r"))
    triangle = reduced[:size, :size]
    spread = linalg.solve_triangular(triangle, np.eye(size), check_finite=False) / scales[:, None]
    log_volume = size * LOG_SQRT_2PI - np.log(np.abs(triangle.diagonal()) * scales).sum()
    return spread @ reduced[:size, size], spread @ spread.T, float(log_volume - reduced[size, size] ** 2 / 2)


def _unconstrained(root: np.ndarray, names: list[str]) -> list[str]:
    if not names:
        return []
    padded = np.vstack([root / column_lengths(root), np.zeros((len(names), len(names)))])
    _, lengths, axes = np.linalg.svd(padded, full_matrices=False)
    return moved_by(axes[lengths < _FLAT].T, names) if lengths[-1] < _FLAT else []


def _check_affordable(request: schema.ProductRequest, size: int) -> None:
    check_size(size, "/gaussians")
    rows = sum(len(gaussian.names) for gaussian in request.gaussians)
    if estimated_seconds(50 * len(request.gaussians), rows * size * (20 + size / 20)) > LIMITS.max_answer_seconds:
        raise InputError(
            f"This product needs more than {LIMITS.max_answer_seconds:g} s (the limit max_answer_seconds). Multiply "
            "fewer Gaussians at a time, or first marginalise the names that only one of them has.",
            pointer="/gaussians",
        )


@np.errstate(all="ignore")
def product(request: schema.ProductRequest) -> schema.ProductResult:
    names = list(dict.fromkeys(name for gaussian in request.gaussians for name in gaussian.names))
    _check_affordable(request, len(names))
    factors = [
        Factorised(gaussian, pointer_to("gaussians", at), may_be_singular=True)
        for at, gaussian in enumerate(request.gaussians)
    ]
    positions = {name: at for at, name in enumerate(names)}
    columns = [np.array([positions[name] for name in factor.names]) for factor in factors]
    # Offsets are taken from each name's firmest mean, so that a large mean costs no digits.
    origin, firmest, is_loose = np.zeros(len(names)), np.full(len(names), -1.0), np.ones(len(names), bool)
    blocks = [np.zeros((len(factor.root), len(names))) for factor in factors]
    for factor, column, block in zip(factors, columns, blocks, strict=True):
        block[:, column] = factor.root
        firmness = np.abs(factor.root).max(axis=0, initial=0)
        origin[column] = np.where(firmness > firmest[column], factor.mean, origin[column])
        firmest[column] = np.maximum(firmest[column], firmness)
        is_loose[column] &= factor.is_singular
    root = np.vstack(blocks)
    offsets = np.concatenate([f.root @ (f.mean - origin[column]) for f, column in zip(factors, columns, strict=True)])
    if not np.isfinite(offsets).all():
        raise InputError("The means are too many errors apart to combine. Check their units.", pointer="/gaussians")
    if loose := _unconstrained(root[:, is_loose], [names[at] for at in np.flatnonzero(is_loose)]):
        scales = column_lengths(root)
        mean = origin + np.linalg.lstsq(root / scales, offsets, rcond=_FLAT)[0] / scales
        message = (
            f"The product is singular: nothing constrains {'a combination of ' if loose[1:] else ''}{listed(loose)}. "
            "It is given as a precision, and its mean is one of many. Multiply it by a Gaussian that does."
        )
        return schema.ProductResult(
            gaussian=schema.SingularGaussian(names=names, mean=mean.tolist(), precision=(root.T @ root).tolist()),
            log_normalisation=None,
            warnings=[ResultWarning(code=WarningCode.SINGULAR, message=message)],
        )
    shift, covariance, log_integral = _least_squares(root, offsets)
    log_normalisation = log_integral + sum(factor.log_determinant for factor in factors) - len(root) * LOG_SQRT_2PI
    return schema.ProductResult(
        gaussian=schema.GaussianResult(names=names, mean=(origin + shift).tolist(), covariance=covariance.tolist()),
        log_normalisation=None if math.isnan(log_normalisation) else log_normalisation,
        warnings=[],
    )


@np.errstate(all="ignore")
def marginal(request: schema.MarginalRequest) -> schema.ReducedResult:
    whole = Factorised(request.gaussian, "/gaussian")
    check_distinct(request.keep, "/keep")
    kept = [whole.position(name, pointer_to("keep", at)) for at, name in enumerate(request.keep)]
    mean, covariance = whole.mean[kept], whole.covariance()[np.ix_(kept, kept)]
    reduced = schema.GaussianResult(names=request.keep, mean=mean.tolist(), covariance=covariance.tolist())
    return schema.ReducedResult(gaussian=reduced)


@np.errstate(all="ignore")
def conditional(request: schema.ConditionalRequest) -> schema.ReducedResult:
    whole = Factorised(request.gaussian, "/gaussian")
    values = whole.mean.copy()
    for name, value in request.given.items():
        values[whole.position(name, pointer_to("given", name))] = value
    rest = [at for at, name in enumerate(whole.names) if name not in request.given]
    if not rest:
        raise InputError("`given` holds every name, so no Gaussian is left. Leave at least one out.", pointer="/given")
    shift, covariance, _ = _least_squares(whole.root[:, rest], whole.root @ (whole.mean - values))
    names, mean = [whole.names[at] for at in rest], whole.mean[rest] + shift
    return schema.ReducedResult(
        gaussian=schema.GaussianResult(names=names, mean=mean.tolist(), covariance=covariance.tolist())
    )


@np.errstate(all="ignore")
def region(request: schema.RegionRequest) -> schema.RegionResult:
    whole = Factorised(request.gaussian, "/gaussian") if request.gaussian else None
    dof = len(whole.names) if whole else request.dof
    if dof is None:
        raise InputError("Give `dof`, the number of parameters considered jointly, or a `gaussian`.", pointer="/dof")
    if request.dof not in (None, dof):
        message = f"`dof` is {request.dof}, but the Gaussian has {dof} names. Leave out `dof`, or take a marginal."
        raise InputError(message, pointer="/dof")
    delta = 2 * float(special.gammaincinv(dof / 2, request.level))
    ellipse = _ellipse(whole, math.sqrt(delta)) if whole and dof == 2 else None
    return schema.RegionResult(delta_chi_squared=delta, dof=dof, ellipse=ellipse)


def _ellipse(whole: Factorised, radius: float) -> schema.Ellipse:
    (first, shared), (_, second) = whole.covariance()
    major = np.sqrt(first / 2 + second / 2 + np.hypot((first - second) / 2, shared))
    # From the area, since the smaller eigenvalue is lost in the larger one's rounding.
    minor = min(np.exp(-whole.log_determinant - np.log(major)), major)
    angle = np.arctan2(shared + 0.0, (first - second) / 2) / 2
    return schema.Ellipse(centre=tuple(whole.mean), semi_axes=(radius * major, radius * minor), angle=angle)
