"""What the pictures hold, read back from their figures and their SVG."""

import re
import subprocess
import sys
from dataclasses import replace
from functools import partial
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import font_manager
from matplotlib.figure import Figure
from scipy import stats

from bayesd.core.draws import Axis, Draws, Variable
from bayesd.core.errors import InputError
from bayesd.core.problem import Problem
from bayesd.core.rounding import rounded
from bayesd.plots.canvas import rendered
from bayesd.plots.corner import corner
from bayesd.plots.predictive import predictive
from bayesd.plots.report import report
from bayesd.plots.trace import trace
from bayesd.posterior.summary import summarise
from tests.modelling import finished_job, job_of

RNG = np.random.default_rng(5)
X, W = RNG.uniform(0, 10, 24), RNG.normal(size=24)
Y = 1 + 0.5 * X + RNG.normal(0, 0.4, 24)
DATA = {"x": X, "w": W, "y": Y, "g": list("abc") * 8, "yes": Y + W > 3.5, "k": np.arange(24) % 5, "n": X // 1 + 5}
DATA |= {"both": np.column_stack([W, X]), "error": 0.3 + X / 50}


def job_with(model, data, **values):
    """With the draws given, each (chain, draw, ...), so that nothing is sampled."""
    draws = Draws({name: Variable(tuple(map(Axis, each.shape[2:])), each) for name, each in values.items()})
    result = {"converged": True, "seed": 1, "parameters": {}}
    return job_of(Problem(model=model, data=data), result, draws)


def near(value, *shape):
    return value + 0.02 * RNG.normal(size=(2, 500, *shape))


def words(draw):
    picture = rendered(draw, "svg")
    assert len(picture) < 400_000
    return " ".join(each.text or "" for each in ElementTree.fromstring(picture).iterfind(".//{*}text"))


@pytest.mark.parametrize("distribution", [stats.invgamma(1), stats.gamma(3), stats.expon(), stats.norm(1e6)])
def test_the_density_drawn_is_the_one_behind_the_mode_and_the_hdi(distribution):
    values = distribution.rvs((4, 5000), random_state=0)
    job, (summary,) = job_with("a ~ flat()", {}, a=values), summarise(values[None], 0.95)
    (axes,) = corner(job).axes
    places, heights = axes.lines[0].get_data()
    step = places[1] - places[0]
    assert abs(places[heights.argmax()] - summary.mode) <= step
    np.testing.assert_allclose(step * heights.cumsum(), distribution.cdf(places + step / 2), atol=0.04)
    shaded = axes.collections[0].get_paths()[0].vertices[:, 0]
    np.testing.assert_allclose([shaded.min(), shaded.max()], summary.hdi[0], rtol=0, atol=step)
    chains = np.mean([line.get_xdata() for line in trace(job).axes[1].lines], axis=0)
    np.testing.assert_allclose(chains, heights, atol=0.2 * heights.max())


def test_the_bands_of_a_line_are_those_of_the_reference_prior():
    job = finished_job("a ~ flat(); b ~ flat(); l ~ flat(); y ~ normal(a + b * x, exp(l))", DATA)
    (axes,) = predictive(job).axes
    design = np.column_stack([np.ones(24), X])
    coefficients, squares, *_ = np.linalg.lstsq(design, Y)
    for band, noise in zip(axes.collections, (1, 0), strict=True):
        x, y = band.get_paths()[0].vertices.T
        rows = np.column_stack([np.ones(len(x)), x])
        leverage = (rows @ np.linalg.inv(design.T @ design) * rows).sum(axis=1)
        tails = stats.t.sf(abs(y - rows @ coefficients) / np.sqrt(squares[0] / 22 * (noise + leverage)), 22)
        assert abs(tails - 0.025).max() < 4 * np.sqrt(0.025 * 0.975 / 1500)
    assert np.array_equal(axes.lines[-1].get_xydata(), np.column_stack([X, Y]))


def test_contours_hold_their_share_of_a_gaussian():
    a, b = RNG.normal(size=(2, 4, 5000))
    patches = corner(job_with("", {}, a=a, b=a + b)).axes[1].patches
    u, v = RNG.normal(size=(2, 20_000))
    for patch, level in zip(patches, (0.95, 0.68), strict=True):
        inside = patch.get_path().contains_points(np.column_stack([u, u + v])).mean()
        assert abs(inside - level) < 4 * np.sqrt(level * (1 - level) * 2 / 20_000)


def test_of_many_quantities_the_scalars_and_the_worst_mixing_are_shown():
    job = job_with("", {}, a=near(0, 400), tau=near(1))
    job.result["parameters"] = {f"a[{at}]": {"ess_bulk": 50 if at == 317 else 900} for at in range(400)}
    for plot in (trace, corner):
        text = words(lambda plot=plot: plot(job))
        assert "of 401 quantities" in text and "tau" in text and "a[317]" in text
        with pytest.raises(InputError, match=r"400 numbers.*legible up to"):
            plot(job, "a")
    with pytest.raises(InputError, match="Did you mean `tau`"):
        trace(job, "tua")


def test_an_element_of_a_matrix_can_be_named():
    job = job_with("", {}, m=near(np.array([[1, 2], [3, 4]]), 2, 2), s=near(0))
    figure = trace(job, "m[1,0], s")
    assert [axes.get_title("left") for axes in figure.axes[::2]] == ["m[1,0]", "s"]
    assert np.array_equal(figure.axes[0].lines[0].get_ydata(), job.draws.variables["m"].values[0, :, 1, 0])


@pytest.mark.parametrize("count", [1, 500])
@pytest.mark.parametrize("plot", [trace, corner])
def test_heavy_tails_constants_and_nan_are_drawn(plot, count):
    wild = RNG.standard_cauchy((2, count)) ** 3
    values = {"wild": wild, "same": 0 * wild + 3, "void": wild * np.nan, "partly": np.where(wild > 0, np.inf, wild)}
    job = job_with("", {}, **values)
    job.result["converged"] = False
    text = words(lambda: plot(job))
    assert all(name in text for name in values) and "did not converge" in text


@pytest.mark.parametrize(
    ("observation", "axis_labels"),
    [
        ("y ~ normal(a + b * x, error)", ["x"]),
        ("y ~ normal(a + w / 10 + b * x, 1)", ["x", "each row's predicted mean"]),
        ("y ~ normal(a + b * (g == 'a'), error)", ["g"]),
        ("y ~ normal(both @ [a, b], 1)", ["each row's predicted mean"]),
        ("y[1:] ~ normal(a + b * y[:-1], 1)", ["each row's predicted mean"]),
        ("yes ~ bernoulli(logit=a + b * x)", ["x"]),
        ("k ~ binomial(n, logit=a + b * w)", ["w"]),
        ("k ~ poisson(exp(a + b))", ["k"]),
        ("k ~ categorical(softmax([a, b, 0, 0, 0]))", ["k"]),
        ("y ~ cauchy(a + b, 1)", ["y"]),
        ("y ~ mixture([0.5, 0.5], normal(a, 1), normal(b, 1))", ["y"]),
        ("both ~ normal([a, b], 1)", ["each row's predicted mean"]),
    ],
)
def test_the_kind_of_predictive_plot_suits_the_model(observation, axis_labels):
    model = f"a ~ normal(0, 1); b ~ normal(0, 1); {observation}".replace("'", '"')
    figure = predictive(job_with(model, DATA, a=near(1), b=near(0.5)))
    assert [axes.get_xlabel() for axes in figure.axes] == axis_labels


def test_a_large_table_is_sampled_and_the_picture_says_so():
    x = RNG.normal(size=200_000)
    data = {"x": x, "w": x[::-1], "y": np.where(x > 2, 1e6, x)}
    job = job_with("a ~ normal(0, 1); y ~ normal(a * x + w / 9, 1)", data, a=near(1))
    text = words(lambda: predictive(job))
    assert "sample of 1,000 of 200,000 rows" in text and "off scale" in text
    assert predictive(job, x="w").axes[0].get_xlabel() == "w"
    with pytest.raises(InputError, match="Choose from `x`, `w`"):
        predictive(job, x="height")


def test_labels_stay_text():
    labels = ["$\\frac{$", "<script>&", "bell\x07" + "long" * 50]
    model = "a[g] ~ normal(0, 5)  # </pre><script>\ny ~ normal(a[g], 1)"
    job = finished_job(model, {"g": labels * 8, "y": Y})
    for plot in (trace, corner, predictive):
        text = words(lambda plot=plot: plot(job))
        assert labels[0] in text and labels[1] in text and "long" * 20 not in text
    warning = {"message": "`a[<script>]` is stuck."}
    page = report(replace(job, result=job.result | {"converged": False, "warnings": [warning]}))
    assert "<script" not in page and "<code>a[&lt;script&gt;]</code> is stuck" in page and "did not converge" in page


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (4.41327, 0.05, "4.41"),
        (123456.7, 30, "123460"),
        (-0.001, 0.02, "0.00"),
        (6.62607e-34, 2e-37, "6.626e-34"),
        (2.5, 0, "2.5"),
        (None, 1, "–"),
    ],
)
def test_rounding_ends_at_the_first_digit_of_the_error(value, error, text):
    assert rounded(value, error) == text


