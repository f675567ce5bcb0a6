"""Sends a case to bayesd in process, in any of the forms that must not change an answer."""

import io
from dataclasses import dataclass, field, replace
from functools import cached_property
from zipfile import ZipFile

import numpy as np

from bayesd.analysis.finished import FinishedJob
from bayesd.compiler.formula.lowering import lower_problem
from bayesd.core.draws import Draws, Variable
from bayesd.entry_points.mcmc import run_mcmc
from bayesd.execution.runtime import Runtime
from bayesd.fitted.building import fitted_model
from bayesd.fitted.storage import load, save
from bayesd.inference.sampling.schema import McmcRequest
from benchmarks.invariance.cases import Case
from benchmarks.invariance.simulator import Posterior

CHAINS = 2


def finished(request, result, draws, lowered):
    """Its fitted model has been through the file that a worker stores."""

    def read_fitted():
        with ZipFile(file := io.BytesIO(), "w") as archive:
            save(fitted_model(lowered, lambda: draws), archive)
        return load(ZipFile(file), "", lambda names: {name: draws.variables[name].values for name in names})

    return FinishedJob("id", "mcmc", result, lambda: (request, 0.95), lambda: draws, read_fitted)


class NoColumns(dict):
    """New rows that need no column, and so are asked for by their number."""

    def __init__(self, count):
        self.count = count


@dataclass
class Submission:
    """A case with its rows in some order. `recoded` has a function of the cells for some columns."""

    case: Case
    rows: list[dict]
    recoded: dict = field(default_factory=dict)
    unused_columns: tuple[str, ...] = ()
    changes: dict = field(default_factory=dict)  # to the request

    def but(self, **changes):
        return replace(self, **changes)

    def cell(self, name, cell):
        return self.recoded[name](cell) if name in self.recoded and cell is not None else cell

    def table(self, rows, without=()):
        names = (name for name in dict.fromkeys([*self.case.columns, *self.unused_columns]) if name not in without)
        return {name: [self.cell(name, row[name]) for row in rows] for name in names} or NoColumns(len(rows))

    @cached_property
    def request(self):
        data = self.table(self.rows) | self.case.constants
        return McmcRequest(**{"data": data, "seed": self.case.seed} | self.case.statements | self.changes)

    @cached_property
    def lowered(self):
        return lower_problem(self.request)

    @property
    def numbered_rows(self):
        """The fitted rows, in the order in which answers number them."""
        return [row for row in self.rows if "id" in row] + self.case.absent_rows

    def _keys(self, name, axis):
        if name not in {*self.case.observed, "w", *(name for term in self.case.terms for name in term.by_row)}:
            labels = {self.cell(axis.name, row.get(axis.name)): row.get(axis.name) for row in self.case.rows}
            return [labels.get(key, key) for key in axis.keys] if axis.labels else list(axis.keys)
        return [self.numbered_rows[number]["id"] for number in axis.keys]

    def sampled(self, **options):
        """Give the job, and its draws by the case's own labels and ids."""
        request = self.request.model_copy(update={"chains": CHAINS} | options)
        result, draws = run_mcmc(request, Runtime())
        variables = draws.variables.items()
        posterior = Posterior(
            {name: variable.values.reshape(-1, *variable.values.shape[2:]) for name, variable in variables},
            {name: self._keys(name, variable.axes[0]) for name, variable in variables if variable.axes},
        )
        return finished(request, result.model_dump(), draws, draws.lowered), posterior

    def draws_from(self, posterior, copies=1):
        """Give the draws that a fit would have stored, had it found this posterior, with each so many times."""
        variables = {}
        for quantity in self.lowered.lowering.model.reported:
            name, values = quantity.name, posterior.values[quantity.name]
            if quantity.axes:
                values = values[:, [posterior.keys[name].index(key) for key in self._keys(name, quantity.axes[0])]]
            values = np.repeat(values, copies, axis=0)
            variables[name] = Variable(quantity.axes, values.reshape(CHAINS, -1, *values.shape[1:]))
        return Draws(variables)

    def job_from(self, posterior, result, copies):
        return finished(self.request, result, self.draws_from(posterior, copies), self.lowered)

    def log_densities(self, posterior):
        """Give the unnormalised log posterior density of the first few draws."""
        model = self.lowered.lowering.model
        points = model.points_of(self.draws_from(posterior), np.s_[:3])
        terms = model.evaluate([term.pointwise for term in model.priors + model.likelihoods], np.vstack(points))
        return sum(values.reshape(len(values), -1).sum(axis=1) for values in terms)
