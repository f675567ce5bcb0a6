"""Random formulas on shifted and rescaled columns, against patsy, maximum likelihood and their own invariances.

python -m benchmarks.random_formulas --count 1000
"""

import argparse
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
import patsy
from scipy import linalg, optimize, special, stats

from bayesd.compiler.formula.design import design
from bayesd.compiler.formula.families import OUTCOME_FAMILIES
from bayesd.compiler.formula.frame import Frame
from bayesd.compiler.formula.notation import read_formulas
from bayesd.compiler.language.data import Table
from bayesd.entry_points.mcmc import run_mcmc
from bayesd.execution.runtime import Runtime
from bayesd.inference.sampling.schema import McmcRequest

ROWS, FEW_ROWS, TRIALS = 1200, 150, 9
LABELS = {"a": ["east", "North", "south"], "b": ["off", "On"], "k": [1, 2, 5]}
MAX_STANDARD_ERRORS = 0.3  # between a posterior mean and the maximum of the likelihood
MAX_MONTE_CARLO_ERRORS = 4.5


def _zero_inflated(log_pmf, y, logit):
    return np.logaddexp(special.log_expit(-logit) + log_pmf, np.where(y == 0, special.log_expit(logit), -np.inf))


def _negative_binomial(y, eta, log_phi):
    return stats.nbinom.logpmf(y, np.exp(log_phi), special.expit(log_phi - eta))


def _ordinal(y, eta, width):
    ends = np.array([-np.inf, 0, np.exp(width), np.inf])
    return np.log(special.expit(ends[y + 1] - eta) - special.expit(ends[y] - eta))


def _hurdle(y, eta, log_sigma, logit):
    amounts = stats.lognorm.logpdf(np.where(y > 0, y, 1), np.exp(log_sigma), scale=np.exp(eta))
    return np.where(y > 0, special.log_expit(-logit) + amounts, special.log_expit(logit))


# By family: a simulation, and the log likelihood with its further parameters' starts. Neither uses bayesd.
FAMILIES = {
    "normal": (lambda r, e: r.normal(e, 0.5), lambda y, e, s: stats.norm.logpdf(y, e, np.exp(s)), [0]),
    "student_t": (
        lambda r, e: e + 0.4 * r.standard_t(4, len(e)),
        lambda y, e, s, nu: stats.t.logpdf(y, np.exp(nu), e, np.exp(s)),
        [0, 1.5],
    ),
    "lognormal": (lambda r, e: r.lognormal(e, 0.5), lambda y, e, s: stats.norm.logpdf(np.log(y), e, np.exp(s)), [0]),
    "gamma": (
        lambda r, e: r.gamma(4, np.exp(e) / 4),
        lambda y, e, a: stats.gamma.logpdf(y, np.exp(a), scale=np.exp(e - a)),
        [1],
    ),
    "beta": (
        lambda r, e: r.beta(20 * special.expit(e), 20 * special.expit(-e)).clip(1e-9, 1 - 1e-9),
        lambda y, e, phi: stats.beta.logpdf(y, np.exp(phi) * special.expit(e), np.exp(phi) * special.expit(-e)),
        [2],
    ),
    "weibull": (
        lambda r, e: np.exp(e) * r.weibull(2, len(e)),
        lambda y, e, a: stats.weibull_min.logpdf(y, np.exp(a), scale=np.exp(e)),
        [0],
    ),
    "bernoulli": (
        lambda r, e: r.binomial(1, special.expit(e - 0.8)),
        lambda y, e: special.log_expit((2 * y - 1) * e),
        [],
    ),
    "binomial": (
        lambda r, e: r.binomial(TRIALS, special.expit(e)),
        lambda y, e: stats.binom.logpmf(y, TRIALS, special.expit(e)),
        [],
    ),
    "poisson": (lambda r, e: r.poisson(np.exp(e + 1)), lambda y, e: stats.poisson.logpmf(y, np.exp(e)), []),
    "negative_binomial": (lambda r, e: r.negative_binomial(3, 3 / (3 + np.exp(e + 1))), _negative_binomial, [1]),
    "ordinal": (lambda r, e: np.digitize(e + r.logistic(size=len(e)), [0, 1.5]), _ordinal, [0]),
    "categorical": (
        lambda r, e: np.argmax(np.array([0 * e, e - 0.8, 0.4 - e / 2]) + r.gumbel(size=(3, len(e))), axis=0),
        lambda y, e: special.log_softmax(np.column_stack([0 * y, e]), axis=1)[np.arange(len(y)), y],
        [],
    ),
    "zero_inflated_poisson": (
        lambda r, e: r.poisson(np.exp(e + 1)) * (r.random(len(e)) > 0.3),
        lambda y, e, p: _zero_inflated(stats.poisson.logpmf(y, np.exp(e)), y, p),
        [0],
    ),
    "zero_inflated_negative_binomial": (
        lambda r, e: r.negative_binomial(5, 5 / (5 + np.exp(e + 1.5))) * (r.random(len(e)) > 0.3),
        lambda y, e, phi, p: _zero_inflated(_negative_binomial(y, e, phi), y, p),
        [1, 0],
    ),
    "hurdle_lognormal": (lambda r, e: r.lognormal(e, 0.5) * (r.random(len(e)) > 0.3), _hurdle, [0, 0]),
}
assert FAMILIES.keys() == OUTCOME_FAMILIES.keys() - {"cox"}  # whose baseline has no fixed form to maximise over


