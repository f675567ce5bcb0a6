"""Evaluates a request's own expressions over the rows of a prediction's answer."""

from dataclasses import replace

from bayesd.compiler.distributions.base import Drawing
from bayesd.compiler.graph.budget import metered
from bayesd.compiler.graph.node import Node, placeholder
from bayesd.compiler.language.data import Table
from bayesd.compiler.language.expressions import CONSTANTS, Evaluator
from bayesd.compiler.language.parser import one_expression
from bayesd.compiler.language.values import Value
from bayesd.core.draws import Axis
from bayesd.core.errors import InputError, suggestion
from bayesd.fitted.new_effects import decoded
from bayesd.fitted.predictor import Predictor


class AnswerScope(Evaluator):
    """An observed name is its simulation. Under `groups: "average"`, a derived name is a placeholder for its mean."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__(Table({}))
        self._predictor, self._model, self._rows = predictor, predictor.model, predictor.rows
        self.averages: dict[Node, Node] = {}  # what each of those placeholders is the mean of

    def quantity(self, text: str, pointer: str) -> Value:
        with metered(), one_expression(text, pointer) as expression:
            value = self.evaluate(self._model.written.functions.expand(expression))
            return Value(value.node, value.axes)

    def trial_values(self) -> Drawing:
        draws = self._predictor.simulation.trial_values()
        draws.known |= {average: draws.evaluate([node])[0] for average, node in self.averages.items()}
        return draws

    def runs_over_rows(self, axis: Axis) -> bool:
        return bool(axis.sources)

    def look_up(self, name: str) -> Value:
        if (
            name not in self.values
            and name
            not in CONSTANTS.keys()
            - self._rows.sent.unused
            - self._model.spec.columns.keys()
            - self._model.written.definitions.keys()
        ):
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
        if (
            self._predictor.plan.known.get(name)
            and not self._rows.are_fitted
            and any(it in self._rows.sent for it in self._model.columns_of(name))
        ):
            raise InputError(
                f"`{name}` is an outcome that is sent, so it could mean the sent or the simulated values. Leave it out "
                "of `data`, or send it under another name. `score` compares outcomes with their predictions."
            )
        if len(found) != 1:
            raise InputError(
                f"`{name}` is simulated in parts, so no expression can use it."
                if found
                else f"`{name}` is not predicted for these rows. Send the columns that it needs."
            )
        axes = tuple(Axis(axis.size, sources=frozenset([name])) for axis in found[0].axes)
        return decoded(found[0].simulated, axes, self._model.spec.variables[name])
