"""A long table is predicted in blocks, and must come out as if it had been predicted whole."""

from functools import reduce

import numpy as np
import pytest
from scipy import stats

from bayesd.analysis.prediction import PredictRequest, predict
from bayesd.analysis.table_blocks import block_of, blocks_of, cutting_of, with_row_number
from bayesd.analysis.table_quantities import TableQuantities, added
from bayesd.compiler.graph import elementwise as ew
from bayesd.compiler.graph.layout import gather
from bayesd.compiler.graph.node import constant, placeholder
from bayesd.compiler.graph.program import Program
from bayesd.compiler.graph.row_slices import RowSlices
from bayesd.core.errors import InputError
from bayesd.posterior.intervals import means_and_intervals
from tests.modelling import finished_job

RNG = np.random.default_rng(5)
X = RNG.uniform(1, 3, 24)
DATA = {"x": X.tolist(), "y": (X + RNG.normal(0, 0.3, 24)).tolist(), "g": list("abc") * 8, "k": [0, 1, 1, 2] * 6}
DATA |= {"on": [0, 1] * 12, "c": ["low", "mid", "top"] * 8, "m": RNG.normal(size=(24, 2)).tolist()}
NEW = {"x": RNG.uniform(1.2, 2.8, 30), "g": np.array(["a", "new", "b", "c", "other"] * 6, object)}
EFFECTS = "b ~ normal(0, 1); s ~ half_normal(1); t ~ lognormal(0, 0.2); a[g] ~ normal(0, t); "


def table_of(job, columns, rows_in_block=7, **options):
    """Give the columns, the draws of the other quantities, and the blocks."""
    request, count = PredictRequest(**options), len(next(iter(columns.values())))
    cutting = cutting_of(job.fits, request, {name: cells[:8] for name, cells in columns.items()}, min(count, 8))
    is_whole = bool(cutting.coupling and not cutting.coupling.by)
    cutting = cutting._replace(rows_in_block=rows_in_block)
    blocks = blocks_of(job.fits, request, cutting, count, lambda names: {it: columns[it] for it in names})
    table, totals = {}, []
    for rows in map(np.array, blocks):
        own = {name: cells[rows] for name, cells in columns.items()}
        found = block_of(job.fitted, request, own, len(rows), is_whole=is_whole).predicted(1, int(rows[0]))
        for name, values in found.columns.items():
            table.setdefault(name, np.full(count, np.nan, np.asarray(values).dtype if name != "day" else object))[
                rows
            ] = values
        totals.append(found.totals)
    quantities = TableQuantities(job.fitted, request.quantities, is_whole=is_whole)
    return table, quantities.combined(reduce(added, totals)), blocks


def whole(job, columns, **options):
    return predict(
        job.fitted, PredictRequest(data={name: it.tolist() for name, it in columns.items()}, seed=2, **options)
    )