def random_terms(rng):
    """Each interaction comes with its margins and each power with the lower ones, so that a shift changes no span."""
    choices = ["x", "z", "x + I(x^2)", "a", "b", "t", "factor(k)"]
    picked = [f"({it})" for it in rng.choice(choices, rng.integers(1, 4), replace=False)]
    if sum(it.startswith("(x") for it in picked) > 1:
        picked.remove("(x)")
    text = picked[0]
    for at, term in enumerate(picked[1:]):
        text += rng.choice([" + ", " * "] if not at or "*" not in text else [" + "]) + term
    return re.sub(r"\((\w|factor\(k\))\)(?<!r\(k\))", r"\1", text)


def random_columns(rng, rows):
    """The numbers are standardised here, and `x` and `z` may be nearly the same."""
    x, correlation = rng.uniform(-1.7, 1.7, rows), rng.choice([0, 0.7, 0.995])
    z = correlation * x + np.sqrt(1 - correlation**2) * rng.uniform(-1.7, 1.7, rows)
    labels = {name: rng.choice(choices, rows) for name, choices in LABELS.items()}
    return pd.DataFrame({"x": x, "z": z, "t": rng.random(rows) < 0.4, "g": np.arange(rows) % 15, "n": TRIALS} | labels)


def moved(rng, frame):
    """Shift each number by up to 3,000 standard deviations, and change its units."""
    shifts, units = rng.choice([0, 5, -50, 350, 3000], 2), 10.0 ** rng.integers(-5, 6, 2)
    return frame.assign(x=(frame.x + shifts[0]) * units[0], z=(frame.z + shifts[1]) * units[1])


def patsy_matrix(terms, frame):
    """Its columns get our names."""
    written = re.sub(r"\b([ab])\b", lambda it: f"C({it[1]}, levels={LABELS[it[1]]})", terms)
    matrix = patsy.dmatrix(written.replace("factor", "C").replace("^", "**"), frame, return_type="dataframe")
    names = [re.sub(r"C\((\w)[^:]*?\)\[(?:T\.)?(\w+)]", r"\1_\2", it).replace(" ** ", "^") for it in matrix.columns]
    return matrix.set_axis([it.replace("t[T.True]", "t") for it in names], axis=1)


def orthonormal(matrix):
    """Give Q and R, with columns of Q whose mean square is 1."""
    q, r = np.linalg.qr(np.asarray(matrix))
    return q * np.sqrt(len(q)), r / np.sqrt(len(q))


