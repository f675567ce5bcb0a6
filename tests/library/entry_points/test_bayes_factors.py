"""Evidence that is answered at once, against closed forms."""

import math

import numpy as np
import pytest
from scipy import special, stats

from bayesd.core.errors import InputError
from bayesd.entry_points.bayes_factor import FactorRequest, bayes_factor
from tests.modelling import codes

Y = [0.3, 1.9, -0.4, 2.2, 1.1]


def compared(data=None, **options):
    models = options.pop("models")
    entries = {name: {"model": entry} if isinstance(entry, str) else entry for name, entry in models.items()}
    return bayes_factor(FactorRequest(models=entries, data=data or {}, **options))


@pytest.mark.parametrize(
    ("text", "method", "truth"),
    [
        ("y ~ normal(0, 1)", "exact", stats.norm.logpdf(Y).sum()),
        ("m ~ normal(0, 1e4); k = 2; k ~ normal(m, 1e-4)", "quadrature", stats.norm.logpdf(2, 0, 1e4)),
        ("m ~ cauchy(0, 1); k = 3; k ~ cauchy(m, 1)", "quadrature", stats.cauchy.logpdf(3, 0, 2)),
        ("p ~ beta(0.1, 0.1); k = 0; k ~ binomial(9, p)", "quadrature", stats.betabinom.logpmf(0, 9, 0.1, 0.1)),
        ("m ~ uniform(0, 1); target += where(m < 0.2, 0, -inf)", "quadrature", math.log(0.2)),
        ("m ~ uniform(-50, 50); k = 9; k ~ normal(abs(m), 0.01)", "quadrature", math.log(0.02)),
        (
            "top ~ pareto(1, 2); k = [3, 1, 2]; k ~ uniform(0, top)",
            "quadrature",
            math.log(2 / 5 * 3**-5),
        ),
        (
            "v ~ inv_gamma(2, 3); m ~ normal(0, 2 * sqrt(v)); y ~ normal(m, sqrt(v))",
            "quadrature",
            stats.multivariate_t(shape=1.5 * (np.eye(5) + 4), df=4).logpdf(Y),
        ),
        (
            "a ~ normal(0, 1); b ~ uniform(-40, 40); k = 0; k ~ normal(b - a^2, 0.1)",
            "quadrature",
            -math.log(80),
        ),
        (
            "m ~ normal(0, 2); z[5] ~ normal(m, 1); y ~ normal(z, 1)",
            "importance",
            stats.multivariate_normal(cov=2 * np.eye(5) + 4).logpdf(Y),
        ),
        (
            "p[4] ~ dirichlet(0.5); n = [0, 3, 1, 9]; n ~ multinomial(p)",
            "importance",
            stats.dirichlet_multinomial.logpmf([0, 3, 1, 9], [0.5] * 4, 13),
        ),
    ],
)
def test_evidence_is_right_within_its_error(text, method, truth):
    result = compared({"y": Y}, models={"only": text})
    found = result.models["only"]
    assert (found.method, codes(result)) == (method, set())
    assert found.error < (0.02 if method == "importance" else 1e-3)
    assert abs(found.log_evidence - truth) < 4 * found.error + 1e-7


def test_a_funnel_is_flagged_and_not_trusted():
    text = "m ~ normal(0, 5); t ~ half_cauchy(5); a[5] ~ normal(m, t); y ~ normal(a, 10)"
    assert "unreliable_evidence" in codes(compared({"y": Y}, models={"only": text}))


def test_pairs_probabilities_and_strengths():
    known = {
        "a": {"log_evidence": 0, "error": 0.3},
        "b": {"log_evidence": -3, "error": 0.4},
        "c": {"log_evidence": -900},
    }
    result = compared(models=known, prior_probabilities={"c": 1, "b": 100, "a": 1})
    assert result.best == "b"
    assert result.models["a"].probability == pytest.approx(special.expit(3 - math.log(100)))
    pair = result.pairs["b"]["a"]
    assert (pair.log_bayes_factor, pair.error, pair.favours, pair.strength) == (-3, 0.5, "a", "moderate")
    assert (result.pairs["a"]["c"].bayes_factor, result.pairs["a"]["c"].strength) == (None, "strong")


@pytest.mark.parametrize(
    ("other", "words", "pointer"),
    [
        ("m ~ flat(); y ~ normal(m, 1)", "improper", "/models/b/model"),
        ("prior += 0; y ~ normal(0, 1)", "improper", "/models/b/model"),
        ("w = exp(y); w ~ normal(0, 1)", "different data", "/models/b"),
        ("y[1:] ~ normal(0, 1)", "different data", "/models/b"),
    ],
)
def test_models_that_cannot_be_compared_are_refused(other, words, pointer):
    with pytest.raises(InputError, match=words) as caught:
        compared({"y": Y}, models={"a": "y ~ normal(0, 1)", "b": other})
    assert caught.value.pointer == pointer


def test_mass_hidden_at_the_bound_of_a_vague_prior_draws_a_warning():
    model = "at ~ uniform(0, 12); a ~ gamma(0.001, 0.001); b ~ gamma(0.001, 0.001); y ~ poisson(where(t < at, a, b))"
    data = {"t": list(range(12)), "y": [4, 5, 5, 6, 3, 6, 1, 2, 1, 0, 0, 0]}
    result = bayes_factor(FactorRequest(models={"a": {"model": model}}, data=data))
    assert "unreliable_evidence" in {warning.code for warning in result.warnings}