@pytest.mark.parametrize("level", [0.95, 0.5, 0.999, 0.01])
@pytest.mark.parametrize("draws", [1, 2, 37, 1000, 1333])
def test_intervals_equal_numpys_quantiles(level, draws):
    rng = np.random.default_rng(draws)
    normal = rng.normal(size=(5, draws))
    values = np.vstack([normal + 1e9, np.exp(8 * normal), np.sort(normal), np.round(normal), normal > 2, 0 * normal])
    expected = [values.mean(axis=1), *np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=1)]
    np.testing.assert_allclose(means_and_intervals(values, level), expected, rtol=1e-11, atol=1e-13)
    ends = means_and_intervals(np.round(normal), level, is_discrete=True)[1:]
    assert (ends == np.round(ends)).all()
    values[3, draws // 2] = np.nan
    assert np.flatnonzero(np.isnan(means_and_intervals(values, level)).all(axis=0)).tolist() == [3]


def test_slices_of_rows_equal_the_whole_graph():
    rng = np.random.default_rng(0)
    a, b, e = placeholder((4,)), placeholder(()), placeholder((50,))
    known = {node: rng.normal(size=(6, *node.shape)) for node in (a, b, e)}
    x, by_group = constant(rng.normal(size=50)), gather(a, rng.integers(4, size=50))
    outputs = [ew.exp(2 - b * x + by_group * x / 3), by_group + b, e * x - b, x + 0 * b, ew.where(x > 0, b, by_group)]

    def evaluate(nodes):
        return Program(list(known), nodes).batch(*known.values())

    for rows in (slice(10, 30), np.array([7, 3, 49])):
        for found, expected in zip(RowSlices(outputs, evaluate).at(rows), evaluate(outputs), strict=True):
            np.testing.assert_allclose(np.broadcast_to(found, expected.T[rows].shape), expected.T[rows], rtol=1e-12)


@pytest.mark.parametrize(
    ("text", "name", "exact"),
    [
        ("y ~ normal(x + c0, 2)", "y", lambda x: stats.norm(x, 2)),
        ("x2 = x; y ~ lognormal(x / 3 + c0, 0.5)", "y", lambda x: stats.lognorm(0.5, 0, np.exp(x / 3))),
        ("y ~ gamma(3 * x, 2 + c0)", "y", lambda x: stats.gamma(3 * x, 0, 0.5)),
        ("y ~ weibull(x, 2 + c0)", "y", lambda x: stats.weibull_min(x, 0, 2)),
        ("k ~ poisson(20 * x + c0)", "k", lambda x: stats.poisson(20 * x)),
        ("on ~ bernoulli(logit=9 * (x - 2) + c0)", "on", lambda x: stats.bernoulli(1 / (1 + np.exp(18 - 9 * x)))),
        ("y ~ truncated(normal(x + c0, 1), lower=0)", "y", lambda x: stats.truncnorm(-x, np.inf, x)),
    ],
)
def test_known_distributions_have_their_means_and_quantiles(text, name, exact):
    table, *_ = table_of(finished_job(f"c0 ~ normal(0, 1e-9); {text}", DATA, draws=250), {"x": NEW["x"]}, level=0.9)
    truth = exact(NEW["x"])
    for suffix in ("expected", "expected_lower", "expected_upper"):
        np.testing.assert_allclose(table[f"{name}_{suffix}"], truth.mean(), rtol=1e-5)
    error = 4.5 * np.sqrt(0.05 * 0.95 / 1000)
    for suffix, share in (("lower", 0.05), ("upper", 0.95)):
        ends = table[f"{name}_{suffix}"]
        assert (truth.ppf(share - error) <= ends).all() and (ends <= truth.ppf(share + error)).all()


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("y ~ student_t(5, a[g] + b * x, s)", {}),
        ("y ~ normal(a[g] + b * x, s)", {"groups": "typical"}),
        ("k ~ poisson(exp(a[g] + b * x / 3))", {"groups": "average"}),
        ("e[len(y)] ~ normal(0, s); k ~ poisson(exp(a[g] / 3 + e / 3))", {}),
        ("y ~ normal(a[g] + b * x + 0.6 * prev(y, by=g), s)", {}),
        ("y ~ normal(a[g] + 0.5 * prev(y) + 0.3 * prev(y, lag=2), s)", {}),
        ("e[len(y)] ~ normal(prev(e, lag=2, by=g), 0.3); y ~ normal(e + prev(e, by=g) + a[g], 0.2 + s)", {}),
        ("f[len(x)] ~ gp(x, 1, 1); y ~ normal(f + a[g], 0.1 + s)", {}),
        ("y[x < 2] ~ normal(a[g][x < 2], s); y[x >= 2] ~ normal(b, s)", {}),
    ],
)
def test_each_row_is_as_predict_gives_it(text, options):
    job = finished_job(EFFECTS + text, DATA, draws=250, time=False)
    columns = {"x": NEW["x"]} if options else NEW
    table, answer = table_of(job, columns, **options)[0], whole(job, columns, **options)
    for element, summary in answer.expected.items():
        name, row = element[0], int(element[2:-1])
        simulated = answer.observations[element]
        assert table[f"{name}_expected"][row] == pytest.approx(summary.mean, abs=4.5 * summary.sd * np.sqrt(2 / 1000))
        for end, lower, upper in zip(("lower", "upper"), summary.interval, simulated.interval, strict=True):
            # The error of such a quantile is 0.085 sd under a normal, and twice that in these longer tails.
            assert table[f"{name}_expected_{end}"][row] == pytest.approx(lower, abs=summary.sd)
            assert table[f"{name}_{end}"][row] == pytest.approx(upper, abs=simulated.sd + (name == "k"))
    widths = [np.diff(summary.interval)[0] for summary in answer.observations.values()]
    assert np.mean(table[f"{name}_upper"] - table[f"{name}_lower"]) == pytest.approx(np.mean(widths), rel=0.1)


def test_rows_that_are_alike_get_one_answer_in_every_block():
    job = finished_job(EFFECTS + "y ~ normal(a[g] + b * x, s)", DATA, draws=250)
    table, *_ = table_of(job, {"x": np.full(20, 2.0), "g": np.array(["b"] * 20, object)})
    assert max(np.ptp(column) for column in table.values()) < 1e-12


def test_categories_and_vectors_get_columns_of_their_own():
    text = (
        "b ~ normal(0, 1); cut[2] ~ ordered(normal(0, 2)); c ~ ordered_logistic(b * x, cut, levels=['low', 'mid', "
        "'top'])"
    )
    job = finished_job(f"{text}; u[2] ~ normal(0, 1); m ~ normal(x[:, None] * u, 1)", DATA, draws=250)
    table, answer = table_of(job, {"x": NEW["x"]})[0], whole(job, {"x": NEW["x"]})
    np.testing.assert_allclose(sum(table[f"c_{label}_expected"] for label in ("low", "mid", "top")), 1)
    assert table["c_mid_expected"][4] == pytest.approx(answer.categories["c[4]"]["mid"], abs=4.5 * 0.5 / np.sqrt(1000))
    assert table["m_1_expected"][9] == pytest.approx(answer.expected["m[9,1]"].mean)


