"""Distributions of real vectors and of matrices."""

import math
from typing import Any, ClassVar

import numpy as np
import scipy

from bayesd.compiler.distributions import densities
from bayesd.compiler.distributions.base import Alternative, Distribution, JointDraws, argument, family
from bayesd.compiler.distributions.information import Step, repeated, root_of, t_spread_roots
from bayesd.compiler.distributions.structured import CORRELATION, COVARIANCE, CholeskyFactor, as_rows
from bayesd.compiler.distributions.supports import COUNT, POSITIVE, REAL
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.gaussian import gaussian_log_density
from bayesd.compiler.graph.kernels import matmul, product
from bayesd.compiler.graph.layout import broadcast_shapes, broadcast_to, reshape, select, transpose
from bayesd.compiler.graph.linear_algebra import (
    cholesky,
    diagonal_of,
    gram,
    identity,
    log_determinant,
    solve_lower,
    solve_transposed,
    unit_gram,
)
from bayesd.compiler.graph.node import Node, Shape, constant
from bayesd.compiler.graph.reductions import sum_over, total
from bayesd.core.errors import InputError
from bayesd.core.matrices import triangular_factor

_EXAMPLE_MATRIX = [[2.0, 0.6, -0.3], [0.6, 1.0, 0.2], [-0.3, 0.2, 1.5]]
_EXAMPLE_VECTOR = [0.3, -1.0, 2.0]
_MIN_FOR_CLOSED_FORM = 8


def _check_scalar(node: Node, name: str, family_name: str) -> None:
    if node.shape:
        raise InputError(f"`{name}` of `{family_name}` must be one number, but has shape {node.shape}.")


def _inverse(matrix: Node) -> Node:
    factor = cholesky(matrix)
    return solve_transposed(factor, solve_lower(factor, identity(matrix.shape[0])))


