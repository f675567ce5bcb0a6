"""Questions to stored chains, against closed forms and ArviZ."""

import numpy as np
import pytest
from matplotlib.path import Path
from scipy import stats

from bayesd.analysis.loo import efficiency_of, loo
from bayesd.analysis.power_scaling import sensitivity
from bayesd.analysis.predictive_checks import predictive_checks
from bayesd.analysis.query import QueryRequest, query
from bayesd.analysis.region import CredibleRegionRequest, contours, region
from bayesd.core.errors import InputError
from bayesd.core.limits import LIMITS
from bayesd.entry_points.decide import DecideRequest, decide
from tests import arviz_reference
from tests.modelling import codes, finished_job

Y = np.random.default_rng(1).normal(3, 1, 30)
MEAN = "mu ~ normal(0, {}); s ~ half_normal(3); y ~ normal(mu, s)"


@pytest.fixture(scope="module")
def arms():
    data = {"arm": ["new", "old"], "k": [90, 2], "n": [100, 2]}
    return finished_job("p[arm] ~ beta(1, 1); _odds = p / (1 - p); k ~ binomial(n, p[arm])", data)


def test_the_mean_of_a_comparison_is_its_probability(arms):
    asked = {"better": 'p["new"] > p["old"]', "one": "p[new]", "logit": "log(_odds)", "known": "sum(n)"}
    found = query(arms, QueryRequest(quantities=asked)).quantities
    assert abs(found["better"].mean - 0.712593) < 4 * found["better"].mcse
    assert abs(found["one"].mean - 91 / 102) < 4 * found["one"].mcse
    assert abs(found["logit[old]"].mean - 1.5) < 4 * found["logit[old]"].mcse
    assert (found["known"].mean, found["known"].sd) == (102, 0)


@pytest.mark.parametrize(("text", "words"), [("q + 1", "`q`"), ("p +", "ends|end"), ("1; b = 2", "One expression")])
def test_a_faulty_expression_is_pointed_to(arms, text, words):
    with pytest.raises(InputError, match=words) as raised:
        query(arms, QueryRequest(quantities={"a": text}))
    assert raised.value.pointer == "/quantities/a"


def test_a_decision_on_draws_is_that_of_the_closed_form(arms):
    def ask(loss):
        return decide(DecideRequest(posterior={"job": "id", "quantity": "p[new]"}, loss=loss), lambda _: arms)

    distribution, error = stats.beta(91, 11), arms.result["parameters"]["p[new]"]["mcse"]
    assert ask("squared").estimate == pytest.approx(distribution.mean(), abs=4 * error)
    assert ask({"under": 3, "over": 1}).estimate == pytest.approx(distribution.ppf(0.75), abs=4 * 1.5 * error)
    assert ask({"actions": {"ship": "10 * (1 - theta)", "wait": "2"}}).action == "ship"


@pytest.mark.parametrize("correlation", [0, -0.999])
def test_a_gaussians_regions_are_its_ellipses(correlation):
    covariance = np.array([[1, correlation], [correlation, 1]]) * np.outer([1e-3, 50], [1e-3, 50])
    rng = np.random.default_rng(0)
    draws, fresh = (rng.multivariate_normal([1e3, -7], covariance, 8000) for _ in range(2))
    for contour in contours(*draws.T, [0.68, 0.95]):
        inside = sum(Path(polygon).contains_points(fresh) for polygon in contour.polygons) % 2
        assert inside.mean() == pytest.approx(
            contour.level, abs=4 * np.sqrt(contour.level * (1 - contour.level) / 4000)
        )
        ellipse = np.pi * stats.chi2(2).ppf(contour.level) * np.sqrt(np.linalg.det(covariance))
        assert contour.area == pytest.approx(ellipse, rel=4 * 1.5 / np.sqrt(8000))


def test_regions_come_in_pieces_and_respect_bounds(arms):
    rng = np.random.default_rng(0)
    (two,) = contours(rng.normal(size=4000) + 12 * rng.integers(2, size=4000), rng.normal(size=4000), [0.68])
    assert len(two.polygons) == 2
    found = region(arms, CredibleRegionRequest(x="p[new]", y="p[old]", level=0.95))
    assert max(y for polygon in found.contours[0].polygons for _, y in polygon) <= 1
    with pytest.raises(InputError, match="on a line"):
        region(arms, CredibleRegionRequest(x="p[new]", y="2 * p[new]"))


def as_arviz(job, y, prior_sd):
    mu, s = (job.draws.variables[name].values for name in ("mu", "s"))
    return arviz_reference.inference_data(
        posterior={"mu": mu, "s": s},
        log_likelihood={"y": stats.norm(mu[..., None], s[..., None]).logpdf(y)},
        log_prior={"mu": stats.norm(0, prior_sd).logpdf(mu), "s": stats.halfnorm(scale=3).logpdf(s)},
    )


