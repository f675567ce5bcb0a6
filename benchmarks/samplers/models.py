"""The models in bayesd's language. The peers' forms and the data generators go by the same names."""

from dataclasses import dataclass, field
from typing import Any

from benchmarks import hard_models
from benchmarks.samplers.run import CHAINS


@dataclass(frozen=True)
class Model:
    parameters: tuple[str, ...]  # ESS is the smallest over these
    text: tuple[str, ...]
    peer_start: dict[str, Any] = field(default_factory=dict)  # where random starts lose chains; bayesd gets none
    peer_chains: int = CHAINS  # fewer where a chain takes minutes; a new model is still charged for all


# Every sampler runs this first, untimed, so that no model pays for imports or for compiling common operations.
PRIMER = "primer"

MODELS = {
    "eight_schools": Model(
        ("mu", "tau", "z"),
        (
            "mu ~ normal(0, 5)",
            "tau ~ half_cauchy(5)",
            "z[J] ~ normal(0, 1)",
            "theta = mu + tau * z",
            "y ~ normal(theta, sigma)",
        ),
    ),
    "kidiq": Model(
        ("beta", "sigma"),
        ("beta[2] ~ flat()", "sigma ~ half_cauchy(2.5)", "kid_score ~ normal(beta[0] + beta[1] * mom_iq, sigma)"),
    ),
    "sblrc": Model(
        ("beta", "sigma"),
        ("beta[D] ~ normal(0, 10)", "sigma ~ half_normal(10)", "y ~ normal(X @ beta, sigma)"),
    ),
    "arK": Model(
        ("alpha", "beta", "sigma"),
        (
            "alpha ~ normal(0, 10)",
            "beta[5] ~ normal(0, 10)",
            "sigma ~ half_cauchy(2.5)",
            "mu = (alpha + beta[0] * y[4:-1] + beta[1] * y[3:-2] + beta[2] * y[2:-3]",
            "      + beta[3] * y[1:-4] + beta[4] * y[:-5])",
            "y[5:] ~ normal(mu, sigma)",
        ),
    ),
    "wells": Model(
        ("alpha", "beta"),
        (
            "alpha ~ flat()",
            "beta[2] ~ flat()",
            "switched ~ bernoulli(logit=alpha + beta[0] * dist / 100 + beta[1] * arsenic)",
        ),
    ),
    "radon": Model(
        ("mu_alpha", "beta", "sigma_alpha", "sigma_y", "z"),
        (
            "mu_alpha ~ normal(0, 10)",
            "beta ~ normal(0, 10)",
            "sigma_alpha ~ half_normal(1)",
            "sigma_y ~ half_normal(1)",
            "z[county_idx] ~ normal(0, 1)",
            "alpha = mu_alpha + sigma_alpha * z",
            "log_radon ~ normal(alpha[county_idx] + beta * floor_measure, sigma_y)",
        ),
    ),
    "diamonds": Model(
        ("b", "Intercept", "sigma"),
        (
            "b[24] ~ normal(0, 1)",
            "Intercept ~ student_t(3, 8, 10)",
            "sigma ~ half_student_t(3, 10)",
            "predictors = X[:, 1:]",
            "centred = predictors - sum(predictors, axis=0) / N",
            "Y ~ normal(Intercept + centred @ b, sigma)",
        ),
    ),
    "low_dim_gauss_mix": Model(
        ("mu", "sigma", "theta"),
        (
            "mu[2] ~ ordered(normal(0, 2))",
            "sigma[2] ~ half_normal(2)",
            "theta ~ beta(5, 5)",
            "y ~ mixture([theta, 1 - theta], normal(mu[0], sigma[0]), normal(mu[1], sigma[1]))",
        ),
    ),
    "gp_regr": Model(
        ("rho", "alpha", "sigma"),
        (
            "rho ~ gamma(25, 4)",
            "alpha ~ half_normal(2)",
            "sigma ~ half_normal(1)",
            "_kernel = alpha^2 * exp(-0.5 * ((x[:, None] - x) / rho)^2)",
            "y ~ multi_normal(0, _kernel + sigma * eye(N))",
        ),
    ),
    "hierarchical_logistic": Model(
        ("mu", "tau", "z", "beta"),
        (
            "mu ~ normal(0, 2)",
            "tau ~ half_normal(1)",
            "z[group] ~ normal(0, 1)",
            "beta[4] ~ normal(0, 2)",
            "_alpha = mu + tau * z",
            "y ~ bernoulli(logit=_alpha[group] + X @ beta)",
        ),
    ),
    "arma": Model(
        ("mu", "phi", "theta", "sigma"),
        (
            "mu ~ normal(0, 10)",
            "phi ~ normal(0, 2)",
            "theta ~ normal(0, 2)",
            "sigma ~ half_cauchy(2.5)",
            "nu = mu + phi * prev(y, mu) + theta * prev(err)",
            "err = y - nu",
            "y ~ normal(nu, sigma)",
        ),
        {"mu": 0.0, "phi": 0.5, "theta": 0.0, "sigma": 1.0},
    ),
    "garch": Model(
        ("mu", "alpha0", "alpha1", "beta1"),
        (
            "mu ~ flat()",
            "alpha0 ~ flat(lower=0)",
            "alpha1 ~ beta(1, 2)",
            "beta1 ~ uniform(0, 1 - alpha1)",
            "v = where(row(y) == 0, sigma1^2, alpha0 + alpha1 * (prev(y) - mu)^2 + beta1 * prev(v))",
            "y ~ normal(mu, sqrt(v))",
        ),
    ),
    "nile": Model(
        ("sigma", "drift", "level"),
        (
            "sigma ~ half_normal(200)",
            "drift ~ half_normal(100)",
            "level[len(y)] ~ normal(prev(level, 1000), where(row(y) == 0, 500, drift))",
            "y ~ normal(level, sigma)",
        ),
    ),
    "stochastic_volatility": Model(
        ("mu", "phi", "tau", "h"),
        (
            "mu ~ normal(0, 5)",
            "phi ~ beta(20, 1.5)",
            "tau ~ half_normal(1)",
            "h[len(y)] ~ normal(mu + phi * (prev(h, mu) - mu), where(row(y) == 0, tau / sqrt(1 - phi^2), tau))",
            "y ~ normal(0, exp(h / 2))",
        ),
    ),
    "lynx_hare": Model(
        ("alpha", "beta", "gamma", "delta", "start", "sigma"),
        (
            "alpha ~ truncated(normal(1, 0.5), lower=0)",
            "gamma ~ truncated(normal(1, 0.5), lower=0)",
            "beta ~ truncated(normal(0.05, 0.05), lower=0)",
            "delta ~ truncated(normal(0.05, 0.05), lower=0)",
            "start[2] ~ lognormal(log(10), 1)",
            "sigma[2] ~ lognormal(-1, 1)",
            "prey = ode((alpha - beta * predator) * prey, start[0], t, t0=0)",
            "predator = ode((delta * prey - gamma) * predator, start[1], t, t0=0)",
            "hare ~ lognormal(log(prey), sigma[0])",
            "lynx ~ lognormal(log(predator), sigma[1])",
        ),
        {"alpha": 0.6, "beta": 0.03, "gamma": 0.9, "delta": 0.03, "start": [30.0, 4.0], "sigma": [0.5, 0.5]},
    ),
    "theophylline_ode": Model(
        ("mu", "tau", "sigma", "ka", "ke", "V"),
        (
            "mu[3] ~ normal([0.4, -2.5, -0.7], 0.5)",
            "tau[3] ~ half_normal(0.5)",
            "sigma ~ half_normal(1)",
            "ka[subject] ~ lognormal(mu[0], tau[0])",
            "ke[subject] ~ lognormal(mu[1], tau[1])",
            "V[subject] ~ lognormal(mu[2], tau[2])",
            "gut = ode(-ka[subject] * gut, dose, t, t0=0, by=subject)",
            "blood = ode(ka[subject] * gut - ke[subject] * blood, 0, t, t0=0, by=subject)",
            "conc ~ normal(blood / V[subject], sigma)",
        ),
        {"mu": [0.4, -2.5, -0.7], "tau": [0.3, 0.3, 0.3]},
    ),
    "hidden_markov": Model(
        ("mu", "P"),
        (
            "P[2, 2] ~ dirichlet(1)",
            "mu[2] ~ ordered(normal(6, 5))",
            "s[len(y)] ~ markov(P)",
            "y ~ normal(mu[s], 1)",
        ),
        {"mu": [3.0, 9.0]},
    ),
    "labelled_mixture": Model(
        ("w", "mu", "sigma"),
        (
            "w[2] ~ dirichlet(1)",
            "mu[2] ~ ordered(normal(70, 20))",
            "sigma[2] ~ half_normal(10)",
            "z[len(y)] ~ categorical(w)",
            "y ~ normal(mu[z], sigma[z])",
        ),
        {"mu": [55.0, 80.0], "sigma": [6.0, 6.0]},
    ),
    "election": Model(
        ("beta", "s_age", "s_edu", "s_both", "s_state", "s_region", "a", "b", "c", "d", "e"),
        (
            "beta[5] ~ normal(0, 100)",
            "s_age ~ half_normal(1); s_edu ~ half_normal(1); s_both ~ half_normal(1)",
            "s_state ~ half_normal(1); s_region ~ half_normal(1)",
            "a[age] ~ normal(0, s_age); b[edu] ~ normal(0, s_edu); c[age_edu] ~ normal(0, s_both)",
            "d[state] ~ normal(0, s_state); e[region_full] ~ normal(0, s_region)",
            "fixed_part = (beta[0] + beta[1] * black + beta[2] * female + beta[3] * v_prev_full",
            "              + beta[4] * female * black)",
            "y ~ bernoulli(logit=fixed_part + a[age] + b[edu] + c[age_edu] + d[state] + e[region_full])",
        ),
        peer_chains=1,
    ),
    "item_response": Model(
        ("sigma_theta", "sigma_a", "sigma_b", "mu_b", "theta", "a", "b"),
        (
            "sigma_theta ~ half_cauchy(2); sigma_a ~ half_cauchy(2); sigma_b ~ half_cauchy(2); mu_b ~ normal(0, 5)",
            "theta[J] ~ normal(0, sigma_theta); a[I] ~ lognormal(0, sigma_a); b[I] ~ normal(mu_b, sigma_b)",
            "y ~ bernoulli(logit=a[:, None] * (theta - b[:, None]))",
        ),
    ),
    "loss_curves": Model(
        ("omega", "theta", "mu_LR", "sd_LR", "loss_sd", "LR"),
        (
            "omega ~ lognormal(0, 0.5); theta ~ lognormal(0, 0.5)",
            "mu_LR ~ normal(0, 0.5); sd_LR ~ lognormal(0, 0.5); loss_sd ~ lognormal(0, 0.7)",
            "LR[cohort] ~ lognormal(mu_LR, sd_LR)",
            "loss ~ normal(LR[cohort] * premium * (1 - exp(-(t / theta)^omega)), loss_sd * premium)",
        ),
    ),
    "theophylline": Model(
        ("mu", "tau", "sigma", "ka", "ke", "V"),
        (
            "mu[3] ~ normal([0.4, -2.5, -0.7], 0.5); tau[3] ~ half_normal(0.5); sigma ~ half_normal(1)",
            "ka[subject] ~ lognormal(mu[0], tau[0])",
            "ke[subject] ~ lognormal(mu[1], tau[1])",
            "V[subject] ~ lognormal(mu[2], tau[2])",
            "shape = (exp(-ke[subject] * t) - exp(-ka[subject] * t)) * ka[subject] / (ka[subject] - ke[subject])",
            "conc ~ normal(dose / V[subject] * shape, sigma)",
        ),
        {"mu": [0.4, -2.5, -0.7], "tau": [0.3, 0.3, 0.3]},
    ),
    "horseshoe": Model(
        ("tau", "local", "slab", "sigma", "b"),
        (
            "tau ~ half_cauchy(0.01); local[120] ~ half_cauchy(1); slab ~ inv_gamma(2, 8); sigma ~ half_normal(2)",
            "b[120] ~ normal(0, tau * local * sqrt(slab / (slab + (tau * local)^2)))",
            "y ~ normal(X @ b, sigma)",
        ),
    ),
    "ordinal": Model(
        ("b", "cut"),
        (
            "b[2] ~ normal(0, 1); cut[2] ~ ordered(normal(0, 3))",
            'poverty ~ ordered_logistic(b[0] * (age - 45) / 10 + b[1] * (gender == "male"), cut,',
            '                           levels=["Too Little", "About Right", "Too Much"])',
        ),
    ),
    "zero_inflated": Model(
        ("b", "g", "phi"),
        (
            "b[3] ~ normal(0, 1); g[2] ~ normal(0, 1); phi ~ gamma(2, 0.5)",
            "art ~ zero_inflated(inv_logit(g[0] + g[1] * ment / 10),",
            "                    negative_binomial(exp(b[0] + b[1] * ment / 10 + b[2] * kids), phi))",
        ),
    ),
    "probit": Model(
        ("a", "b"), ("a ~ normal(0, 2); b[3] ~ normal(0, 1)", "y ~ bernoulli(normal_cdf(a + X @ b))"), peer_chains=1
    ),
    "beta_regression": Model(
        ("a", "b", "phi"),
        (
            "a ~ normal(0, 2); b[3] ~ normal(0, 1); phi ~ gamma(2, 0.1)",
            "_mu = inv_logit(a + X @ b)",
            "y ~ beta(_mu * phi, (1 - _mu) * phi)",
        ),
        peer_chains=1,
    ),
    "wide_logistic": Model(("a", "b"), ("a ~ normal(0, 2); b[100] ~ normal(0, 1)", "y ~ bernoulli(logit=a + X @ b)")),
    "measurement_error": Model(
        ("a", "b", "sigma", "m", "s", "truth"),
        (
            "a ~ normal(0, 5); b ~ normal(0, 5); sigma ~ half_normal(1); m ~ normal(0, 5); s ~ half_normal(2)",
            "truth[len(x)] ~ normal(m, s); x ~ normal(truth, 0.6)",
            "y ~ normal(a + b * truth, sigma)",
        ),
    ),
    "crossed": Model(
        ("a", "b", "s_student", "s_lecturer", "sigma", "u", "v"),
        (
            "a ~ normal(3, 2); b ~ normal(0, 1)",
            "s_student ~ half_normal(1); s_lecturer ~ half_normal(1); sigma ~ half_normal(2)",
            "u[student] ~ normal(0, s_student); v[lecturer] ~ normal(0, s_lecturer)",
            "y ~ normal(a + b * service + u[student] + v[lecturer], sigma)",
        ),
        peer_chains=1,
    ),
    "sparse_logistic": Model(("intercept", "tau", "slab", "local", "z"), hard_models.SPARSE_LOGISTIC),
    "many_components": Model(("weight", "mu", "sigma"), hard_models.MANY_COMPONENTS),
    "renewal": Model(("R", "cut", "first"), hard_models.RENEWAL),
    "seasonal": Model(("drift", "change", "noise"), hard_models.SEASONAL, peer_chains=1),
    "summed_kernels": Model(("size", "length", "scatter"), hard_models.SUMMED_KERNELS),
    "summed_kernels_balanced": Model(("size", "length", "scatter"), hard_models.SUMMED_KERNELS),
    "varying_transitions": Model(("leave", "slope", "emitted"), hard_models.VARYING_TRANSITIONS),
    PRIMER: Model(
        ("a", "b", "tau", "sigma"),
        (
            "tau ~ half_cauchy(1)",
            "sigma ~ half_normal(1)",
            "a[group] ~ normal(0, tau)",
            "b[2] ~ normal(0, 1)",
            "y ~ normal(a[group] + X @ b, sigma)",
        ),
    ),
}

