"""A Gaussian vector over rows or labels, at new ones and given the fitted ones."""

from copy import copy
from dataclasses import replace
from typing import cast

import numpy as np

from bayesd.compiler.distributions import Distribution
from bayesd.compiler.distributions.gaussian_process import Conditioned
from bayesd.compiler.distributions.multivariate import MultiNormal
from bayesd.compiler.graph.layout import concatenate, select
from bayesd.compiler.graph.program import probed
from bayesd.compiler.language import syntax
from bayesd.compiler.language.new_scope import NewRowScope
from bayesd.compiler.language.values import Axes
from bayesd.core.errors import InputError
from bayesd.core.limits import LIMITS


def conditioned(scope: NewRowScope, statement: syntax.Statement, own: Distribution, axes: Axes) -> Conditioned | None:
    """`own` is the statement's distribution at the new rows. Give None unless a kernel covers old and new alike."""
    fitted = scope.old.values[statement.name]
    is_part = not scope.outline.defines(statement) and isinstance(statement.left, syntax.Subscript)
    if not isinstance(own, MultiNormal) or len(axes) != 1 or is_part:
        return None
    if scope.asked.restart and axes[0].labels is None:
        return Conditioned(own.mu, own.cov)
    (size,), joint, new = fitted.shape, own, np.arange(axes[0].size)
    if axes[0].labels is None:
        if size + len(new) > LIMITS.max_gp_rows:
            raise InputError(
                f"`{statement.name}` would have {size + len(new):,} fitted and new rows; the limit max_gp_rows is "
                f"{LIMITS.max_gp_rows:,}. Predict fewer rows at a time."
            )
        try:
            both = (replace(axes[0], size=size + len(new)),)
            joint, new = (
                cast("MultiNormal", scope.after_fitted(statement.right).distribution(statement.right, both)[0]),
                size + new,
            )
        except InputError:
            return None
    if joint.cov.shape[0] != new[-1] + 1:
        return None
    was = cast("MultiNormal", copy(scope.old).distribution(statement.right, fitted.axes)[0]).cov
    now, before = np.split(probed(concatenate([select(joint.cov, np.s_[:size, :size]), was])), 2)
    return Conditioned.of(joint, np.arange(size), fitted.node, new) if np.allclose(now, before, 1e-9, 0) else None
