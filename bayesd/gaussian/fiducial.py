"""A model at its fiducial point, and small steps from there in the user's own parameters."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from bayesd.distributions.structured import Correlation, Covariance, Simplex
from bayesd.errors import InputError, pointer_to, suggestion
from bayesd.gaussian.factorised import check_size
from bayesd.gaussian.schema import FisherRequest
from bayesd.graph.gradient import push_forward
from bayesd.graph.layout import Index, broadcast_to, gather, positions_of, scatter
from bayesd.graph.node import Node, placeholder, rewrite, without_repeats
from bayesd.graph.program import Program
from bayesd.language.data import Table
from bayesd.language.lowering import build_model
from bayesd.language.outline import Outline
from bayesd.language.parser import parse
from bayesd.limits import LIMITS
from bayesd.model.given import given_values, refuse_unknown
from bayesd.model.model import Model, Parameter
from bayesd.pace import Pace, estimated_seconds


def _owner(key: str) -> str:
    return key.partition("[")[0]


def _model_of(request: FisherRequest) -> Model:
    outline = Outline(parse(request.model), Table(request.data).names)
    declared = [name for name, statement in outline.definitions.items() if statement.operator == "~"]
    for field in ("fiducial", "fixed"):
        given = getattr(request, field)
        refuse_unknown(given, {key for key in given if _owner(key) in outline.definitions}, declared, field)
    valued = set(map(_owner, [*request.fiducial, *request.fixed]))
    unseen = [name for name in declared if name not in valued]
    used = {name for names in outline.uses.values() for name in names}
    for name in unseen:
        if name in used:
            raise InputError(
                f"`{name}` has no fiducial value, but other statements use it. Give it one in `fiducial`, hold it "
                f"still with `fixed`, or send it as data.{suggestion(name, Table(request.data).names)}",
                pointer="/fiducial",
            )
    model = build_model(request, unseen)
    for term in model.likelihoods:
        if term.name in unseen and term.distribution and not term.distribution.is_proper:
            message = f"`{term.name}` has no fiducial value, and is improper so cannot be an observation. Give it one."
            raise InputError(message, pointer="/fiducial")
    if not model.dimension:
        raise InputError("There is no free parameter to forecast. Give one a value in `fiducial`.", pointer="/fiducial")
    check_size(model.dimension, "/model")
    return model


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


def _refuse_as_slow() -> None:
    raise InputError(
        f"This forecast needs more than {LIMITS.max_answer_seconds:g} s (the limit max_answer_seconds). Forecast "
        "parts of the data apart and join them with /v1/gaussian/product, or hold some parameters still with `fixed`."
    )


class Fiducial:
    """It is the `Step` that distributions take. `offset` is the distance from the point, along each of `names`."""

    def __init__(self, request: FisherRequest) -> None:
        self._pace, self._seconds = Pace(LIMITS.max_answer_seconds, _refuse_as_slow), 0.0
        model = self.model = _model_of(request)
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
        held_whole = set(map(_owner, request.fixed)) - {parameter.name for parameter in parameters}
        given = {key: value for key, value in request.fiducial.items() if _owner(key) not in held_whole}
        found = given_values(parameters, given, "fiducial")
        for parameter in parameters:
            values = found.setdefault(parameter, np.full(parameter.node.shape, np.nan))
            if parameter.held is not None:
                np.copyto(values, parameter.held, where=~parameter.is_free)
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
        self._pace.expect(self._seconds)
        self._pace.is_over()

    def along(self, nodes: Sequence[Node], directions: np.ndarray) -> list[np.ndarray]:
        """Graphs of the step, flat, with a row for each row of `directions`."""
        program = Program([self.offset, self.tangent], without_repeats(self.place(nodes)))
        # The charge for the outputs bounds their memory.
        self.spend((program.operations / 2 + 20 * sum(node.size for node in nodes)) * len(directions))
        results = program.batch(np.zeros(len(self.names)), directions)
        return [result.reshape(len(directions), -1) for result in results]
