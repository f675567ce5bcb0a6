"""Short ways for tests to build, evaluate and sample models."""

import io
from zipfile import ZipFile

import numpy as np

from bayesd.analysis.finished import FinishedJob
from bayesd.compiler.formula.lowering import lower_problem
from bayesd.compiler.graph.gradient import gradient
from bayesd.compiler.graph.program import Program
from bayesd.compiler.language.lowering import build_model
from bayesd.compiler.native.function import CompiledFunction
from bayesd.core.problem import Problem
from bayesd.entry_points.mcmc import run_mcmc
from bayesd.execution.runtime import Runtime
from bayesd.fitted.archive import write_archive
from bayesd.fitted.building import fitted_model
from bayesd.fitted.storage import load, save
from bayesd.inference.sampling.schema import McmcRequest


def model_of(text, data=None, **options):
    return build_model(Problem(model=text, data=data or {}, **options))


def value_of(expression, **data):
    (quantity,) = model_of(f"value = {expression}", data, keep=["value"]).reported
    return quantity.node.value


def density_of(model, engine="native", width=None):
    return CompiledFunction(
        model.unconstrained, model.log_density, gradient(model.log_density, model.unconstrained), engine, width
    )


def log_likelihood_at(model, *values):
    return Program([model.unconstrained], [model.log_likelihood])(
        model.to_unconstrained([np.array([v]) for v in values])[0]
    )[0]


def sample(text, data=None, *, runtime=None, seed=1, **options):
    return run_mcmc(McmcRequest(model=text, data=data or {}, seed=seed, **options), runtime or Runtime())


def other_codes(result):
    """The codes of its warnings, apart from that of values beyond the fitted range."""
    return codes(result) - {"extrapolated"}


def codes(result):
    return {warning.code for warning in result.warnings}


def assert_mean(summary, truth):
    assert abs(summary.mean - truth) < 4.5 * summary.mcse


def differences(function, point, step=1e-4):
    """The Jacobian by fourth-order central differences, one row for each coordinate."""
    shifts = step * np.eye(len(point))
    at = {k: np.array([function(point + k * shift) for shift in shifts]) for k in (-2, -1, 1, 2)}
    return (8 * (at[1] - at[-1]) - (at[2] - at[-2])) / (12 * step)


def assert_evaluators_agree(model, point, width=None):
    """Native code equals NumPy, and its gradient equals finite differences."""
    native, numpy = density_of(model, width=width), density_of(model, "numpy")
    (value, slope), (numpy_value, numpy_slope) = native(point), numpy(point)
    assert np.isfinite(value)
    scale = 1 + abs(value) + np.abs(slope).max()
    np.testing.assert_allclose(value, numpy_value, rtol=0, atol=1e-11 * scale)
    np.testing.assert_allclose(slope, numpy_slope, rtol=0, atol=1e-10 * scale)
    np.testing.assert_allclose(slope, differences(lambda x: native(x)[0], point, 1e-5), rtol=0, atol=1e-6 * scale)


def finished_job(model, data, **options):
    request = McmcRequest(model=model, data=data, **{"seed": 1, "draws": 2000} | options)
    result, draws = run_mcmc(request, Runtime())
    return job_of(request, result.model_dump(), draws)


def archive_of(job):
    write_archive(job.fits, file := io.BytesIO())
    return file.getvalue()


def job_of(problem, result, draws):
    """Its fitted model has been through the file that a worker stores."""

    def read_fitted():
        with ZipFile(file := io.BytesIO(), "w") as archive:
            save(fitted_model(lower_problem(problem), lambda: draws), archive)
        return load(ZipFile(file), "", lambda names: {name: draws.variables[name].values for name in names})

    return FinishedJob(
        "id", "mcmc", result, lambda: (problem, getattr(problem, "level", 0.95)), lambda: draws, read_fitted
    )
