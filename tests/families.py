"""The registered distributions, sorted by how they are tested."""

import numpy as np
from scipy import stats

from bayesd.compiler.distributions import FAMILIES
from bayesd.compiler.graph.program import Program

COMPOSED = [name for name, cls in FAMILIES.items() if any(a.domain is None for a in cls.arguments.values())]
IMPROPER = [name for name, cls in FAMILIES.items() if name not in COMPOSED and not cls.is_proper]
STRUCTURED = [name for name, cls in FAMILIES.items() if cls.needs_statement and name not in COMPOSED]
# `cox` needs known knots and has no twin in SciPy, so it is tested with the regressions.
_PLAIN = [name for name in FAMILIES if name not in [*COMPOSED, *IMPROPER, *STRUCTURED, "cox"]]
ARRAY = [name for name in _PLAIN if FAMILIES[name].event_rank or any(a.rank for a in FAMILIES[name].arguments.values())]
SCALAR = [name for name in _PLAIN if name not in ARRAY]


def example_of(name):
    return {key: declared.example for key, declared in FAMILIES[name].arguments.items()}


def assert_follows(draws, cdf, points):
    """The share of draws up to each point is a likely binomial outcome."""
    counts, expected = (draws[:, None] <= points).sum(axis=0), np.clip(cdf(points), 0, 1)
    chances = np.minimum(
        stats.binom.cdf(counts, len(draws), expected), stats.binom.sf(counts - 1, len(draws), expected)
    )
    assert chances.min() > 1e-6


def assert_normalised(model, free_draws):
    """The unconstrained density integrates to 1, by importance sampling from a Student-t like the draws."""
    proposal = stats.multivariate_t(free_draws.mean(axis=0), np.cov(free_draws.T), df=4, seed=1)
    points = proposal.rvs(20_000).reshape(-1, model.dimension)
    log_weights = Program([model.unconstrained], [model.log_density]).batch(points)[0] - proposal.logpdf(points)
    weights = np.nan_to_num(np.exp(log_weights))  # far out, a matrix rounds to a singular one
    assert abs(weights.mean() - 1) < 4.5 * stats.sem(weights) < 0.05
