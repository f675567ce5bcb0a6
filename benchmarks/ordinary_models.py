"""Ordinary models at random, each with data simulated from its own prior by NumPy alone."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import expit, logit, ndtr
from scipy.stats import genextreme, genpareto, skewnorm, truncnorm

MAX_ROWS = 300


class Likelihood(NamedTuple):
    """`text` is in `eta`, and perhaps in a dispersion `s` and a size `n`. `simulate` takes the same."""

    text: str
    simulate: Callable[[Generator, np.ndarray, float, int], np.ndarray]
    has_units: bool = False

    @property
    def has_dispersion(self) -> bool:
        return any(mark in self.text for mark in (" s)", " s^", " s,"))


def _beta_shapes(eta: np.ndarray, s: float) -> tuple[np.ndarray, np.ndarray]:
    return expit(eta) * 4 / s**2, expit(-eta) * 4 / s**2


def _truncated(rng: Generator, eta: np.ndarray, s: float, _: int) -> np.ndarray:
    return truncnorm.rvs((-1 - eta) / s, np.inf, eta, s, random_state=rng)


def _choice(rng: Generator, eta: np.ndarray, *_: object) -> np.ndarray:
    return np.argmax(eta[:, None] * [0, 1, 0.5] + rng.gumbel(size=(len(eta), 3)), axis=1)


def _kept(rng: Generator, eta: np.ndarray) -> np.ndarray:
    return rng.random(eta.shape) < 0.7


LIKELIHOODS = {
    "normal": Likelihood("normal(eta, s)", lambda r, eta, s, n: r.normal(eta, s), True),
    "student_t": Likelihood("student_t(4, eta, s)", lambda r, eta, s, n: eta + s * r.standard_t(4, eta.shape), True),
    "cauchy": Likelihood("cauchy(eta, s)", lambda r, eta, s, n: eta + s * r.standard_cauchy(eta.shape), True),
    "laplace": Likelihood("laplace(eta, s)", lambda r, eta, s, n: r.laplace(eta, s), True),
    "logistic": Likelihood("logistic(eta, s)", lambda r, eta, s, n: r.logistic(eta, s), True),
    "mixture": Likelihood(
        "mixture([0.9, 0.1], normal(eta, s), normal(eta, 4 * s))",
        lambda r, eta, s, n: r.normal(eta, s * np.where(r.random(eta.shape) < 0.9, 1, 4)),
        True,
    ),
    "truncated": Likelihood("truncated(normal(eta, s), lower=-1)", _truncated),
    "lognormal": Likelihood("lognormal(eta, s)", lambda r, eta, s, n: r.lognormal(eta, s)),
    "half_normal": Likelihood("half_normal(exp(eta))", lambda r, eta, s, n: np.abs(r.normal(0, np.exp(eta)))),
    "exponential": Likelihood("exponential(exp(-eta))", lambda r, eta, s, n: r.exponential(np.exp(eta))),
    "gamma": Likelihood("gamma(1 / s^2, exp(-eta) / s^2)", lambda r, eta, s, n: r.gamma(s**-2, np.exp(eta) * s**2)),
    "inv_gamma": Likelihood(
        "inv_gamma(1 / s^2, exp(eta) / s^2)", lambda r, eta, s, n: 1 / r.gamma(s**-2, np.exp(-eta) * s**2)
    ),
    "weibull": Likelihood("weibull(1 / s, exp(eta))", lambda r, eta, s, n: np.exp(eta) * r.weibull(1 / s, eta.shape)),
    "pareto": Likelihood("pareto(1, 2 * exp(eta))", lambda r, eta, s, n: 1 + r.pareto(2 * np.exp(eta))),
    "censored": Likelihood(
        "censored(weibull(1 / s, exp(eta)), right=(y >= 2))",
        lambda r, eta, s, n: np.minimum(np.exp(eta) * r.weibull(1 / s, eta.shape), 2),
    ),
    "beta": Likelihood(
        "beta(inv_logit(eta) * 4 / s^2, inv_logit(-eta) * 4 / s^2)", lambda r, eta, s, n: r.beta(*_beta_shapes(eta, s))
    ),
    "bernoulli": Likelihood("bernoulli(logit=eta)", lambda r, eta, s, n: r.binomial(1, expit(eta))),
    "probit": Likelihood("bernoulli(normal_cdf(eta))", lambda r, eta, s, n: r.binomial(1, ndtr(eta))),
    "binomial": Likelihood("binomial(n, logit=eta)", lambda r, eta, s, n: r.binomial(n, expit(eta))),
    "poisson": Likelihood("poisson(n * exp(eta))", lambda r, eta, s, n: r.poisson(n * np.exp(eta))),
    "negative_binomial": Likelihood(
        "negative_binomial(n * exp(eta), 1 / s^2)",
        lambda r, eta, s, n: r.poisson(n * r.gamma(s**-2, np.exp(eta) * s**2)),
    ),
    "beta_binomial": Likelihood(
        "beta_binomial(n, inv_logit(eta) * 4 / s^2, inv_logit(-eta) * 4 / s^2)",
        lambda r, eta, s, n: r.binomial(n, r.beta(*_beta_shapes(eta, s))),
    ),
    "categorical": Likelihood("categorical(softmax(eta[:, None] * [0, 1, 0.5], axis=1))", _choice),
    "choice": Likelihood("categorical(logit=eta[:, None] * [0, 1, 0.5])", _choice),
    "ordered_logistic": Likelihood(
        "ordered_logistic(eta, [-1, 0, 1.5])", lambda r, eta, s, n: np.digitize(r.logistic(eta), [-1, 0, 1.5])
    ),
    "ordered_probit": Likelihood(
        "ordered_probit(eta, [-1, 0, 1.5])", lambda r, eta, s, n: np.digitize(r.normal(eta), [-1, 0, 1.5])
    ),
    "zero_inflated": Likelihood(
        "zero_inflated(0.3, poisson(n * exp(eta)))", lambda r, eta, s, n: _kept(r, eta) * r.poisson(n * np.exp(eta))
    ),
    "hurdle": Likelihood("hurdle(0.3, lognormal(eta, s))", lambda r, eta, s, n: _kept(r, eta) * r.lognormal(eta, s)),
    "skew_normal": Likelihood(
        "skew_normal(eta, s, 3)", lambda r, eta, s, n: skewnorm.rvs(3, eta, s, random_state=r), True
    ),
    "gumbel": Likelihood("gumbel(eta, s)", lambda r, eta, s, n: r.gumbel(eta, s), True),
    "gev": Likelihood("gev(eta, s, 0.1)", lambda r, eta, s, n: genextreme.rvs(-0.1, eta, s, random_state=r), True),
    "generalized_pareto": Likelihood(
        "generalized_pareto(0, exp(eta), 0.2)", lambda r, eta, s, n: genpareto.rvs(0.2, 0, np.exp(eta), random_state=r)
    ),
    "von_mises": Likelihood(
        "von_mises(2 * atan(eta), 1 / s^2)", lambda r, eta, s, n: r.vonmises(2 * np.arctan(eta), s**-2)
    ),
    "inv_gaussian": Likelihood(
        "inv_gaussian(exp(eta), exp(eta) / s^2)", lambda r, eta, s, n: r.wald(np.exp(eta), np.exp(eta) / s**2)
    ),
    "log_logistic": Likelihood("log_logistic(exp(eta), 1 / s)", lambda r, eta, s, n: np.exp(r.logistic(eta, s))),
    "geometric": Likelihood("geometric(inv_logit(-eta))", lambda r, eta, s, n: r.geometric(expit(-eta)) - 1),
    "interval": Likelihood(
        "censored(lognormal(eta, s), upto=2 * y)", lambda r, eta, s, n: 2 ** np.floor(np.log2(r.lognormal(eta, s)))
    ),
    "occupancy": Likelihood(
        "binomial(n, present * inv_logit(eta)); present[len(y)] ~ bernoulli(0.7)",
        lambda r, eta, s, n: _kept(r, eta) * r.binomial(n, expit(eta)),
    ),
}
STANDARD = {
    "normal": ("normal({}, {})", lambda r, size: r.normal(size=size)),
    "student_t": ("student_t(4, {}, {})", lambda r, size: r.standard_t(4, size)),
    "cauchy": ("cauchy({}, {})", lambda r, size: r.standard_cauchy(size)),
    "laplace": ("laplace({}, {})", lambda r, size: r.laplace(size=size)),
    "logistic": ("logistic({}, {})", lambda r, size: r.logistic(size=size)),
}
EFFECTS = [*STANDARD, "lognormal", "gamma", "beta", "multi_normal", "crossed"]
PEAKS = ["none"] * 18 + ["period", "sign"]


@dataclass
class Case:
    """`truths` are by element name, and `scales` has the unit of each scale parameter among them."""

    traits: dict[str, Any]
    lines: list[str] = field(default_factory=list)
    data: dict[str, Any] = field(default_factory=dict)
    truths: dict[str, float] = field(default_factory=dict)
    scales: dict[str, float] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)  # of the request
    new_rows: dict[str, Any] = field(default_factory=dict)  # the columns that a forecast needs
    future: dict[str, float] = field(default_factory=dict)  # what it should foresee


class _Builder:
    """Writes a model and draws its parameters at once. `eta` is the linear predictor so far, in the outcome's unit."""

    def __init__(self, traits: dict[str, Any], rng: Generator) -> None:
        self.case, self.rng, self.traits, self.unit = Case(traits), rng, traits, traits["unit"]
        self.group = np.repeat(np.arange(traits["groups"]), traits["rows_a_group"])
        self.rows = len(self.group)
        self.case.data["g"] = self.group
        self.terms: list[str] = []
        self.eta = np.zeros(self.rows)

    def normal(self, name: str, centre: float, width: float, written_centre: str = "") -> float:
        self.case.lines.append(f"{name} ~ normal({written_centre or repr(centre)}, {width!r})")
        return self.case.truths.setdefault(name, self.rng.normal(centre, width))

    def scale(self, name: str, unit: float, kind: str) -> float:
        text, value = {
            "half_normal": (f"half_normal({unit!r})", abs(self.rng.normal(0, unit))),
            "exponential": (f"exponential(scale={unit!r})", self.rng.exponential(unit)),
            "half_student_t": (f"half_student_t(4, {unit!r})", unit * abs(self.rng.standard_t(4))),
            "lognormal": (f"lognormal({float(np.log(unit))!r}, 0.5)", unit * self.rng.lognormal(0, 0.5)),
        }[kind]
        self.case.lines.append(f"{name} ~ {text}")
        self.case.scales[name] = unit
        return self.case.truths.setdefault(name, value)

    def add(self, text: str, values: Any) -> None:
        self.terms.append(text)
        self.eta = self.eta + values

    def slope_and_intercept(self) -> float:
        """The prior of the intercept follows the slope, so that a far predictor leaves the outcome in its range."""
        spread, centre = self.traits["x_scale"], self.traits["x_scale"] * self.traits["x_offset"]
        x = self.case.data["x"] = self.rng.normal(centre, spread, self.rows)
        slope, level = self.normal("b", 0.0, 0.5 * self.unit / spread), self.unit * self.traits["y_offset"]
        self.add("b * x", slope * x)
        return self.normal("a", level - slope * centre, self.unit, f"{level!r} - b * {centre!r}" if centre else "")

    def effects(self, intercept: float) -> None:
        family, is_centred, count = self.traits["effects"], self.traits["centred"], self.traits["groups"]
        rng, lines, unit = self.rng, self.case.lines, self.unit
        # Effects without units are scaled to those of the outcome.
        own_unit = unit if family in (*STANDARD, "multi_normal", "crossed") else 1.0
        tau = self.scale("tau", (0.1 if family == "cauchy" else 0.5) * own_unit, self.traits["tau_prior"])
        if family == "multi_normal":
            return self._correlated(intercept, tau)
        if family == "crossed":
            other = self.case.data["h"] = rng.permutation(np.arange(self.rows) % min(max(3, count // 4), 20))
            tau_h = self.scale("tau_h", 0.5 * unit, "half_normal")
            lines.append("v[h] ~ normal(0, tau_h)" if is_centred else "w[h] ~ normal(0, 1); v = tau_h * w")
            self.add("v[h]", rng.normal(0, tau_h, 20)[other])
            family = "normal"
        if family in STANDARD:
            text, draw = STANDARD[family]
            lines.append(
                f"u[g] ~ {text.format('a', 'tau')}" if is_centred else f"z[g] ~ {text.format(0, 1)}; u = a + tau * z"
            )
            u = intercept + tau * draw(rng, count)
            self.add("u[g]", u[self.group])
        elif family == "beta":
            lines.append("u[g] ~ beta(1.5 / tau^2, 3 / tau^2)")
            u = rng.beta(1.5 / tau**2, 3 / tau**2, count)
            self.add(f"a + {unit!r} * logit(u[g])", intercept + unit * logit(u)[self.group])
        else:
            if family == "gamma":
                lines.append("u[g] ~ gamma(1 / tau^2, 1 / tau^2)")
            else:
                lines.append("u[g] ~ lognormal(0, tau)" if is_centred else "z[g] ~ normal(0, 1); u = exp(tau * z)")
            u = rng.gamma(tau**-2, tau**2, count) if family == "gamma" else rng.lognormal(0, tau, count)
            self.add(f"a + {unit!r} * log(u[g])", intercept + unit * np.log(u)[self.group])
        self.case.truths["u[0]"] = u[0]

    def _correlated(self, intercept: float, tau: float) -> None:
        t = self.case.data["t"] = self.rng.normal(size=self.rows)
        tau_t, rho = self.scale("tau_t", 0.5 * self.unit, "half_normal"), 2 * self.rng.beta(2, 2) - 1
        self.case.lines += ["R ~ lkj_corr(2, 2)", "_S = diag([tau, tau_t])"]
        self.case.lines.append(
            "u[g, 2] ~ multi_normal([a, 0], _S @ R @ _S)"
            if self.traits["centred"]
            else "z[g, 2] ~ normal(0, 1); u = [a, 0] + z @ transpose(_S @ cholesky(R))"
        )
        first, second = self.rng.normal(size=(2, self.traits["groups"]))
        u = intercept + tau * first, tau_t * (rho * first + np.sqrt(1 - rho**2) * second)
        self.case.truths |= {"R[0,1]": rho, "u[0,0]": u[0][0]}
        self.add("u[g, 0] + u[g, 1] * t", u[0][self.group] + u[1][self.group] * t)

    def peaks(self) -> None:
        if self.traits["peaks"] == "sign":
            w, root = self.rng.normal(size=self.rows), self.normal("root", 0.2, 0.7)
            self.case.data["d"] = w
            self.add(f"{self.unit!r} * root^2 * d", self.unit * root**2 * w)
        elif self.traits["peaks"] == "period":
            time = self.case.data["time"] = self.rng.uniform(-30, 30, self.rows)
            period = self.case.truths["P"] = 2 * 10 ** self.rng.random()
            self.case.lines.append("P ~ log_uniform(2, 20)")
            for name, wave in (("sin", np.sin), ("cos", np.cos)):
                size = self.normal(f"c_{name}", 0.0, 0.7 * self.unit)
                self.add(f"c_{name} * {name}(2 * pi * time / P)", size * wave(2 * np.pi * time / period))

    def build(self) -> Case:
        case, likelihood = self.case, LIKELIHOODS[self.traits["likelihood"]]
        self.effects(self.slope_and_intercept())
        self.peaks()
        s = (
            self.scale("s", self.unit * (0.3 if self.traits["strong"] else 0.8), "lognormal")
            if likelihood.has_dispersion
            else 1
        )
        case.data["n"] = 200 if self.traits["strong"] else 3
        case.data["y"] = likelihood.simulate(self.rng, self.eta, s, case.data["n"])
        case.lines += [f"eta = {' + '.join(self.terms)}", f"y ~ {likelihood.text}"]
        case.data = {name: np.asarray(values).tolist() for name, values in case.data.items()}
        return case


def _traits(number: int, rng: Generator) -> dict[str, Any]:
    """Every likelihood meets every family of effects in turn; the rest is drawn."""
    likelihood = list(LIKELIHOODS)[number % len(LIKELIHOODS)]
    groups, is_strong = int(3 * (301 / 3) ** rng.random() ** 2), bool(rng.integers(2))
    has_units = LIKELIHOODS[likelihood].has_units
    fewest = 1 + LIKELIHOODS[likelihood].has_dispersion  # one row a group could not tell the noise from the effects
    return {
        "likelihood": likelihood,
        "effects": EFFECTS[number // len(LIKELIHOODS) % len(EFFECTS)],
        "centred": bool(rng.integers(2)),
        "groups": groups,
        "strong": is_strong,
        "rows_a_group": int(
            min(rng.integers(8, 25) if is_strong else rng.integers(fewest, 4), max(MAX_ROWS // groups, 2))
        ),
        "tau_prior": str(rng.choice(["half_normal", "exponential", "half_student_t"])),
        "x_scale": float(10 ** rng.uniform(-6, 6)),
        "x_offset": float(rng.choice([0, 0, 10, 1000])),
        "unit": float(10 ** rng.uniform(-3, 3)) if has_units else 1.0,
        "y_offset": float(rng.choice([0, 1e3, 1e6])) if has_units else 0.0,
        "peaks": str(rng.choice(PEAKS)),
    }


def _could_be_measured(case: Case) -> bool:
    """No outcome has rounded onto a bound or overflowed. A test of the data alone leaves ranks uniform."""
    y, name = np.array(case.data["y"], float), case.traits["likelihood"]
    if LIKELIHOODS[name].has_units or name == "truncated":
        return bool(np.isfinite(y).all())
    if not y.max() < 1e9:
        return False
    edges = {"beta": np.minimum(y, 1 - y), "pareto": y - 1, "hurdle": y + (y == 0), "von_mises": y + 4}
    return isinstance(case.data["y"][0], int) or bool(edges.get(name, y).min() > 1e-9)


@np.errstate(all="ignore")
def ordinary_model(number: int, seed: int = 0) -> Case:
    rng = np.random.default_rng([seed, number])
    traits = _traits(number, rng)
    while True:
        try:
            case = _Builder(traits, rng).build()
        except ValueError:  # a rate too large to draw from
            continue
        if _could_be_measured(case):
            return case
