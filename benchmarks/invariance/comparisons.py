"""Compares bayesd's answers with the simulator's: exactly where nothing is simulated, else in Monte Carlo errors."""

import numpy as np
from scipy import special

COPIES, REPEATS = 20, 40  # how often bayesd and the simulator each get one posterior draw
LEVEL = 0.5  # so that an interval is the quartiles
MAX_ERRORS = 5.5  # of a million comparisons, 0.04 are expected beyond it
_ROUNDING = 1e-4  # a Gaussian process has independent noise of this size, which keeps its covariance invertible
_MIN_EFFECTIVE_DRAWS = 100


class WrongAnswer(AssertionError):
    pass


def require(holds, message):
    if not holds:
        raise WrongAnswer(message)


def close(what, found, wanted, error=0.0):
    found, wanted = np.array(found, float), np.array(wanted, float)
    allowed = MAX_ERRORS * error + _ROUNDING * (1 + abs(wanted))
    require(np.all(abs(found - wanted) <= allowed), f"{what} is {found}, not {wanted} with the error {error}")


def simulation_sd(values):
    """Give the standard deviation given the posterior draw."""
    by_draw = values.reshape(-1, REPEATS)
    return np.sqrt(np.var(by_draw - by_draw[:, :1], axis=1, ddof=1).mean())


def _error_of_share(share, size):
    """The added term allows for the skewness of a rare event's count."""
    return np.sqrt((share * (1 - share) + 10 / size) * (1 + REPEATS / COPIES) / size)


def same_distribution(what, summary, values):
    """Quartiles are compared by the simulator's shares below them, whose errors no heavy tail can inflate."""
    if simulation_sd(values) < 1e-12:
        close(f"the mean of {what}", summary.mean, values.mean())
        close(f"the sd of {what}", summary.sd, values.std(), values.std() / len(values))
        return
    for share, quantile in zip((0.25, 0.5, 0.75), np.insert(summary.interval, 1, summary.median), strict=True):
        slack = _ROUNDING * (1 + abs(quantile))
        nearest = np.clip(share, np.mean(values < quantile - slack), np.mean(values <= quantile + slack))
        close(f"the share below the {share} quantile of {what}", nearest, share, _error_of_share(share, len(values)))


def same_mean(what, found, values):
    close(what, found, values.mean(), simulation_sd(values) * np.sqrt((1 + REPEATS / COPIES) / len(values)))


def same_shares(what, found, distribution):
    require(list(found) == list(distribution.labels), f"{what} has the labels {list(found)}")
    shares = distribution.shares.mean(axis=0)
    close(what, list(found.values()), shares, _error_of_share(shares, len(distribution.shares)))


def same_weighted_mean(what, found, values, log_weights):
    """It is not judged if few of the simulator's draws carry it, since their error is then unknown."""
    weights = special.softmax(log_weights)
    mean, parts = weights @ values, weights * abs(values)
    if parts.sum() ** 2 < _MIN_EFFECTIVE_DRAWS * (parts @ parts) and simulation_sd(parts) > 1e-15:
        return
    # A particle filter starts from half of the draws that bayesd has.
    error = simulation_sd(weights * (values - mean)) * np.sqrt(len(values) * (1 + 2 * REPEATS / COPIES))
    close(what, found / mean, 1, error / mean)
