"""Judges an experiment from the sums that a warehouse gives, with last month's spending to narrow the answer."""

import sqlite3

import numpy as np
from bayesd_client import Client

# Made-up users. The new arm adds 0.5 to what each spends.
rng, warehouse = np.random.default_rng(1), sqlite3.connect(":memory:")
arm, before = rng.choice(["old", "new"], 20_000), rng.gamma(4, 5, 20_000)
spent = 0.9 * before + 0.5 * (arm == "new") + rng.normal(2, 4, 20_000)
warehouse.execute("create table users (arm, x, y)")
warehouse.executemany("insert into users values (?, ?, ?)", zip(arm, before, spent, strict=True))

query = "select arm, count(*), sum(y), sum(y * y), sum(x), sum(x * x), sum(x * y) from users group by arm"
arms = {
    name: {"n": n, "sum": y, "sum_squares": yy, "covariate": {"sum": x, "sum_squares": xx, "sum_products": xy}}
    for name, n, y, yy, x, xx, xy in warehouse.execute(query)
}
answer = Client().compare_arms("normal", arms, control="old", allocation={"old": 1, "new": 1})

for warning in answer["warnings"]:
    print("Warning:", warning["message"])
new = answer["arms"]["new"]
low, high = new["difference"]["interval"]
print(f"The new arm adds {low:.2f} to {high:.2f}, and is better with probability {new['probability_best']:.3f}.")
