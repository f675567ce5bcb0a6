"""Fits two experiments apart, and combines them twice: one as the other's prior, and in a joint fit."""

import numpy as np
import pandas as pd
from bayesd_client import Client

# Made-up distances, in units of the Hubble distance: of near objects up to a factor, and of far ones outright.
rng, grid = np.random.default_rng(1), np.linspace(0, 3, 3001)
distance = np.cumsum((0.3 * (1 + grid) ** 3 + 0.7) ** -0.5) / 1000
near, far = pd.DataFrame({"z": np.linspace(0.1, 1.2, 60)}), pd.DataFrame({"z": np.linspace(1.5, 3, 8)})
near["log_d"] = rng.normal(np.log(np.interp(near.z, grid, distance)) + 0.2, 0.02)
far["d"] = rng.normal(np.interp(far.z, grid, distance), 0.02)

shared = [
    "matter ~ uniform(0.05, 0.6)",
    "w ~ uniform(-2, -0.4)",
    "rate(u) = sqrt(matter * (1 + u)^3 + (1 - matter) * (1 + u)^(3 + 3 * w))",
]
of_near = ["shift ~ normal(0, 1)", "near.log_d ~ normal(shift + log(integrate(1 / rate(u), u, 0, near.z)), 0.02)"]
of_far = ["far.d ~ normal(integrate(1 / rate(u), u, 0, far.z), 0.02)"]

client = Client()
options = {"datasets": {"near": client.upload(near), "far": client.upload(far)}, "target_ess": 2000, "seed": 1}
first = client.sample(shared + of_near, **options)
second = client.sample(shared + of_far, **options)
in_turn = client.sample(shared + of_far, prior_from=first.as_prior("matter", "w"), **options)
joint = client.sample(shared + of_near + of_far, **options)

print(in_turn.table(), joint.table(), sep="\n")
joint.plot("corner", "experiments.png", variables=["matter", "w"], overlay=[first, second])
