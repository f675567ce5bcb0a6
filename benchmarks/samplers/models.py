"""The models in bayesd's language. The peers' forms and the data generators go by the same names."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Model:
    parameters: tuple[str, ...]  # ESS is the smallest over these
    text: tuple[str, ...]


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

MEASURED = tuple(name for name in MODELS if name != PRIMER)
# The geometric means of the speed targets are over these.
MAIN_SEVEN = ("eight_schools", "kidiq", "sblrc", "arK", "wells", "radon", "diamonds")
