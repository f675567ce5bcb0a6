"""Asks the model that nightly_refit.py publishes: about one order at the till, and about a whole day's."""

import numpy as np
import pandas as pd
from bayesd_client import Client

returns = Client().model("returns")  # whichever version is current answers

answer = returns.predict({"price": [80], "shop": ["web"]})
risk = answer["expected"]["returned[0]"]
print(f"Version {answer['version']} gives a risk of {risk['mean']:.0%}, within {risk['interval']}.")
for warning in answer["warnings"]:
    print(warning["message"])

rng = np.random.default_rng(2)
orders = pd.DataFrame({"id": range(20_000), "price": rng.uniform(11, 99, 20_000), "shop": "north"})
job = returns.predict_table(orders, copy=["id"], quantities={"refunds": "sum(price * returned)"})
table = job.to_frame()
print(table.nlargest(3, "returned_expected"))
print("Refunds will come to", job.result["quantities"]["refunds"]["interval"])