DYNAMIC = ("arma", "garch", "nile", "stochastic_volatility", "lynx_hare", "theophylline_ode")
DISCRETE = ("hidden_markov", "labelled_mixture")
WITHOUT_SHORTCUT = (
    *("election", "item_response", "loss_curves", "theophylline", "horseshoe", "ordinal", "zero_inflated"),
    *("probit", "beta_regression", "wide_logistic", "measurement_error", "crossed"),
)
HARD = (*(kind.__name__ for kind in hard_models.KINDS), "summed_kernels_balanced")
MEASURED = tuple(name for name in MODELS if name not in (PRIMER, *DYNAMIC, *DISCRETE, *HARD, *WITHOUT_SHORTCUT))
# With hundreds of parameters, a peer's low-rank or dense metric takes minutes where its diagonal one takes seconds.
TOO_WIDE_FOR_LOW_RANK = ("item_response", "horseshoe", "measurement_error", "crossed", "stochastic_volatility")
TOO_WIDE_FOR_DENSE = (*TOO_WIDE_FOR_LOW_RANK, "nile", "sparse_logistic", "summed_kernels")
# The geometric means of the speed targets are over these.
MAIN_SEVEN = ("eight_schools", "kidiq", "sblrc", "arK", "wells", "radon", "diamonds")
