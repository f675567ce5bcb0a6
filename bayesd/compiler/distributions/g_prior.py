"""Zellner's g-prior, under which a regression does not depend on how its predictors are scaled, shifted or coded."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from bayesd.compiler.distributions.base import family
from bayesd.compiler.distributions.multivariate import MultiNormal, conditional_factors
from bayesd.compiler.distributions.supports import POSITIVE
from bayesd.compiler.graph.kernels import matmul
from bayesd.compiler.graph.linear_algebra import gram
from bayesd.compiler.graph.node import Node, constant
from bayesd.core.errors import InputError
from bayesd.core.matrices import triangular_factor

_COLLINEAR = 1e-12  # of a column's length: what is left of it beside the others is then rounding


@family("g_prior")
class GPrior(MultiNormal):
    """Coefficients of the predictors `x`, a matrix or a list of columns. In an orthonormal basis of those, each is
    normal(0, scale). The predictors are centred first unless `centred=0`. If `x` ends in predictors whose coefficients
    have priors of their own, `given` lists those coefficients."""

    needs_statement = True
    alternatives: ClassVar = {"cholesky": MultiNormal.alternatives["cholesky"]}

    @classmethod
    def signature(cls) -> str:
        return "g_prior(x, scale, given=, centred=)"

    @classmethod
    def of(cls, columns: Sequence[np.ndarray], scale: Node, given: Node | None) -> GPrior:
        cls._check_argument("scale", POSITIVE, scale)
        count = len(columns) - (given.size if given else 0)
        if scale.shape or count < 1 or (given and len(given.shape) != 1):
            raise InputError("`g_prior` needs one number as `scale`, and a list in `given` that is shorter than `x`.")
        triangle = triangular_factor([column[:, None] for column in columns], rows := len(columns[0]))
        sizes = np.abs(triangle[:, :count]).max(axis=0)
        if len(triangle) < count or not (np.abs(triangle.diagonal()[:count]) > _COLLINEAR * sizes).all():
            raise InputError("A predictor of `g_prior` repeats others or does not vary. Remove it.")
        unit_factor, slopes = conditional_factors(triangle / math.sqrt(rows), np.arange(len(columns)) < count)
        prior = cls(matmul(constant(slopes), given) if given else constant(0), gram(factor := scale * unit_factor))
        prior.given_as = {"cholesky": factor}
        return prior
