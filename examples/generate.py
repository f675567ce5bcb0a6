"""Writes the worked examples beside this file: job bodies with simulated data, and the true values in `metadata`."""

import json
from pathlib import Path

import numpy as np
from scipy.integrate import quad


def supernovae(rng):
    truth = {"Ω_m": 0.3, "M": -19.3}
    z = np.geomspace(0.02, 1.4, 30).round(4)
    comoving = np.array(
        [quad(lambda u: (truth["Ω_m"] * (1 + u) ** 3 + 1 - truth["Ω_m"]) ** -0.5, 0, end)[0] for end in z]
    )
    # Each supernova has its own scatter, and shares a calibration error with those at a similar redshift.
    covariance = (0.1**2 * np.eye(len(z)) + 0.05**2 * np.exp(-abs(z[:, None] - z) / 0.3)).round(5)
    mean = truth["M"] + 5 * np.log10((1 + z) * comoving * 299792.458 / 70) + 25
    model = [
        "Ω_m ~ uniform(0, 1)",
        "M ~ normal(-19, 1)",
        "distance = (1 + z) * 299792.458 / H0 * integrate(1 / sqrt(Ω_m * (1 + u)^3 + 1 - Ω_m), u, 0, z)",
        "magnitude ~ multi_normal(M + 5 * log10(distance) + 25, C)",
    ]
    magnitude = mean + np.linalg.cholesky(covariance) @ rng.normal(size=len(z))
    return model, {"H0": 70, "z": z, "magnitude": magnitude.round(3), "C": covariance}, truth


def lifetimes(rng):
    truth = {"shape": 2.2, "scale": 9.0}
    entry = rng.uniform(0, 8, 200).round(2)
    life = np.ceil(100 * truth["scale"] * rng.weibull(truth["shape"], len(entry))) / 100
    entry, life = entry[life > entry], life[life > entry]  # units that failed earlier were never seen
    end = entry + 5
    model = [
        "shape ~ lognormal(0.5, 0.7)",
        "scale ~ lognormal(2, 1)",
        "age ~ censored(truncated(weibull(shape, scale), lower=entry), right=still_running)",
        "median_life = scale * log(2)^(1 / shape)",
    ]
    data = {"entry": entry, "age": np.minimum(life, end).round(2), "still_running": (life > end).astype(int)}
    return model, data, truth


def dose_response(rng):
    truth = {"top": 100, "bottom": 8, "ec50": 2.5, "hill": 1.3, "plate_sd": 0.08, "sigma": 3}
    plate = np.repeat(np.arange(6), 16)
    dose = np.tile([0, 0.1, 0.3, 1, 3, 10, 30, 100], 12)
    curve = truth["bottom"] + (truth["top"] - truth["bottom"]) / (1 + (dose / truth["ec50"]) ** truth["hill"])
    response = rng.normal(curve * np.exp(rng.normal(0, truth["plate_sd"], 6))[plate], truth["sigma"])
    model = [
        "top ~ normal(100, 30)",
        "bottom ~ normal(0, 30)",
        "ec50 ~ lognormal(0, 2)",
        "hill ~ lognormal(0, 0.5)",
        "plate_sd ~ half_normal(0.2)",
        "log_gain[plate] ~ normal(0, plate_sd)",
        "sigma ~ half_normal(10)",
        "curve = bottom + (top - bottom) / (1 + (dose / ec50)^hill)",
        "response ~ normal(curve * exp(log_gain[plate]), sigma)",
    ]
    return model, {"plate": np.array(list("ABCDEF"))[plate], "dose": dose, "response": response.round(1)}, truth


def crossed_effects(rng):
    truth = {"intercept": 6.2, "effect": 0.12, "sigma": 0.15, "item_sd": 0.1, "rho": 0.5}
    truth |= {"participant_sd[0]": 0.2, "participant_sd[1]": 0.12}
    participant, item = np.divmod(np.arange(24 * 16), 16)
    condition = (participant + item) % 2 - 0.5
    root = np.linalg.cholesky([[1, truth["rho"]], [truth["rho"], 1]])
    own = rng.normal(size=(24, 2)) @ root.T * [truth["participant_sd[0]"], truth["participant_sd[1]"]]
    mean = truth["intercept"] + own[participant, 0] + rng.normal(0, truth["item_sd"], 16)[item]
    time = rng.lognormal(mean + (truth["effect"] + own[participant, 1]) * condition, truth["sigma"])
    model = [
        "intercept ~ normal(6, 1)",
        "effect ~ normal(0, 0.5)",
        "sigma ~ half_normal(0.5)",
        "participant_sd[2] ~ half_normal(0.5)",
        "R ~ lkj_corr(2, 2)",
        "rho = R[0, 1]",
        "z[participant, 2] ~ normal(0, 1)",
        "own = z[participant] @ transpose(cholesky(R)) * participant_sd",
        "item_sd ~ half_normal(0.5)",
        "item_z[item] ~ normal(0, 1)",
        "by_item = item_sd * item_z",
        "time ~ lognormal(intercept + own[:, 0] + by_item[item] + (effect + own[:, 1]) * condition, sigma)",
    ]
    data = {"participant": participant + 1, "item": item + 1, "condition": condition, "time": time.round().astype(int)}
    return model, data, truth


EXAMPLES = [supernovae, lifetimes, dose_response, crossed_effects]


def text_of(example):
    """The job body, with one statement or one column on each line."""
    model, data, truth = example(np.random.default_rng(0))
    statements = ",\n    ".join(json.dumps(line, ensure_ascii=False) for line in model)
    columns = ",\n    ".join(f'"{name}": {json.dumps(np.asarray(values).tolist())}' for name, values in data.items())
    metadata = json.dumps({"truth": truth}, ensure_ascii=False)
    return (
        f'{{\n  "model": [\n    {statements}\n  ],\n  "data": {{\n    {columns}\n  }},\n  "metadata": {metadata}\n}}\n'
    )


def fertiliser_table():
    dose = np.repeat(np.arange(0, 141, 20), 3)
    crop = 3 + 0.05 * dose - 0.00022 * dose**2 + np.random.default_rng(7).normal(0, 0.25, len(dose))
    return "dose,crop\n" + "".join(f"{kg},{tonnes:.2f}\n" for kg, tonnes in zip(dose, crop, strict=True))


if __name__ == "__main__":
    Path(__file__).with_name("fertiliser.csv").write_text(fertiliser_table(), encoding="utf-8")
    for example in EXAMPLES:
        Path(__file__).with_name(f"{example.__name__}.json").write_text(text_of(example), encoding="utf-8")
