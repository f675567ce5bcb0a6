"""The effects of a group that a prediction leaves out."""

import numpy as np

from bayesd.compiler.distributions.base import Drawing
from bayesd.compiler.graph.layout import broadcast_to
from bayesd.compiler.graph.node import Node, as_node
from bayesd.compiler.language.new_rows import NewRows
from bayesd.compiler.model.model import Parameter
from bayesd.core.errors import InputError
from bayesd.inference.effects.blocks import Dependence


def check_shared_priors(rows: NewRows) -> None:
    effects = {each.name for each in Dependence(rows.model).effects} if rows.group_effects else set()
    for name in {each.parameter.name for each in rows.group_effects} - effects:
        raise InputError(
            f"The fit has learnt nothing about `{name}` for groups in general, as its prior is fixed. Send the group's "
            f"column, or fit again with a prior that groups share: `{name}[group] ~ normal(mu, tau)`.",
            pointer="/groups",
        )


def _centre_of_symmetry(parameter: Parameter) -> Node | None:
    """It is on the unconstrained scale."""
    prior, moments = parameter.distribution, parameter.distribution.location_scale()
    centre = (as_node(moments[0]) if moments else prior.centre) if prior.is_location_family else None
    return centre and broadcast_to(centre, parameter.node.shape)


def centre_effects(rows: NewRows, drawing: Drawing, drawn: Parameter) -> None:
    for parameter, elements in (each for each in rows.group_effects if each.parameter is drawn):
        values = parameter.distribution.expected(drawing, parameter.node.shape)
        if centre := _centre_of_symmetry(parameter):
            values = drawing.evaluate([parameter.constrain(centre)[0]])[0]
        if values is None:
            raise InputError(f'The prior of `{parameter.name}` has no known centre. Use "average".', pointer="/groups")
        drawing.known[parameter.node] = np.where(elements, values, drawing.known[parameter.node])


def mirror_effects(rows: NewRows, drawing: Drawing, other: Drawing, drawn: Parameter) -> None:
    """Give the new group the opposite of its scores in the other drawing, if the prior is symmetric."""
    if any(each.parameter is drawn for each in rows.group_effects) and (centre := _centre_of_symmetry(drawn)):
        (offsets,) = other.evaluate([broadcast_to(drawn.unconstrain(), centre.shape) - centre])
        drawing.known[drawn.node] = drawing.transformed(lambda own: drawn.constrain(centre - own)[0], offsets)
