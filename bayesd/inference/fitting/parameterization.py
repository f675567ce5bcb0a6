"""The coordinates in which a maximum is sought.

They are the user's own wherever a box describes the support, so that a maximum can lie on a bound and be known to.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from bayesd.compiler.distributions.structured import Covariance, Simplex
from bayesd.compiler.distributions.supports import Interval
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.layout import Index, gather, reshape, scatter
from bayesd.compiler.graph.node import Node, constant, placeholder, rewrite
from bayesd.compiler.model.model import Model, Parameter, added


class BoxParameterization:
    """These are the coordinates of a fit. With `is_free`, they are the model's unconstrained space."""

    def __init__(self, model: Model, *, is_free: bool = False) -> None:
        self.model = model
        self.point = placeholder((model.dimension,))
        self.lower, self.upper = np.full(model.dimension, -np.inf), np.full(model.dimension, np.inf)
        self.is_unitless = np.zeros(model.dimension, bool)  # free numbers of a simplex or a matrix
        self._values: dict[Node, Node] = {}
        self._log_jacobians: list[Node] = []
        for parameter, part in model.slices.items():
            own = gather(self.point, np.arange(part.start, part.stop))
            support = parameter.distribution.support
            self.is_unitless[part] = isinstance(support, Simplex | Covariance)
            if is_free or not isinstance(support, Interval):
                value, log_jacobian = parameter.constrain(own)
            else:
                value, log_jacobian = self._boxed(parameter, support, own, part)
            (self._values[parameter.node],) = self.place([value])
            self._log_jacobians.append(log_jacobian)

    def _boxed(self, parameter: Parameter, support: Interval, own: Node, part: slice) -> tuple[Node, Node]:
        shape, is_free = parameter.node.shape, parameter.is_free
        if all(bound is None or bound.is_constant for bound in (support.lower, support.upper)):
            for limits, bound in ((self.lower, support.lower), (self.upper, support.upper)):
                if bound:
                    limits[part] = np.broadcast_to(bound.value, shape)[is_free]
            if parameter.fixed is None:
                return reshape(own, shape), constant(0)
            return scatter([(own, Index(np.flatnonzero(is_free)))], shape) + np.nan_to_num(parameter.fixed), constant(0)
        # Bounds that move: the coordinate is the distance from the one, or the share of the way between the two.
        self.lower[part] = 0
        is_between = bool(support.lower and support.upper)
        if is_between:
            self.upper[part] = 1
        value, log_jacobian = parameter.constrain(ew.logit(own) if is_between else ew.log(own))
        return value, added([log_jacobian, -ew.log(own * (1 - own) if is_between else own)])

    def place(self, nodes: Sequence[Node]) -> list[Node]:
        """Graphs of the parameters, as graphs of `point`."""
        return rewrite(nodes, self._values)

    @property
    def log_jacobian(self) -> Node:
        return added(self.place(self._log_jacobians))

    def from_unconstrained(self, free: np.ndarray) -> np.ndarray:
        has_lower, has_upper = np.isfinite(self.lower), np.isfinite(self.upper)
        with np.errstate(all="ignore"):
            between = self.lower + (self.upper - self.lower) * special.expit(free)
            beside = np.where(has_lower, self.lower + np.exp(free), self.upper - np.exp(free))
        return np.where(has_lower & has_upper, between, np.where(has_lower | has_upper, beside, free))

    def to_unconstrained(self, point: np.ndarray) -> np.ndarray:
        has_lower, has_upper = np.isfinite(self.lower), np.isfinite(self.upper)
        with np.errstate(all="ignore"):
            above, below = np.log(point - self.lower), np.log(self.upper - point)
            return np.where(has_lower, above - np.where(has_upper, below, 0), np.where(has_upper, below, point))

    def names_of(self, is_chosen: np.ndarray) -> list[str]:
        """Name the elements that these coordinates stand for; where there are none, their whole parameter."""
        names = []
        for parameter, part in self.model.slices.items():
            if isinstance(parameter.distribution.support, Interval):
                names += np.array(parameter.element_names)[parameter.is_free.ravel()][is_chosen[part]].tolist()
            elif is_chosen[part].any():
                names.append(parameter.name)
        return names
