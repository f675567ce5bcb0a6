"""A Fisher forecast, in which the observations have not been made."""

from bayesd.compiler.language.data import Table
from bayesd.compiler.language.dependencies import DependencyGraph
from bayesd.compiler.language.imputation import is_discrete_family
from bayesd.compiler.language.parser import parse
from bayesd.compiler.model.given import refuse_unknown
from bayesd.compiler.model.model import Model
from bayesd.core.errors import InputError, suggestion
from bayesd.entry_points.problem import model_of, with_text
from bayesd.inference.gaussian.factorised import check_size
from bayesd.inference.gaussian.fiducial import Fiducial, owner_of
from bayesd.inference.gaussian.forecast import forecast_at
from bayesd.inference.gaussian.schema import FisherRequest, FisherResult


def model_to_forecast(request: FisherRequest) -> Model:
    request = with_text(request)
    graph = DependencyGraph(parse(request.model or ""), Table(request.data).names)
    declared = graph.declared
    for field in ("fiducial", "fixed"):
        given = getattr(request, field)
        refuse_unknown(given, {key for key in given if owner_of(key) in graph.definitions}, declared, field)
    valued = set(map(owner_of, [*request.fiducial, *request.fixed]))
    used = {name for names in graph.uses.values() for name in names}
    summed = {name for name in used.intersection(declared) if is_discrete_family(graph.definitions[name].right)}
    processes = {name for name in declared if getattr(graph.definitions[name].right, "function", "") == "gp"}
    unobserved = [name for name in declared if name not in valued | summed | (processes & used)]
    for name in unobserved:
        if name in used | graph.members:
            raise InputError(
                f"`{name}` has no fiducial value, but other statements use it. Give it one in `fiducial`, hold it "
                f"still with `fixed`, or send it as data.{suggestion(name, Table(request.data).names)}",
                pointer="/fiducial",
            )
    model = model_of(request, unobserved)
    for term in model.observations:
        if (
            term.name in unobserved
            and term not in model.likelihoods
            and not any(other.value is term.value for other in model.likelihoods)
        ):
            message = f"`{term.name}` depends on discrete unknowns, so its information needs data. Send values of it."
            raise InputError(message, pointer="/data")
        if term.name in unobserved and term.distribution and not term.distribution.is_proper:
            message = f"`{term.name}` has no fiducial value, and is improper so cannot be an observation. Give it one."
            raise InputError(message, pointer="/fiducial")
    if not model.dimension:
        raise InputError("There is no free parameter to forecast. Give one a value in `fiducial`.", pointer="/fiducial")
    check_size(model.dimension, "/model")
    return model


def forecast(request: FisherRequest) -> FisherResult:
    return forecast_at(Fiducial(request, model_to_forecast(request)))
