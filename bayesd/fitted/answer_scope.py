"""Evaluates a request's own expressions over the rows of a prediction's answer."""

from dataclasses import replace

import numpy as np

from bayesd.compiler.distributions.base import JointDraws
from bayesd.compiler.graph.budget import metered
from bayesd.compiler.graph.layout import Index, positions_of, scatter
from bayesd.compiler.graph.node import Node, placeholder
from bayesd.compiler.language.data import Table
from bayesd.compiler.language.expressions import CONSTANTS, Evaluator
from bayesd.compiler.language.functions import FUNCTIONS
from bayesd.compiler.language.parser import one_expression
from bayesd.compiler.language.printer import expression_text
from bayesd.compiler.language.syntax import Call, Expression
from bayesd.compiler.language.values import Value
from bayesd.core.draws import Axis
from bayesd.core.errors import InputError, suggestion
from bayesd.core.schema import WarningCode
from bayesd.fitted.new_effects import decoded
from bayesd.fitted.observations import Observation
from bayesd.fitted.predictor import Predictor


class AnswerScope(Evaluator):
    """An observed name is its simulation. Under `groups: "average"`, a derived name is a placeholder for its mean."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__(Table({}))
        self._predictor, self._model, self._rows = predictor, predictor.model, predictor.rows
        self.averages: dict[Node, Node] = {}  # what each of those placeholders is the mean of
        self._predicted_rows: dict[str, np.ndarray] = {}  # of the outcomes that a condition picks from

    def quantity(self, text: str, pointer: str) -> Value:
        with metered(), one_expression(text, pointer) as expression:
            value = self.evaluate(self._model.written.functions.expand(expression))
            return Value(value.node, value.axes)

    def trial_values(self) -> JointDraws:
        draws = self._predictor.simulation.trial_values()
        draws.known |= {average: draws.evaluate([node])[0] for average, node in self.averages.items()}
        return draws

    def runs_over_rows(self, axis: Axis) -> bool:
        return bool(axis.sources)

    def evaluate(self, expression: Expression) -> Value:
        if isinstance(expression, Call) and expression.function in ("prev", "row") and self._model.has_series:
            if continued := self._continued(expression):
                return continued
            message = (
                f"`{expression_text(expression)[:100]}` runs over the rows of the answer alone, in their order. To "
                "follow the fitted series, define it in the model."
            )
            self._predictor.scope.row_warnings[message] = WarningCode.NOT_CONDITIONED
        return super().evaluate(expression)

    def _continued(self, call: Call) -> Value | None:
        """Continue the fitted series, if the model has the same call but for `first`, and so has kept its end."""

        def without_first(written: Call) -> list[str]:
            arguments = dict(
                zip(FUNCTIONS[call.function].parameters, FUNCTIONS[call.function].bind(written), strict=True)
            )
            return [expression_text(part) if part else "" for name, part in arguments.items() if name != "first?"]

        twins = (other for other in self._model.calls_of(call.function) if without_first(other) == without_first(call))
        if self._rows.are_fitted or not (twin := next(twins, None)) or not (call.positional and twin.positional):
            return None
        for use in call.names() if call.function == "prev" else ():
            self.look_up(use.name)  # which refuses an outcome that is sent
        scope = self._predictor.scope
        return scope.rows_to_reduce(
            scope.evaluate(replace(call, positional=[twin.positional[0], *call.positional[1:]]))
        )

    def rows_to_reduce(self, value: Value) -> Value:
        """Leave out the rows in which an outcome that the value uses is not predicted."""
        masks = [mask for name, mask in self._predicted_rows.items() if value.axes and name in value.axes[0].sources]
        if not masks or value.shape[0] != len(masks[0]):
            return value
        if not len(rows := np.flatnonzero(np.all(masks, axis=0))):
            raise InputError("The outcomes in this expression are predicted in different rows. Use each by itself.")
        return value.rows(rows)

    def look_up(self, name: str) -> Value:
        model = self._model
        is_defined = name in self._rows.sent.unused or name in model.spec.columns or name in model.written.definitions
        if name not in self.values and (is_defined or name not in CONSTANTS):
            self.values[name] = self._value_of(name)
        return super().look_up(name)

    def _value_of(self, name: str) -> Value:
        model, scope = self._model, self._predictor.scope
        if name in model.outcomes:
            return self._simulated(name)
        if name in model.spec.columns or name in model.written.definitions:
            if name in model.spec.columns and name not in model.values and not model.spec.columns[name].dimension:
                raise InputError(
                    f"The fitted model keeps only a summary of `{name}`. Ask `query`, or send it in `data`."
                )
            value = scope.rows_to_reduce(scope.look_up(name))
            is_derived = name in model.written.definitions and model.written.definitions[name].operator == "="
            if self._rows.request.groups == "average" and is_derived and value.is_unknown and not value.levels:
                self.averages[average := placeholder(value.shape)] = value.node
                return replace(value, content=average)
            return value
        if column := self._rows.other_column(name, next(iter(self._rows.layouts), None)):
            return column
        hint = suggestion(name, [*model.spec.columns, *model.written.definitions, *self._rows.sent.unused])
        raise InputError(f"`{name}` is neither in the model nor among the columns sent.{hint or ' Send it in `data`.'}")

    def _simulated(self, name: str) -> Value:
        found = [observation for observation in self._predictor.observations if observation.name == name]
        if self._predictor.plan.is_sent(name):
            raise InputError(
                f"`{name}` is an outcome that is sent, so it could mean the sent or the simulated values. Leave it out "
                "of `data`, or send it under another name. `score` compares outcomes with their predictions."
            )
        if not found:
            raise InputError(f"`{name}` is not predicted for these rows. Send the columns that it needs.")
        if all(observation.selection.is_masked for observation in found):
            node = self._in_all_rows(name, found)
        elif len(found) == 1:
            node = found[0].simulated
        else:
            raise InputError(f"`{name}` is simulated in parts, so no expression can use it.")
        axes = tuple(Axis(size, sources=frozenset([name])) for size in node.shape)
        return decoded(node, axes, self._model.spec.variables[name])

    def _in_all_rows(self, name: str, parts: list[Observation]) -> Node:
        """Join the rows that conditions pick, with NaN in the others, so that they line up with other columns."""
        count, row_shape = (
            len(self._rows.layout(self._model.whole_dimension_of(name) or "").asked_rows),
            parts[0].shape[1:],
        )
        positions = positions_of((count, *row_shape))
        pieces = [
            (part.simulated, Index(positions[part.selection.rows].ravel()))
            for part in parts
            if part.shape[1:] == row_shape
        ]
        uses = np.bincount(np.concatenate([index.positions for _, index in pieces]), minlength=positions.size)
        if len(pieces) < len(parts) or uses.max() > 1:
            raise InputError(f"`{name}` is simulated in parts, so no expression can use it.")
        if not uses.all():
            self._predicted_rows[name] = uses.reshape(count, -1)[:, 0] > 0
        return scatter(pieces, positions.shape) + np.where(uses, 0, np.nan).reshape(positions.shape)
