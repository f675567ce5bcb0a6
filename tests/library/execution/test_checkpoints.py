"""Work that is cut off at a checkpoint goes on from there; and chains can be continued from their stored draws."""

import io

import numpy as np
import pytest
from scipy import stats

from bayesd.entry_points.evidence import run_evidence
from bayesd.entry_points.fit import run_fit
from bayesd.entry_points.mcmc import run_mcmc
from bayesd.execution import checkpoint, context
from bayesd.execution.runtime import Checkpoints, Runtime
from bayesd.inference.evidence.schema import EvidenceRequest
from bayesd.inference.fitting.schema import FitJobRequest
from bayesd.inference.sampling import chain
from bayesd.inference.sampling.schema import McmcRequest

GROUPS = {
    "model": "mu ~ normal(0, 5); tau ~ half_normal(2); a[6] ~ normal(mu, tau); y ~ normal(a, 0.7)",
    "data": {"y": [1.0, 2.5, -0.3, 0.8, 3.1, 1.4]},
    "seed": 5,
}


class Cut(Exception):
    pass


class Cutting(Checkpoints):
    """Saves whenever asked, and ends the work at every `every`-th save, six times."""

    def __init__(self, every, *, goes_on_saving=False):
        self.goes_on_saving = goes_on_saving
        self.every, self.saves, self.cuts, self.content = every, 0, 0, None

    def open(self):
        return self.content and io.BytesIO(self.content)

    def is_due(self):
        return self.cuts < 6 or self.goes_on_saving

    def save(self, write):
        write(file := io.BytesIO())
        self.content, self.saves = file.getvalue(), self.saves + 1
        if self.saves % self.every == 0 and self.cuts < 6:
            self.cuts += 1
            raise Cut

    def finish(self, run, request):
        while True:
            try:
                return run(request, Runtime(threads=2, checkpoints=self))
            except Cut:
                continue


@pytest.fixture(autouse=True)
def short_slices(monkeypatch):
    monkeypatch.setattr(context, "_REPORT_SECONDS", 0.0005)
    monkeypatch.setattr(chain, "_SLICE_SECONDS", 0.0001)


@pytest.mark.parametrize("every", [1, 3])
@pytest.mark.parametrize(
    "options",
    [
        {"target_ess": 20_000},
        {"draws": 3000, "thin": 3, "warmup": 2000},
        {"method": "metropolis", "draws": 3000, "thin": 20},
        {
            "model": "w[3] ~ dirichlet(1); a[3] ~ ordered(normal(0, 9)); z[6] ~ categorical(w); y ~ normal(a[z], 0.3)",
            "draws": 300,
        },
        {
            "model": "f ~ uniform(0, 4); a ~ normal(0, 2); y ~ normal(a * sin(f * [1, 2, 3, 5, 8, 13]), 1)",
            "warmup": 40,
            "draws": 200,
        },
    ],
)
def test_chains_resume_to_the_same_draws(options, every):
    request, cutting = McmcRequest.model_validate(GROUPS | options), Cutting(every)
    (whole, expected), (resumed, found) = run_mcmc(request, Runtime()), cutting.finish(run_mcmc, request)
    assert cutting.cuts >= 2
    np.testing.assert_array_equal(found.variables["a"].values, expected.variables["a"].values)
    assert resumed.diagnostics == whole.diagnostics


def test_chains_resume_in_straightened_coordinates():
    ridge = "x ~ normal(0, 1); y ~ uniform(-5, 45); target += log_density(normal(x^2, 0.1), y)"
    request = McmcRequest(model=ridge, draws=2000, seed=1)
    _, expected = run_mcmc(request, Runtime())

    class CuttingLate(Cutting):
        def save(self, write):
            write(file := io.BytesIO())
            if b"Shear" in file.getvalue():
                super().save(write)

    resumed, found = (cutting := CuttingLate(1)).finish(run_mcmc, request)
    assert cutting.cuts >= 1
    assert resumed.converged
    np.testing.assert_array_equal(found.variables["x"].values, expected.variables["x"].values)


@pytest.mark.parametrize("method", ["auto", "nested", "thermodynamic", "bridge"])
def test_evidence_resumes_to_the_same_figure(method):
    request, cutting = EvidenceRequest.model_validate(GROUPS | {"method": method, "target_error": 0.05}), Cutting(2)
    whole, resumed = run_evidence(request, Runtime())[0], cutting.finish(run_evidence, request)[0]
    assert cutting.cuts >= 1
    assert (resumed.log_evidence, resumed.error) == (whole.log_evidence, whole.error)


def test_a_fit_resumes_without_repeating_its_work():
    x = np.linspace(0, 4, 20)
    request = FitJobRequest(
        model="a ~ flat(); k ~ flat(); y ~ normal(a * exp(-k * x), 0.1)",
        data={"x": x.tolist(), "y": (3 * np.exp(-x / 2) + 0.1 * np.cos(9 * x)).tolist()},
        profile=True,
    )
    unbroken, cutting = Cutting(10**9), Cutting(4, goes_on_saving=True)
    whole, resumed = unbroken.finish(run_fit, request)[0], cutting.finish(run_fit, request)[0]
    assert cutting.cuts == 6
    assert cutting.saves < unbroken.saves + 6 * 4
    for name, expected in whole.parameters.items():
        assert resumed.parameters[name].profile_interval == pytest.approx(expected.profile_interval, rel=1e-4)


@pytest.mark.parametrize("fault", ["other code", "damage"])
def test_a_checkpoint_that_cannot_be_used_is_ignored(fault, monkeypatch):
    request, cutting = McmcRequest.model_validate(GROUPS | {"draws": 2000}), Cutting(2)
    with pytest.raises(Cut):
        run_mcmc(request, Runtime(checkpoints=cutting))
    assert checkpoint.Journal(cutting).recall("clock")["seconds"] > 0
    if fault == "damage":
        cutting.content = cutting.content[:1000]
    else:
        monkeypatch.setattr(checkpoint, "code_digest", lambda: "other")
    assert checkpoint.Journal(cutting).recall("clock") is None


@pytest.mark.parametrize("method", ["nuts", "metropolis"])
def test_continued_chains_keep_their_draws_and_add_new_ones(method):
    problem = {
        "model": "p ~ beta(2, 3); k ~ binomial(50, p)",
        "data": {"k": 34},
        "seed": 1,
        "method": method,
        "thin": 10,
    }
    first = run_mcmc(McmcRequest.model_validate(problem | {"draws": 200}), Runtime())[1]
    result, longer = run_mcmc(McmcRequest.model_validate(problem | {"draws": 600}), Runtime(), first)
    old, values = first.variables["p"].values, longer.variables["p"].values
    assert result.diagnostics.draws == 600
    np.testing.assert_array_equal(values[:, :200], old)
    assert not np.isin(values[:, 200:].round(12), old.round(12)).any()
    assert stats.kstest(values[:, 200:].ravel(), stats.beta(36, 19).cdf).pvalue > 1e-3