@pytest.mark.filterwarnings("ignore:Estimated shape")
@pytest.mark.parametrize("outlier", [3, 40])
def test_loo_is_arvizs(outlier):
    y = np.append(Y, outlier)
    job = finished_job(MEAN.format(10), {"y": y.tolist()})
    found, expected = loo(job), arviz_reference.loo(as_arviz(job, y, 10), efficiency_of(job))
    assert (found.elpd_loo, found.se, found.p_loo) == pytest.approx(expected[:3])
    np.testing.assert_allclose(found.pareto_k["y"], expected.pareto_k, atol=1e-6)
    assert codes(found) == ({"high_pareto_k"} if outlier == 40 else set())


@pytest.mark.parametrize(("prior_sd", "diagnosis"), [(30, "none"), (0.5, "prior_data_conflict")])
def test_sensitivity_is_arvizs(prior_sd, diagnosis):
    job = finished_job(MEAN.format(prior_sd), {"y": Y.tolist()})
    found, data = sensitivity(job).parameters, as_arviz(job, Y, prior_sd)
    for component in ("prior", "likelihood"):
        expected = arviz_reference.power_scaling_sensitivity(data, component)
        for name in ("mu", "s"):
            assert getattr(found[name], component) == pytest.approx(float(expected[name]), abs=1e-3)
    assert found["mu"].diagnosis == diagnosis


def test_the_priors_of_group_effects_are_not_scaled():
    job = finished_job("t ~ half_normal(3); z[30] ~ normal(0, 1); y ~ normal(t * z, 1)", {"y": Y.tolist()})
    assert sensitivity(job).scaled_priors == ["t"]


def test_predictive_checks_match_closed_forms_and_find_too_much_spread():
    found = predictive_checks(finished_job("mu ~ normal(0, 2); y ~ normal(mu, 1)", {"y": Y.tolist()}), 0.95, 1)
    mean, expected = found.checks["y"]["mean"], stats.norm(0, np.sqrt(4 + 1 / 30)).sf(Y.mean())
    assert mean.prior.p_value == pytest.approx(expected, abs=4 * np.sqrt(expected / 2000))
    assert not found.warnings
    counts = predictive_checks(finished_job("r ~ flat(lower=0); k ~ poisson(r)", {"k": [0, 0, 0, 30] * 5}), 0.95, 1)
    assert counts.checks["k"]["sd"].prior is None
    assert codes(counts) == {"poor_fit"}


def test_an_influential_row_is_named_as_it_was_sent_though_others_were_dropped():
    found = loo(finished_job(MEAN.format(10), {"y": [None, *Y.tolist(), 40]}, missing="drop"))
    assert "`y[31]`" in found.warnings[0].message
    assert found.rows == {"y": list(range(1, 32))}


COUNTS = {"k": [1, 2, 1, 4, 3, 1, 2, 2, 1, 3]}
RATE = "r ~ gamma(2, 1); "


@pytest.mark.parametrize(
    "terms",
    [
        "k ~ poisson(r); target += -log1p(-exp(-r)) + 0 * k",
        "target += log_density(poisson(r), k); target += -log1p(-exp(-r)) * ones(len(k))",
        "k ~ truncated(poisson(r), lower=1); target += 0 * r",
    ],
)
def test_the_terms_of_one_row_are_left_out_together(terms):
    found, rates = loo(finished_job(RATE + terms, COUNTS)), np.linspace(0.01, 8, 2000)[:, None]
    each = stats.poisson.pmf(COUNTS["k"], rates) / -np.expm1(-rates)
    whole = stats.gamma.pdf(rates, 2) * each.prod(axis=1, keepdims=True)
    (pointwise,) = found.pointwise.values()
    np.testing.assert_allclose(pointwise, np.log(whole.sum() / (whole / each).sum(axis=0)), atol=0.05)
    assert codes(found) == ({"ignored_term"} if "0 * r" in terms else set())


def test_a_term_for_all_rows_together_cannot_be_left_out():
    with pytest.raises(InputError, match="does not run over their rows"):
        loo(finished_job(RATE + "k ~ poisson(r); target += -len(k) * log1p(-exp(-r))", COUNTS))


def test_a_bound_that_a_row_could_move_is_warned_of():
    assert "moving_support" in codes(loo(finished_job("top ~ pareto(1, 1); k ~ uniform(0, top)", COUNTS)))


def test_too_many_rows_are_told_the_limit(monkeypatch):
    monkeypatch.setattr(LIMITS, "max_left_out_rows", 9)
    with pytest.raises(InputError, match="max_left_out_rows is 9"):
        loo(finished_job(RATE + "k ~ poisson(r)", COUNTS))


def test_very_many_rows_can_be_left_out():
    y = np.random.default_rng(0).normal(size=60_000)
    found = loo(finished_job("m ~ flat(); y ~ normal(m, 1)", {"y": y.tolist()}, chains=1, draws=400))
    assert found.p_loo == pytest.approx(1, abs=0.45)
    assert len(found.pointwise["y"]) == len(y)
