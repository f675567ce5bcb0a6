"""Ranks a catalogue by its share of good reviews, so that 2 out of 2 does not beat 190 out of 200."""

import numpy as np
import pandas as pd
from bayesd_client import Client

# A made-up catalogue, in which most items have few reviews.
rng = np.random.default_rng(1)
quality, reviews = rng.beta(8, 3, 5000), rng.geometric(0.02, 5000)
catalogue = pd.DataFrame({"ids": [f"item{n}" for n in range(5000)], "trials": reviews})
catalogue["successes"] = rng.binomial(reviews, quality)

ranking = Client().rank("binomial", catalogue, by="lower")

prior = ranking["prior"]
print(f"Expect {prior['a'] / (prior['a'] + prior['b']):.2f} of a new item's reviews to be good.")
print(ranking.to_frame().merge(catalogue, left_on="id", right_on="ids").drop(columns="ids").head(10))
