"""Forecasts next week's sales for each store, in one job, and takes in a new week when it comes."""

import numpy as np
import pandas as pd
from bayesd_client import Client

# Made-up sales, which grow by 1% a week.
rng, stores = np.random.default_rng(1), {"north": 200, "south": 50, "harbour": 120}
sales = pd.DataFrame(
    {"store": store, "week": week, "sold": rng.poisson(usual * 1.01**week)}
    for store, usual in stores.items()
    for week in range(27)
)

model = """
level ~ normal(4, 2); growth ~ normal(0, 0.05); phi ~ lognormal(3, 2)
sold ~ negative_binomial(exp(level + growth * week), phi)
"""
job = Client().sample(model, sales[sales.week < 26], each="store", seed=1, keep_seconds=86_400)
job = job.refit(sales[sales.week == 26], append=True)
print(job)  # which stores have converged

wanted = pd.DataFrame({"store": list(stores), "week": 27})
forecast = job.predict(wanted, level=0.9).to_frame("observations")
print(wanted.join(forecast[["median", "lower", "upper"]].reset_index(drop=True)))
