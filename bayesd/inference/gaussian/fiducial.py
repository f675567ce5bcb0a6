"""A model at its fiducial point, and small steps from there in the user's own parameters."""

from collections.abc import Sequence

import numpy as np

from bayesd.compiler.distributions.structured import Correlation, Covariance, Simplex
from bayesd.compiler.graph.gradient import push_forward
from bayesd.compiler.graph.layout import Index, broadcast_to, gather, positions_of, scatter
from bayesd.compiler.graph.node import Node, eliminate_common_subexpressions, placeholder, rewrite
from bayesd.compiler.graph.program import Program
from bayesd.compiler.model.given import given_values
from bayesd.compiler.model.model import Model, Parameter
from bayesd.core.errors import InputError, pointer_to
from bayesd.execution.deadline import at_once, estimated_seconds
from bayesd.inference.gaussian.schema import FisherRequest

_WHEN_SLOW = (
    "Forecast parts of the data apart and join them with /v1/gaussian/product, or hold some parameters with `fixed`."
)


def owner_of(key: str) -> str:
    return key.partition("[")[0]


def _free_elements(parameter: Parameter) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The elements that are coordinates; and for each, an element that must follow it, and by how much."""
    support, positions = parameter.distribution.support, positions_of(parameter.node.shape)
    if isinstance(support, Simplex):
        own = positions[..., :-1]
        return own.ravel(), np.broadcast_to(positions[..., -1:], own.shape).ravel(), np.full(own.size, -1.0)
    if isinstance(support, Covariance):
        is_own = np.tri(len(positions), k=-1 if isinstance(support, Correlation) else 0, dtype=bool)
        return positions[is_own], positions.T[is_own], 1.0 * (positions != positions.T)[is_own]
    own = np.flatnonzero(parameter.is_free)
    return own, own, np.zeros(own.size)


class Fiducial:
    """It is the `Step` that distributions take. `offset` is the distance from the point, along each of `names`."""

    def __init__(self, request: FisherRequest, model: Model) -> None:
        self._deadline, self._seconds, self.model = at_once(_WHEN_SLOW), 0.0, model
        self.offset, self.tangent = placeholder((model.dimension,)), placeholder((model.dimension,))
        self.values = self._values(request)
        self._placed: dict[Node, Node] = {}
        coordinates: dict[str, list[tuple[str, float]]] = {}
        start, in_text_order = 0, sorted(model.parameters, key=lambda parameter: parameter.place)
        for parameter in in_text_order:
            (own, followers, shares), values = _free_elements(parameter), self.values[parameter]
            part = gather(self.offset, start + np.arange(own.size))
            start += own.size
            moves = [(part, Index(own)), *([(part * shares, Index(followers))] if shares.any() else [])]
            self._placed[parameter.node] = scatter(moves, parameter.node.shape) + values
            elements = parameter.element_names
            coordinates[parameter.name] = [(elements[at], float(values.flat[at])) for at in own]
        self.names = [name for pairs in coordinates.values() for name, _ in pairs]
        self.mean = [value for pairs in coordinates.values() for _, value in pairs]
        self._check_possible()

    def _values(self, request: FisherRequest) -> dict[Parameter, np.ndarray]:
        parameters = self.model.parameters
        fixed_whole = set(map(owner_of, request.fixed)) - {
            name for parameter in parameters for name in parameter.reported_names
        }
        given = {key: value for key, value in request.fiducial.items() if owner_of(key) not in fixed_whole}
        found = given_values(parameters, given, "fiducial")
        for parameter in parameters:
            values = found.setdefault(parameter, np.full(parameter.node.shape, np.nan))
            if parameter.fixed is not None:
                np.copyto(values, parameter.fixed, where=~parameter.is_free)
            if np.isnan(values).any():
                element = parameter.element_names[np.isnan(values).argmax()]
                raise InputError(f"`{element}` has no value in `fiducial`. Give it one.", pointer="/fiducial")
        return found

    def _check_possible(self) -> None:
        parameters = self.model.parameters
        tests = [parameter.distribution.support.contains(parameter.node) for parameter in parameters]
        for parameter, is_inside in zip(parameters, self.starts(tests), strict=True):
            if not is_inside.all():
                message = f"In `fiducial`, `{parameter.name}` must be {parameter.distribution.support.describe()}."
                raise InputError(message, pointer=pointer_to("fiducial", parameter.name))
        terms = [term for term in self.model.priors + self.model.likelihoods if term.distribution]
        validities = self.starts([term.distribution.log_validity() for term in terms if term.distribution])
        for term, validity in zip(terms, validities, strict=True):
            if not np.isfinite(validity).all():
                message = (
                    f"At the fiducial values, the distribution of `{term.name}` has an invalid argument. Check them."
                )
                raise InputError(message, pointer="/fiducial", place=term.place)

    def place(self, nodes: Sequence[Node]) -> list[Node]:
        """Graphs of the parameters, as graphs of `offset`."""
        return rewrite(nodes, self._placed)

    def of(self, node: Node) -> Node:
        if node.is_constant:
            return broadcast_to(0, node.shape)
        return push_forward(self.place([node])[0], self.tangent, self.offset)

    def starts(self, nodes: Sequence[Node]) -> list[np.ndarray]:
        return Program([parameter.node for parameter in self.values], nodes)(*self.values.values())

    def start(self, node: Node) -> np.ndarray:
        return self.starts([node])[0]

    def spend(self, operations: float) -> None:
        self._seconds += estimated_seconds(0, operations)
        self._deadline.expect(self._seconds)
        self._deadline.is_over()

    def along(self, nodes: Sequence[Node], directions: np.ndarray) -> list[np.ndarray]:
        """Graphs of the step, flat, with a row for each row of `directions`."""
        program = Program([self.offset, self.tangent], eliminate_common_subexpressions(self.place(nodes)))
        # The charge for the outputs bounds their memory.
        self.spend((program.operations / 2 + 20 * sum(node.size for node in nodes)) * len(directions))
        results = program.batch(np.zeros(len(self.names)), directions)
        return [result.reshape(len(directions), -1) for result in results]
