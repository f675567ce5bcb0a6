"""A level and a monthly season against statsmodels' Kalman smoother: `peers/bin/python -m benchmarks.state_space`.

Some values are missing. The unknown noise is averaged over a grid, weighted by the filter's likelihood.
"""

import argparse

import httpx
import numpy as np
from scipy import special
from statsmodels.tsa.statespace.structural import UnobservedComponents

from benchmarks.server import add_server_options, running_server

ROWS, AHEAD, LEVEL_STEP, SEASON_STEP, FIRST = 120, 12, 0.1, 0.02, 30.0
MODEL = [
    f"s ~ uniform(0.05, 1); level[len(y)] ~ normal(prev(level), where(row(y) == 0, {FIRST}, {LEVEL_STEP}))",
    "season[len(y)] ~ normal(where(row(y) < 11, 0, -sum(prev(season, lags=11), axis=1)), "
    f"where(row(y) < 11, {FIRST}, {SEASON_STEP}))",
    "y ~ normal(level + season, s)",
]


def kalman(y: np.ndarray) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Give means and standard deviations."""
    model = UnobservedComponents(y, "local level", seasonal=12, use_exact_diffuse=True)
    grid = np.linspace(0.05, 1, 381)
    fits = [model.smooth([s**2, LEVEL_STEP**2, SEASON_STEP**2]) for s in grid]
    weights, forecasts = special.softmax([fit.llf for fit in fits]), [fit.get_forecast(AHEAD) for fit in fits]
    moments = {
        "s": [([s], [0]) for s in grid],
        "level": [(fit.level.smoothed, fit.level.smoothed_cov) for fit in fits],
        "season": [(fit.seasonal.smoothed, fit.seasonal.smoothed_cov) for fit in fits],
        "forecast": [(it.predicted_mean, it.var_pred_mean) for it in forecasts],
    }
    mixed = {}
    for name, each in moments.items():
        means, variances = np.transpose(each, (1, 0, 2))
        mixed[name] = weights @ means, np.sqrt(weights @ (variances + means**2) - (weights @ means) ** 2)
    return mixed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_server_options(parser)
    options, rng = parser.parse_args(), np.random.default_rng(1)
    y = np.cumsum(rng.normal(0, LEVEL_STEP, ROWS)) + rng.normal(np.sin(np.arange(ROWS) * np.pi / 6), 0.3)
    y[[20, 50, 51, 52, 53, 54, 90, ROWS - 1]] = np.nan
    data = {"y": [None if np.isnan(value) else value for value in y]}
    with running_server(options.bayesd, url=options.url) as url, httpx.Client(base_url=url, trust_env=False) as client:
        request = {"model": MODEL, "data": data, "missing": "impute", "seed": 1, "target_ess": 4000}
        job = client.post("/v1/jobs?wait=60", json=request, timeout=70).raise_for_status().json()
        forecast = client.post(f"/v1/jobs/{job['id']}/predict", json={"steps": AHEAD, "seed": 1}).json()
    summaries = job["result"]["parameters"]
    print("| | values | largest miss of a mean, in sd | ratio of sds |\n| --- | ---: | ---: | ---: |")
    for name, (means, sds) in kalman(y).items():
        found = [it for label, it in summaries.items() if label.partition("[")[0] == name]
        found = list(forecast["observations"].values()) if name == "forecast" else found
        our_means, our_sds = np.transpose([(it["mean"], it["sd"]) for it in found])
        misses, ratios = np.abs(our_means - means) / sds, our_sds / sds
        print(f"| {name} | {len(means)} | {misses.max():.3f} | {ratios.min():.3f} to {ratios.max():.3f} |")


if __name__ == "__main__":
    main()