def test_totals_over_blocks_share_each_new_groups_effect():
    text = "t ~ normal(3, 1e-9); a[g] ~ normal(0, t); y ~ normal(a[g] + x, 0.5)"
    job, columns = finished_job(text, DATA, draws=250), {"x": NEW["x"], "g": np.array(["new", "other"] * 15, object)}
    quantities = {
        "total": "sum(y)",
        "contrast": "mean(y[g == 'new']) - mean(y[x > 0 and g == 'other'])",
        "largest_x": "max(x[x < 1.5]) / len(x)",
        "spread": "2 * t",
        "profit": "2 * y - x",
    }
    table, draws, blocks = table_of(job, columns, rows_in_block=3, quantities=quantities, draws=1000)
    assert len(blocks) == 10 and draws.keys() == quantities.keys() - {"profit"}
    for name, sd in (("total", np.sqrt(2 * 45**2 + 30 / 4)), ("contrast", np.sqrt(18 + 1 / 30))):
        assert draws[name].std() == pytest.approx(sd, rel=4.5 / np.sqrt(2000))
    assert draws["total"].mean() == pytest.approx(NEW["x"].sum(), abs=4.5 * 64 / np.sqrt(1000))
    np.testing.assert_allclose(draws["largest_x"], NEW["x"][NEW["x"] < 1.5].max() / 30)
    np.testing.assert_allclose(draws["spread"], 6, rtol=1e-6)
    np.testing.assert_allclose(draws["total"], [table[f"y_draw_{at}"].sum() for at in range(1000)])
    np.testing.assert_allclose(table["profit_draw_5"], 2 * table["y_draw_5"] - NEW["x"])


@pytest.mark.parametrize(
    ("text", "quantity", "sizes"),
    [
        ("y ~ normal(a[g] + (x - mean(x)) / sd(x), s); share = sum(a[g] * x) / sum(x)", "y", [7, 7, 7, 7, 2]),
        ("y ~ normal(a[g] + prev(y, by=g), s)", "sum(y)", [12, 6, 6, 6]),
        ("y ~ normal(a[g] + prev(y, by=x > 0), s)", "y", [30]),
        ("y ~ normal(a[g] + prev(x), s)", "y", [30]),
        ("y ~ normal(a[g] + cumsum(x), s)", "y", [30]),
        ("y ~ normal(a[g] + x, s); share = sum(a[g] * x) / sum(x)", "share", [30]),
        *(("y ~ normal(a[g] + x, s)", it, [30]) for it in ("y / sum(y)", "sd(y)", "y[3]", "cumsum(y)", "x @ y")),
        ("y[0] ~ normal(0, 9); y[1:] ~ normal(b, s)", "x", [30]),
        ("u[2] ~ normal(0, 1); y ~ normal(sum(softmax(x[:, None] * u, axis=1), axis=-1), s)", "y", [7, 7, 7, 7, 2]),
        ("y ~ normal(a[g] + x, s)", "sum(y * (x > mean(x)))", [30]),
        ("f[len(x)] ~ gp(x, 1, 1); y ~ normal(f + a[g], 0.1 + s)", "sum(y)", [30]),
    ],
)
def test_rows_that_depend_on_each_other_stay_in_one_block(text, quantity, sizes):
    job = finished_job(EFFECTS + text, DATA, draws=20, warmup=30, time=False)
    assert list(map(len, table_of(job, NEW, quantities={"q": quantity})[2])) == sizes


def test_too_many_rows_that_depend_on_each_other_are_refused():
    job = finished_job("s ~ half_normal(1); y ~ normal(prev(y) + x, s)", DATA, draws=20, time=False)
    with pytest.raises(InputError, match="30,000 rows must be predicted together, as they are one series"):
        table_of(job, {"x": np.full(30_000, 2.0)})


@pytest.mark.parametrize(("cell", "said"), [(np.nan, "^Row 1017 .* is null"), (-1, "^Row 1017 .*row 1017 .* is -1")])
def test_a_refused_block_names_its_row_in_the_table(cell, said):
    model, x = finished_job("b ~ normal(0, 1); y ~ normal(b, x)", DATA, draws=20).fitted, NEW["x"].copy()
    x[[17, 25]] = cell

    def attempt(rows):
        return block_of(model, PredictRequest(), {"x": x[:rows]}, rows).predicted(0, 0)

    with pytest.raises(InputError) as refusal:
        attempt(30)
    with pytest.raises(InputError, match=said):
        raise with_row_number(refusal.value, attempt, np.arange(1000, 1030))