@dataclass
class Case:
    family: str
    terms: str
    group_terms: str
    frame: pd.DataFrame

    @classmethod
    def random(cls, rng):
        family, terms, frame = rng.choice(list(FAMILIES)), random_terms(rng), random_columns(rng, ROWS)
        slopes = [name for name in ("x", "z", "a", "t") if re.search(rf"\b{name}\b", terms)]
        group_terms = rng.choice(["1", *(f"1 + {it}" for it in slopes)]) if rng.random() < 0.35 else ""
        basis = orthonormal(patsy_matrix(terms, frame))[0][:, 1:]
        eta = 0.8 + basis @ rng.normal(0, 0.6 / np.sqrt(basis.shape[1]), basis.shape[1])
        if group_terms:
            varying = orthonormal(patsy_matrix(group_terms, frame))[0]
            eta += (varying * rng.normal(0, 0.3, (15, varying.shape[1]))[frame.g]).sum(axis=1)
        return cls(family, terms, group_terms, frame.assign(y=FAMILIES[family][0](rng, eta)))

    @property
    def formula(self):
        outcome = "y | trials(n)" if self.family == "binomial" else "y"
        return f"{outcome} ~ {self.terms}" + (self.group_terms and f" + ({self.group_terms} | g)")

    def sample(self, frame, seed, **options):
        request = McmcRequest(
            formula=self.formula, family=self.family, data=frame.to_dict("list"), seed=seed, **options
        )
        return run_mcmc(request, Runtime())


def _sorted_parts(name):
    return ":".join(sorted(name.split(":")))


def design_differs(case, frame):
    products = read_formulas([f"y ~ {case.terms}"])[0].products
    ours = design(
        Frame(Table(frame.to_dict("list")), [it for term in products for it in term], "error", {}), products, {}
    )
    theirs = patsy_matrix(case.terms, frame).rename(columns=_sorted_parts)
    is_alike = sorted(_sorted_parts(column.name) for column in ours) == sorted(theirs.columns)
    return not (is_alike and all(np.allclose(it.values, theirs[_sorted_parts(it.name)], 1e-12, 0) for it in ours))


def _hessian(function, point, step=1e-3):
    steps = step * np.eye(len(point))
    return np.array([(function(point + it)[1] - function(point - it)[1]) / (2 * step) for it in steps])


def _maximum_likelihood(case, basis):
    """Give the coefficients of the basis, a column for each linear predictor, and the covariance of each column."""
    (_, log_likelihood, extra), y = FAMILIES[case.family], case.frame.y.to_numpy()
    shape = (basis.shape[1], 2) if case.family == "categorical" else (basis.shape[1],)
    size = np.prod(shape)

    def loss(point):
        """The slopes in each row's predictor are central differences."""
        eta, others = basis @ point[:size].reshape(shape), point[size:]
        slopes = [
            log_likelihood(y, eta + it, *others) - log_likelihood(y, eta - it, *others)
            for it in (1e-5 * np.eye(2) if len(shape) > 1 else [1e-5])
        ]
        of_others = [
            (log_likelihood(y, eta, *(others + it)) - log_likelihood(y, eta, *(others - it))).sum()
            for it in 1e-5 * np.eye(len(others))
        ]
        gradient = np.append(basis.T @ np.transpose(slopes), of_others) / 2e-5
        return -log_likelihood(y, eta, *others).mean(), -gradient / len(y)

    with np.errstate(all="ignore"):
        best = optimize.minimize(loss, np.append(np.zeros(size), extra), jac=True, method="BFGS", tol=1e-7).x
    cov, count = np.linalg.inv(_hessian(loss, best) * len(y))[:size, :size], size // shape[0]
    return best[:size].reshape(shape[0], -1).T, [cov[at::count, at::count] for at in range(count)]


def _mixed_maximum_likelihood(case, basis):
    """The same for a normal outcome with groups, whose effects are integrated out."""
    varying, y = orthonormal(patsy_matrix(case.group_terms, case.frame))[0], case.frame.y.to_numpy()
    groups, count = [np.flatnonzero(case.frame.g == it) for it in range(15)], varying.shape[1]

    def fitted(point):
        factor = np.zeros((count, count))
        factor[np.tril_indices(count)] = point
        covs = [(varying[it] @ factor) @ (varying[it] @ factor).T + np.eye(len(it)) for it in groups]
        roots = [np.linalg.cholesky(cov) for cov in covs]
        both = np.column_stack([basis, y])
        white = np.vstack(
            [linalg.solve_triangular(it, both[at], lower=True) for it, at in zip(roots, groups, strict=True)]
        )
        best, (squares,) = np.linalg.lstsq(white[:, :-1], white[:, -1])[:2]
        loss = len(y) / 2 * np.log(squares) + sum(np.log(it.diagonal()).sum() for it in roots)
        return loss, best, np.linalg.inv(white[:, :-1].T @ white[:, :-1]) * squares / len(y)

    _, best, cov = fitted(optimize.minimize(lambda it: fitted(it)[0], 0.6 * np.eye(count)[np.tril_indices(count)]).x)
    return best[None], [cov]


