"""Run each night: takes in the day's orders, and publishes the new fit only if it has converged."""

import numpy as np
import pandas as pd
from bayesd_client import Client

# Made-up orders, of which the dearer ones are returned more often.
rng = np.random.default_rng(1)
orders = pd.DataFrame({"price": rng.uniform(10, 100, 900), "shop": rng.choice(["north", "south", "web"], 900)})
orders["returned"] = rng.random(900) < 1 / (1 + np.exp(3 - 0.03 * orders.price))
earlier, today = orders[:800], orders[800:]

client = Client()
if "returns" not in [model.name for model in client.models()]:  # the first night
    client.regress("returned ~ price + shop", earlier, seed=1, publish="returns")

model = client.model("returns")
print("Yesterday's model scores", model.score(today)["elpd"], "on today's orders.")
job = client.job(model.job_id).refit(today, append=True, publish="returns")
if job.published_version is None:
    raise SystemExit(f"Version {model.version} stays: {job.result['warnings']}")

for version in model.refresh().versions[:-30]:  # a month is enough to roll back to
    model.delete(version)
print(model)