def conditional_factors(root: np.ndarray, is_free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Condition a normal vector, whose precision is `root.T @ root`, on the elements that are not free.

    Gives the lower Cholesky factor of the free elements' covariance, and the slopes of their mean in the others.
    """
    # With the free elements in reverse order, the inverse of a QR factor comes out lower triangular.
    count, order = int(is_free.sum()), np.append(np.flatnonzero(is_free)[::-1], np.flatnonzero(~is_free))
    triangle = triangular_factor([root[:, order]], len(root))[:count]
    triangle = triangle * np.sign(triangle.diagonal())[:, None]
    solved = scipy.linalg.solve_triangular(triangle[:, :count], np.hstack([np.eye(count), -triangle[:, count:]]))[::-1]
    return np.ascontiguousarray(solved[:, :count][:, ::-1]), np.ascontiguousarray(solved[:, count:])


class Elliptical(Distribution):
    """Vectors around `mu`, whose density depends only on their length after whitening by a matrix."""

    mu: Node
    event_rank = 1
    is_location_family = True

    @property
    def matrix(self) -> Node:
        return self.nodes[-1]

    @property
    def smallest_shape(self) -> Shape:
        if self.mu.shape[-1:] not in ((), (1,), self.matrix.shape[:1]):
            raise InputError(
                f"`mu` has shape {self.mu.shape}, which does not fit a matrix of shape {self.matrix.shape}."
            )
        return broadcast_shapes(self.mu.shape, self.matrix.shape[:1])

    def check_fits(self, shape: Shape, name: str) -> None:
        if shape[-1:] != self.matrix.shape[:1]:
            raise InputError(
                f"`{name}` has shape {shape}, but the matrix of `{self.name}` has shape {self.matrix.shape}. "
                "The matrix needs a row for each element of the vector, or for each column if there are many vectors. "
                "To put columns side by side, write `transpose([a, b])`."
            )
        super().check_fits(shape, name)

    def _factor(self) -> Node:
        return self.given_as.get("cholesky") or cholesky(self.given_as.get("precision", self.matrix))

    def whitened(self, offsets: Node) -> Node:
        """The whitened offsets have the shape of `offsets`."""
        rows = as_rows(offsets)
        if "precision" in self.given_as:
            return reshape(product(rows, self._factor()), offsets.shape)
        return reshape(transpose(solve_lower(self._factor(), transpose(rows))), offsets.shape)

    def standardised(self, x: Node) -> Node:
        return self.whitened(x - self.mu)

    def standard_scores(self, unconstrained: Node) -> Node:
        return self.standardised(unconstrained)

    def _coloured(self, white: Node) -> Node:
        columns, factor = transpose(as_rows(white)), self._factor()
        coloured = solve_transposed(factor, columns) if "precision" in self.given_as else product(factor, columns)
        return self.mu + reshape(transpose(coloured), white.shape)

    def _log_volume(self) -> Node:
        return (-0.5 if "precision" in self.given_as else 0.5) * log_determinant(self._factor())

    def _whitened_changes(self, step: Step) -> tuple[Node, Node]:
        """Give the whitened changes of `mu` and of the matrix."""
        of_mu = self.whitened(broadcast_to(step.of(self.mu), self.smallest_shape))
        if self.matrix.is_constant:
            return of_mu, broadcast_to(0, self.matrix.shape)
        return of_mu, self.whitened(transpose(self.whitened(step.of(self.matrix))))


@family("multi_normal")
class MultiNormal(Elliptical):
    """A vector with mean `mu` and a covariance, given as it is, by its inverse or by its lower Cholesky factor."""

    mu: Node = argument(REAL, _EXAMPLE_VECTOR, rank=1)
    cov: Node = argument(COVARIANCE, _EXAMPLE_MATRIX, rank=2)
    alternatives: ClassVar = {
        "precision": Alternative("cov", COVARIANCE, _inverse),
        "cholesky": Alternative("cov", CholeskyFactor(), gram),
    }
    is_gaussian = True

    def log_density(self, x: Node) -> Node:
        is_factored = self.given_as or self.cov.is_constant or self.cov.op in (gram, unit_gram)
        if x.shape == self.smallest_shape == self.cov.shape[:1] and x.size >= _MIN_FOR_CLOSED_FORM and not is_factored:
            return gaussian_log_density(self.cov, x - self.mu)
        return self._log_density_by_scores(x)

    def _log_density_by_scores(self, x: Node) -> Node:
        distances = sum_over(ew.square(self.standardised(x)), -1)
        return -0.5 * distances - self._log_volume() - x.shape[-1] * ew.LOG_SQRT_2PI

    def given_elements(self, values: np.ndarray) -> Distribution | None:
        is_free, whitening = np.isnan(values), self.whitened(identity(len(values)))
        if not whitening.is_constant:
            return None
        mu, (factor, slopes) = broadcast_to(self.mu, values.shape), conditional_factors(whitening.value.T, is_free)
        shift = matmul(constant(slopes), values[~is_free] - select(mu, ~is_free))
        return MultiNormal.bind([select(mu, is_free) + shift], {"cholesky": constant(factor)})

    def draw(self, joint_draws: JointDraws, shape: Shape) -> np.ndarray:
        return joint_draws.transformed(self._coloured, joint_draws.rng.standard_normal((joint_draws.count, *shape)))

    def mean(self, joint_draws: JointDraws, shape: Shape) -> np.ndarray | None:
        return joint_draws.evaluate([broadcast_to(self.mu, shape)])[0]

    def scipy(self, mu: Any, cov: Any) -> Any:
        return scipy.stats.multivariate_normal(np.broadcast_to(mu, len(cov)), cov)

    def information(self, step: Step, shape: Shape) -> list[Node] | None:
        of_mu, of_matrix = self._whitened_changes(step)
        return [repeated(of_mu, shape), math.sqrt(math.prod(shape[:-1]) / 2) * of_matrix]


@family("multi_student_t")
class MultiStudentT(Elliptical):
    """A vector around `mu`, with `nu` degrees of freedom and covariance scale * nu / (nu - 2)."""

    nu: Node = argument(POSITIVE, 6.5)
    mu: Node = argument(REAL, _EXAMPLE_VECTOR, rank=1)
    scale: Node = argument(COVARIANCE, _EXAMPLE_MATRIX, rank=2)

    def check(self) -> None:
        _check_scalar(self.nu, "nu", self.name)

    def log_density(self, x: Node) -> Node:
        size, nu = x.shape[-1], self.nu
        normaliser = densities.log_rising(nu / 2, size / 2) - size / 2 * ew.log(math.pi * nu) - self._log_volume()
        return normaliser - (nu + size) / 2 * ew.log1p(sum_over(ew.square(self.standardised(x)), -1) / nu)

    def draw(self, joint_draws: JointDraws, shape: Shape) -> np.ndarray:
        nu = joint_draws.evaluate([self.nu])[0].reshape(-1, *[1] * len(shape))
        spread = np.sqrt(nu / joint_draws.rng.chisquare(nu, (joint_draws.count, *shape[:-1], 1)))
        return joint_draws.transformed(
            self._coloured, spread * joint_draws.rng.standard_normal((joint_draws.count, *shape))
        )

    def scipy(self, nu: Any, mu: Any, scale: Any) -> Any:
        return scipy.stats.multivariate_t(np.broadcast_to(mu, len(scale)), scale, float(nu))

    def information(self, step: Step, shape: Shape) -> list[Node] | None:
        of_mu, of_matrix = self._whitened_changes(step)
        size, trace = shape[-1], total(diagonal_of(of_matrix))
        kept = ew.sqrt((self.nu + size) / (self.nu + size + 2))
        of_form = kept * math.sqrt(0.5) * (of_matrix - trace / size * identity(size))
        of_spread = [of_form, *t_spread_roots(step, self.nu, trace, size)]
        return [repeated(kept * of_mu, shape), *(math.sqrt(math.prod(shape[:-1])) * root for root in of_spread)]


class OfMatrices(Distribution):
    event_rank = 2

    def check_fits(self, shape: Shape, name: str) -> None:
        if shape != self.smallest_shape:
            raise InputError(
                f"`{name}` has shape {shape}, but this `{self.name}` gives a matrix of shape {self.smallest_shape}. "
                "Make the two agree."
            )


class WishartKind(OfMatrices):
    nu: Node
    scale: Node
    power: ClassVar[int]  # to which the matrix is raised to make it a Wishart one
    support = COVARIANCE

    @property
    def smallest_shape(self) -> Shape:
        return self.scale.shape

    def check(self) -> None:
        _check_scalar(self.nu, "nu", self.name)
        if self.log_validity().equals(-math.inf):
            raise InputError(f"`nu` of `{self.name}` must be above {self.scale.shape[0] - 1}, the size less one.")

    def log_validity(self) -> Node:
        return super().log_validity() + ew.where(self.nu > self.scale.shape[0] - 1, 0, -math.inf)

    def _log_kernel(self, above: Node, below: Node) -> Node:
        """What the two families share, for the Cholesky factors of the matrices in the trace of above / below."""
        size, half = above.shape[0], self.nu / 2
        log_gamma = size * (size - 1) / 4 * math.log(math.pi) + total(ew.positive_lgamma(half - np.arange(size) / 2))
        log_ratio = log_determinant(above) - log_determinant(below) - size * math.log(2)
        return half * log_ratio - 0.5 * total(ew.square(solve_lower(below, above))) - log_gamma

    def _bartlett(self, joint_draws: JointDraws) -> np.ndarray:
        """Cholesky factors of Wishart matrices with a unit scale."""
        size, (nu,) = self.scale.shape[0], joint_draws.evaluate([self.nu])
        factors = np.tril(joint_draws.rng.standard_normal((joint_draws.count, size, size)), -1)
        squares = joint_draws.rng.chisquare(nu[:, None] - np.arange(size), (joint_draws.count, size))
        return factors + np.sqrt(squares)[:, None] * np.eye(size)

    def information(self, step: Step, shape: Shape) -> list[Node] | None:
        size, nu, factor = shape[0], self.nu, cholesky(self.scale)
        of_scale = self.power * solve_lower(factor, transpose(solve_lower(factor, step.of(self.scale))))
        of_nu = total(ew.trigamma((nu - np.arange(size)) / 2)) / 4 - size / (2 * nu)
        return [ew.sqrt(nu / 2) * (of_scale + step.of(nu) / nu * identity(size)), root_of(of_nu) * step.of(nu)]


@family("wishart")
class Wishart(WishartKind):
    """A positive definite matrix with mean nu * scale."""

    nu: Node = argument(POSITIVE, 8.5)
    scale: Node = argument(COVARIANCE, _EXAMPLE_MATRIX, rank=2)
    power = 1

    def log_density(self, x: Node) -> Node:
        factor = cholesky(x)
        return self._log_kernel(factor, cholesky(self.scale)) - (x.shape[0] + 1) / 2 * log_determinant(factor)

    def draw(self, joint_draws: JointDraws, shape: Shape) -> np.ndarray:
        return joint_draws.transformed(
            lambda unit: gram(product(cholesky(self.scale), unit)), self._bartlett(joint_draws)
        )

    def scipy(self, nu: Any, scale: Any) -> Any:
        return scipy.stats.wishart(float(nu), scale)


@family("inv_wishart")
class InvWishart(WishartKind):
    """A covariance matrix whose inverse is from wishart(nu, the inverse of scale)."""

    nu: Node = argument(POSITIVE, 12.5)
    scale: Node = argument(COVARIANCE, _EXAMPLE_MATRIX, rank=2)
    power = -1
    symbol = "cov"

    def log_density(self, x: Node) -> Node:
        factor = cholesky(x)
        return self._log_kernel(cholesky(self.scale), factor) - (x.shape[0] + 1) / 2 * log_determinant(factor)

    def draw(self, joint_draws: JointDraws, shape: Shape) -> np.ndarray:
        def scaled(unit: Node) -> Node:
            root = solve_lower(unit, transpose(cholesky(self.scale)))
            return product(transpose(root), root)

        return joint_draws.transformed(scaled, self._bartlett(joint_draws))

    def scipy(self, nu: Any, scale: Any) -> Any:
        return scipy.stats.invwishart(float(nu), scale)


@family("lkj_corr")
class Lkj(OfMatrices):
    """A correlation matrix with `size` rows and a density proportional to its determinant to the power eta - 1."""

    size: Node = argument(COUNT, 3)
    eta: Node = argument(POSITIVE, 1.8)
    support = CORRELATION

    @property
    def smallest_shape(self) -> Shape:
        return (int(self.size.value),) * 2

    def check(self) -> None:
        _check_scalar(self.eta, "eta", self.name)
        if not self.size.is_constant or self.size.shape or not 2 <= self.size.value < math.inf:
            raise InputError("`size` of `lkj_corr` must be one whole number, at least 2. Write lkj_corr(size, eta).")

    def log_density(self, x: Node) -> Node:
        # Column j of the partial correlations holds size - 1 - j of them, each a beta variate on (-1, 1).
        counts = np.arange(1.0, x.shape[0])
        shapes = broadcast_to(self.eta + (counts - 1) / 2, counts.shape)
        normaliser = total(counts * ((2 * shapes - 1) * math.log(2) + densities.log_beta(shapes, shapes)))
        return (self.eta - 1) * log_determinant(cholesky(x)) - normaliser

    def draw(self, joint_draws: JointDraws, shape: Shape) -> np.ndarray:
        _, columns = np.tril_indices(shape[0], -1)
        shapes = joint_draws.evaluate([self.eta])[0][:, None] + (shape[0] - 2 - columns) / 2
        first, second = joint_draws.rng.standard_gamma(shapes, (2, joint_draws.count, len(columns)))
        return joint_draws.transformed(lambda free: CORRELATION.constrain(free, shape)[0], np.log(first / second) / 2)

    def information(self, step: Step, shape: Shape) -> list[Node] | None:
        counts = np.arange(1.0, shape[0])
        shapes = self.eta + (counts - 1) / 2
        return [root_of(counts * (ew.trigamma(shapes) - ew.trigamma(shapes + 0.5))) * step.of(self.eta)]