def distance_from_maximum(case, frame, parameters):
    """Give the largest over the coefficients, in standard errors, less what Monte Carlo error may explain."""
    matrix = patsy_matrix(case.terms, frame).rename(columns=_sorted_parts)
    basis, triangle = orthonormal(matrix)
    back, worst = linalg.solve_triangular(triangle, np.eye(len(triangle))), 0
    found = (_mixed_maximum_likelihood if case.group_terms else _maximum_likelihood)(case, basis)
    for at, (best, cov) in enumerate(zip(*found, strict=True)):
        prefix = f"b_{at + 1}_" if case.family == "categorical" else "b_"
        ours = {
            _sorted_parts(name.removeprefix(prefix)): it for name, it in parameters.items() if name.startswith(prefix)
        }
        for name, value, error in zip(matrix.columns, back @ best, np.sqrt(np.diag(back @ cov @ back.T)), strict=True):
            if name != "Intercept" or case.family != "ordinal":
                worst = max(worst, (abs(ours[name].mean - value) - 3 * ours[name].mcse) / error)
    return worst


def _curve(case, draws):
    """Give the means of some rows' linear predictors, and their Monte Carlo errors from batches."""
    eta = draws.variables["_eta_1" if case.family == "categorical" else "_eta"].values[:, :, :5]
    eta = eta - draws.variables["cutpoints"].values[:, :, :1] if case.family == "ordinal" else eta
    batches = eta[:, : eta.shape[1] // 10 * 10].reshape(40, -1, 5).mean(axis=1)
    return batches.mean(axis=0), batches.std(axis=0, ddof=1) / np.sqrt(40)


def invariance_score(case, rng):
    """Fit few rows, so that the priors matter, before and after moving the columns and renaming the labels.

    Gives the largest change of the fitted curve in Monte Carlo errors, or None if either fit did not converge.
    """
    frame, keep = case.frame[:FEW_ROWS], ["_eta_1" if case.family == "categorical" else "_eta"]
    other = moved(rng, frame).assign(a=frame.a.replace({"east": "west"}), t=~frame.t).sample(frac=1, random_state=0)
    other = pd.concat([other.loc[range(5)], other.drop(range(5))])
    levels = {"levels": {"b": ["On", "off"], "k": [5, 1, 2]}}
    fits = [
        case.sample(own, int(rng.integers(2**31)), keep=keep, **more) for own, more in ((frame, {}), (other, levels))
    ]
    if not all(result.converged for result, _ in fits):
        return None
    (first, first_error), (second, second_error) = (_curve(case, draws) for _, draws in fits)
    return float(np.max(np.abs(first - second) / np.hypot(first_error, second_error)))


def outcomes_of(seed):
    """Give the case, and by check what became of it."""
    case = Case.random(rng := np.random.default_rng(seed))
    frame = moved(rng, case.frame)
    result = case.sample(frame, seed)[0]
    found = {"design": "differs" if design_differs(case, frame) else "ok"}
    found["convergence"] = "ok" if result.converged else "not converged"
    if result.converged and (not case.group_terms or case.family == "normal"):
        distance = distance_from_maximum(case, frame, result.parameters)
        found["maximum likelihood"] = "ok" if distance <= MAX_STANDARD_ERRORS else f"off: {distance:.2f}"
    score = invariance_score(case, rng)
    verdict = "not converged" if score is None else "ok" if score < MAX_MONTE_CARLO_ERRORS else f"off: {score:.1f}"
    return case, found | {"invariance": verdict}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    options, counts = parser.parse_args(), Counter()
    for seed in range(options.first, options.first + options.count):
        case, found = outcomes_of(seed)
        counts.update((check, outcome.partition(":")[0]) for check, outcome in found.items())
        if faults := {check: outcome for check, outcome in found.items() if outcome != "ok"}:
            print(seed, case.family, case.formula, faults, flush=True)
    for (check, outcome), count in sorted(counts.items()):
        print(f"{check}: {outcome}: {count}")


if __name__ == "__main__":
    main()
