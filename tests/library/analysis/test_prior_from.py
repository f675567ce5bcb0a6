import numpy as np
import pytest
from scipy import stats

from bayesd.analysis.prior_from import carried_density, with_carried_priors
from bayesd.core.errors import InputError
from bayesd.entry_points.evidence import run_evidence
from bayesd.entry_points.mcmc import run_mcmc
from bayesd.execution.runtime import Runtime
from bayesd.inference.evidence.schema import EvidenceRequest
from bayesd.inference.sampling.schema import McmcRequest
from tests.modelling import codes, finished_job, sample

LINE = "a ~ normal(0, 5); b ~ normal(0, 5); sigma ~ half_normal(2); y ~ normal(a + b * x, sigma)"


def prior_of(job, *names):
    return {"job": "earlier", "names": names, "density": carried_density(job, list(names))}


def rows(count, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(3, 6, count)
    return {"x": x.tolist(), "y": rng.normal(1 + 0.5 * x, 0.7).tolist()}


def joined(*parts):
    return {name: [value for part in parts for value in part[name]] for name in parts[0]}


def second_fit(names, first, second, **problem):
    earlier = finished_job(None if "formula" in problem else problem["model"], first, formula=problem.get("formula"))
    request = McmcRequest(**problem, data=second, prior_from={"job": "earlier", "names": names}, seed=1)
    return run_mcmc(with_carried_priors(request, lambda _: earlier), Runtime())[0]


def test_a_formulas_intercept_is_carried_over_uncentred():
    first, second = rows(30, 1), rows(30, 2)
    second = {"x": [x + 1 for x in second["x"]], "y": [y + 0.5 for y in second["y"]]}
    found = second_fit(["Intercept", "b_x", "sigma"], first, second, formula="y ~ x").parameters
    for name, joint in sample(None, joined(first, second), formula="y ~ x")[0].parameters.items():
        assert name == "Intercept" or abs(found[name].mean - joint.mean) < 0.2 * joint.sd


@pytest.mark.parametrize(
    ("names", "problem", "cause"),
    [
        (["a", "b"], {"model": LINE.replace("* x", "* (x - mean(x))")}, "mean.x.` is not as it was"),
        (["b_g_c"], {"formula": "y ~ g"}, "reference label of `g`"),
        (["Intercept"], {"formula": "y ~ s(x, k = 5)"}, "pspline"),
        (["a"], {"model": "m ~ normal(0, 9); a[g] ~ normal(m, 1); y ~ normal(a[g], 1)"}, "link it to `m`"),
    ],
)
def test_an_unknown_whose_meaning_changes_is_refused(names, problem, cause):
    with pytest.raises(InputError, match=cause):
        second_fit(names, rows(30, 1) | {"g": list("abc") * 10}, rows(30, 2) | {"g": list("bc") * 15}, **problem)


def test_the_second_evidence_is_the_conditional_one():
    def evidence(data, **options):
        return run_evidence(EvidenceRequest(model=LINE, data=data, seed=1, **options), Runtime())[0]

    first, second = rows(8, 1), rows(8, 2)
    found = evidence(second, prior_from=prior_of(finished_job(LINE, first), "a", "b", "sigma"))
    assert found.log_evidence == pytest.approx(
        evidence(joined(first, second)).log_evidence - evidence(first).log_evidence, abs=0.1
    )


def test_modes_keep_their_weights_and_a_bound_its_density():
    model = "m ~ normal(0.3, 2); p ~ uniform(0, 1); y ~ normal(m^2, 0.5); k ~ binomial(10, p)"
    prior = prior_of(finished_job(model, {"y": 4, "k": 0}, draws=3000), "m", "p")
    second = "m ~ flat(); p ~ flat(); k ~ binomial(5, p); is_positive = m > 0"
    found = sample(second, {"k": 0}, prior_from=prior, draws=3000)[0].parameters
    assert found["is_positive"].mean == pytest.approx(1 / (1 + np.exp(-0.3)), abs=0.035)
    assert (found["p"].mean, *found["p"].interval) == pytest.approx(
        (1 / 17, *stats.beta(1, 16).interval(0.95)), rel=0.06, abs=5e-4
    )


def test_a_result_beyond_the_earlier_draws_has_not_converged():
    prior = prior_of(finished_job("m ~ normal(0, 5); y ~ normal(m, 1)", {"y": 0}), "m")
    result, _ = sample("m ~ flat(); y ~ normal(m, 0.1)", {"y": 8}, prior_from=prior)
    assert not result.converged and "beyond_earlier_draws" in codes(result)


@pytest.mark.parametrize(
    ("model", "names", "cause"),
    [
        ("a ~ uniform(-9, 9); e ~ normal(0, 1); b = sin(9 * a) + 0.01 * e", ["a", "b"], "No density"),
        ("a ~ normal(0, 1); b = 2 * a", ["a", "b"], "follow from the others"),
        ("a ~ normal(0, 1); k ~ bernoulli(0.5); b = a + k", ["k"], "continuous"),
        ("a ~ normal(0, 1)", ["c"], "no unknown"),
    ],
)
def test_what_no_density_describes_is_refused(model, names, cause):
    with pytest.raises(InputError, match=cause):
        carried_density(finished_job(model, {}), names)
