"""`mvbind(a, b)`: normal outcomes whose residuals are correlated."""

from itertools import combinations

from bayesd.compiler.formula.build import NOWHERE, call, code, literal
from bayesd.compiler.formula.correlations import declare_correlations
from bayesd.compiler.formula.families import LINKS
from bayesd.compiler.formula.model_text import ModelText
from bayesd.compiler.formula.notation import refuse
from bayesd.compiler.formula.regression import Regression
from bayesd.compiler.language import syntax


def observe_together(text: ModelText, regressions: list[Regression]) -> None:
    responses = [regression.response for regression in regressions]
    for response in responses:
        if response.family_name != "normal" or response.limits.censored or response.limits.truncated:
            refuse(
                "`mvbind` correlates the residuals of normal outcomes that are neither censored nor truncated. For "
                'independent outcomes, write a list of formulas, as in ["a ~ x", "b ~ x"].',
                response.variable.column,
            )
    declared = [regression.declare(text) for regression in regressions]
    text.comment("The outcomes, with correlated residuals")
    pairs = combinations(enumerate(responses), 2)
    names = {(i, j): f"rescor_{a.name}_{b.name}" for (i, a), (j, b) in pairs}
    correlation = declare_correlations(text, names, "Rescor", ("rescor",))
    matrix = code("[[1, cor], [cor, 1]]", cor=correlation.value) if correlation.is_scalar else correlation.value
    correlation.name_elements(text)
    means = [code(LINKS[it.link].inverse, eta=holes["eta"]) for it, holes in zip(responses, declared, strict=True)]
    joint = call("correlated_normal", literal(means), literal([holes["sigma"] for holes in declared]), matrix)
    observed = syntax.Array(NOWHERE, [response.observed(text) for response in responses])
    text.state(observed, "~", responses[0].weighted(joint))