def test_the_service_starts_without_matplotlib():
    code = "import sys, service.endpoints.catalogue; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    "form", ["Fertiliser {} (high)", "A long name of a treatment, with {} and then a longer ending"]
)
def test_labels_that_differ_in_the_middle_look_different(form):
    groups = [form.format(letter) for letter in "PQ"]
    job = finished_job("a[g] ~ normal(0, 9); y ~ normal(a[g], 1)", {"g": groups, "y": [1, 2]}, draws=100)
    for draw in (trace, corner, predictive):
        assert {"P", "Q"} <= set(words(partial(draw, job)))


def test_a_character_that_the_font_lacks_is_drawn_with_another_or_told_of(monkeypatch):
    def texts_with(fonts):
        figures = []

        def draw():
            figures.append(Figure(figsize=(1, 1)))
            figures[-1].text(0, 0, "\u2a0c\u2b50\u3012")
            return figures[-1]

        monkeypatch.setattr(font_manager, "findSystemFonts", lambda: fonts)
        rendered(draw, "png")
        return figures[-1].texts

    assert "ask for the SVG" in texts_with([])[-1].get_text()
    (text,) = texts_with([font_manager.findfont("STIXGeneral")])
    assert "STIXGeneral" in text.get_fontfamily()


def test_the_report_and_the_bands_have_the_jobs_level():
    job = finished_job("m ~ flat(); y ~ normal(m * x, 1)", DATA, level=0.5, draws=200)
    low, high = np.quantile(job.draws.variables["m"].values, [0.25, 0.75])
    shown = re.search(r"50% interval.*?<td>([\d.]+) to ([\d.]+)</td>", report(job), re.DOTALL)
    assert list(map(float, shown.groups())) == pytest.approx([low, high], abs=0.003)
    assert "50% of new observations" in words(partial(predictive, job))
