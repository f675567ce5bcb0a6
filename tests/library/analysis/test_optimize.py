import numpy as np
import pytest
from scipy import stats

from bayesd.analysis.optimize import OptimizeRequest, optimize
from bayesd.core.errors import InputError
from tests.modelling import codes, finished_job


def chosen(job, **request):
    return optimize(job.fits, OptimizeRequest(seed=1, **request))


def mean(job, name):
    return job.result["parameters"][name]["mean"]


@pytest.fixture(scope="module")
def demand():
    price = np.linspace(2, 9, 60)
    sold = np.random.default_rng(1).normal(100 - 8 * price, 3)
    model = "a ~ normal(0, 200); b ~ normal(0, 50); s ~ half_normal(9); sold ~ normal(a - b * price, s)"
    return finished_job(model, {"price": price.tolist(), "sold": sold.tolist()})


def test_the_best_price(demand):
    found = chosen(demand, choose={"price": [2, 9]}, maximize="sum((price - 1) * sold)")
    assert found.choice["price"] == pytest.approx([(mean(demand, "a") / mean(demand, "b") + 1) / 2], rel=1e-3)
    assert not found.warnings and not found.at_bound


def test_a_choice_on_a_bound_and_beyond_the_data_is_named(demand):
    found = chosen(demand, choose={"price": [10, 12]}, maximize="sum(price * sold)")
    assert found.choice == {"price": [10]} and found.at_bound == ["price[0]"] and "extrapolated" in codes(found)


def test_a_stock_is_the_quantile_of_demand(demand):
    found = chosen(
        demand, data={"price": [5]}, choose={"stock": [0, 100]}, maximize="sum(4 * minimum(stock, sold) - stock)"
    )
    best = stats.norm(mean(demand, "a") - 5 * mean(demand, "b"), mean(demand, "s")).ppf(0.75)
    assert found.choice["stock"] == pytest.approx([best], abs=0.3)


@pytest.mark.parametrize(
    ("objective", "best"), [("price - where(price > 3, 20, 0)", 3), ("floor(price) - 0.5 * price", 9), ("price % 5", 5)]
)
def test_the_best_choice_may_lie_at_a_jump(demand, objective, best):
    found = chosen(demand, choose={"price": [2, 9]}, maximize=f"sum({objective})")
    assert found.choice["price"] == pytest.approx([best], abs=1e-3) and "not_converged" not in codes(found)


def test_a_budget_is_split_by_the_squares_of_the_returns():
    rng, channel = np.random.default_rng(1), ["tv", "web", "post"] * 30
    spend = rng.uniform(1, 90, 90)
    data = {"channel": channel, "spend": spend.tolist(), "y": rng.normal([1, 2, 3] * 30 * np.sqrt(spend)).tolist()}
    job = finished_job("r[channel] ~ normal(0, 9); y ~ normal(r[channel] * sqrt(spend), 1)", data)
    request = {"data": {"channel": channel[:3]}, "choose": {"spend": [0, 100]}, "maximize": "sum(y)"}
    squares = np.square([mean(job, f"r[{label}]") for label in channel[:3]])
    found = chosen(job, **request, subject_to=["sum(spend) <= 100"])
    assert found.choice["spend"] == pytest.approx(100 * squares / squares.sum(), rel=2e-3)
    with pytest.raises(InputError, match="meets the constraints"):
        chosen(job, **request, subject_to=["sum(spend) >= 400"])


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"choose": {"sold": [0, 1]}, "maximize": "sum(sold)"}, "an outcome"),
        ({"choose": {"price": [9, 2]}, "maximize": "sum(sold)"}, "lower bound above"),
        ({"choose": {"price": [2, 9]}, "maximize": "a"}, "Nothing here depends"),
    ],
)
def test_what_cannot_be_chosen_is_refused(demand, request_, cause):
    with pytest.raises(InputError, match=cause):
        chosen(demand, **request_)
