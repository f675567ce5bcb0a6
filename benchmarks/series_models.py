"""Series at random, each simulated from its own prior by NumPy alone, and on past the rows that are fitted."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from scipy import signal

from benchmarks.ordinary_models import Case

HORIZON = 8
Simulated = tuple[list[str], np.ndarray, dict[str, float]]


def _local_level(rng: Generator, rows: int, _data: dict[str, np.ndarray]) -> Simulated:
    size = 10 ** rng.uniform(-2, 1.5)
    drift, s = abs(rng.normal(0, size)), rng.lognormal(0, 0.3)
    level = np.cumsum(np.append(rng.normal(0, 10), rng.normal(0, drift, rows - 1)))
    lines = [
        f"drift ~ half_normal({size!r}); s ~ lognormal(0, 0.3)",
        "level[len(y)] ~ normal(prev(level), where(row(y) == 0, 10, drift)); y ~ normal(level, s)",
    ]
    return lines, rng.normal(level, s), {"drift": drift, "s": s}


def _trend_and_seasons(rng: Generator, rows: int, _data: dict[str, np.ndarray]) -> Simulated:
    drift, bend, s = abs(rng.normal(0, 0.5)), abs(rng.normal(0, 0.05)), rng.lognormal(0, 0.3)
    slope = np.cumsum(np.append(rng.normal(), rng.normal(0, bend, rows - 1)))
    level = np.cumsum(np.append(rng.normal(0, 10), rng.normal(slope[:-1], drift)))
    season = signal.lfilter([1], [1, 1, 1, 1], np.append(rng.normal(0, 2, 3), rng.normal(0, 0.1, rows - 3)))
    lines = [
        "drift ~ half_normal(0.5); bend ~ half_normal(0.05); s ~ lognormal(0, 0.3)",
        "slope[len(y)] ~ normal(prev(slope), where(row(y) == 0, 1, bend))",
        "level[len(y)] ~ normal(prev(level + slope), where(row(y) == 0, 10, drift))",
        "w[len(y)] ~ normal(-prev(w) - prev(w, lag=2) - prev(w, lag=3), where(row(y) < 3, 2, 0.1))",
        "y ~ normal(level + w, s)",
    ]
    return lines, rng.normal(level + season, s), {"drift": drift, "bend": bend, "s": s}


def _arma(rng: Generator, rows: int, _data: dict[str, np.ndarray]) -> Simulated:
    phi, theta, s = rng.uniform(-0.9, 0.9), rng.uniform(-0.8, 0.8), rng.lognormal(0, 1)
    lines = [
        "phi ~ uniform(-0.9, 0.9); theta ~ uniform(-0.8, 0.8); s ~ lognormal(0, 1)",
        "nu = phi * prev(y) + theta * prev(y - nu); y ~ normal(nu, s)",
    ]
    return lines, signal.lfilter([1, theta], [1, -phi], rng.normal(0, s, rows)), {"phi": phi, "theta": theta, "s": s}


def _garch(rng: Generator, rows: int, _data: dict[str, np.ndarray]) -> Simulated:
    s, shock, memory = rng.lognormal(0, 0.5), rng.beta(2, 6), rng.beta(3, 3)
    y, variance = [0.0], 1.0
    for _ in range(rows):
        variance = s + shock * y[-1] ** 2 + memory * (1 - shock) * variance
        y.append(rng.normal(0, np.sqrt(variance)))
    lines = [
        "s ~ lognormal(0, 0.5); shock ~ beta(2, 6); memory ~ beta(3, 3)",
        "v = s + shock * prev(y)^2 + memory * (1 - shock) * prev(v, 1); y ~ normal(0, sqrt(v))",
    ]
    return lines, np.array(y[1:]), {"s": s, "shock": shock, "memory": memory}


def _latent(likelihood: str, simulate: Callable[[Generator, np.ndarray], np.ndarray]) -> Callable[..., Simulated]:
    def build(rng: Generator, rows: int, _data: dict[str, np.ndarray]) -> Simulated:
        mu, phi, drift = rng.normal(1, 1), rng.beta(8, 2), abs(rng.normal(0, 0.4))
        lines = [
            "mu ~ normal(1, 1); phi ~ beta(8, 2); drift ~ half_normal(0.4)",
            f"h[len(y)] ~ normal(mu + phi * prev(h - mu), drift); y ~ {likelihood}",
        ]
        y = simulate(rng, mu + signal.lfilter([1], [1, -phi], rng.normal(0, drift, rows)))
        return lines, y, {"mu": mu, "phi": phi, "drift": drift}

    return build


def _carry_over(rng: Generator, rows: int, data: dict[str, np.ndarray]) -> Simulated:
    memory, effect, s = rng.beta(2, 2), abs(rng.normal(0, 3)), rng.lognormal(-1, 0.5)
    region, stock = np.arange(rows) % 3, signal.lfilter([1], [1, 0, 0, -memory], spend := rng.exponential(size=rows))
    data |= {"region": region, "spend": spend}
    lines = [
        "memory ~ beta(2, 2); effect ~ half_normal(3); s ~ lognormal(-1, 0.5); base[region] ~ normal(0, 2)",
        "stock = spend + memory * prev(stock, by=region); y ~ normal(base[region] + effect * stock / (1 + stock), s)",
    ]
    y = rng.normal(rng.normal(0, 2, 3)[region] + effect * stock / (1 + stock), s)
    return lines, y, {"memory": memory, "effect": effect, "s": s}


KINDS = {
    "local level": _local_level,
    "trend and seasons": _trend_and_seasons,
    "arma": _arma,
    "garch": _garch,
    "stochastic volatility": _latent("normal(0, exp(h / 2))", lambda rng, h: rng.normal(0, np.exp(h / 2))),
    "counts": _latent("poisson(log_rate=h)", lambda rng, h: rng.poisson(np.exp(h))),
    "carry-over": _carry_over,
}


def series_model(number: int, seed: int = 0) -> Case:
    rng, kind, case = np.random.default_rng([seed, number]), list(KINDS)[number % len(KINDS)], Case({})
    rows, columns = int(15 * 8 ** rng.random()), {}
    case.lines, y, case.truths = KINDS[kind](rng, rows + HORIZON, columns)
    case.traits = {"likelihood": kind, "effects": "none", "peaks": "none", "rows": rows}
    case.scales = {name: 1.0 for name in ("drift", "bend") if name in case.truths}
    case.data = {name: own[:rows].tolist() for name, own in (columns | {"y": y}).items()}
    case.new_rows = {name: column[rows:].tolist() for name, column in columns.items()}
    case.future = {"y[0]": y[rows], f"y[{HORIZON - 1}]": y[-1], "total": y[rows:].sum()}
    return case
