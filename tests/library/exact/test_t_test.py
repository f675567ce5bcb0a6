"""The t-test, against integration over the effect itself."""

import numpy as np
import pytest
from scipy import integrate, stats

from bayesd.core.errors import InputError
from bayesd.inference.evidence import t_test as module


def answer(**request):
    return module.t_test(module.TTestRequest(**request))


def with_t(t, n, **options):
    return answer(x={"n": n, "mean": t / np.sqrt(n), "sd": 1}, **options).log_bayes_factor


@pytest.mark.parametrize(("t", "n"), [(0, 5), (1, 20), (-3, 12), (4, 2)])
def test_against_the_noncentral_t(t, n):
    effects = np.linspace(0, 16, 4001)

    def side(sign):
        density = stats.nct.pdf(t, n - 1, sign * effects * np.sqrt(n)) * stats.cauchy.pdf(effects, 0, np.sqrt(0.5))
        return 2 * integrate.simpson(density, x=effects) / stats.t.pdf(t, n - 1)

    greater, less = side(1), side(-1)
    for alternative, factor in {"greater": greater, "less": less, "two-sided": (greater + less) / 2}.items():
        assert with_t(t, n, alternative=alternative) == pytest.approx(np.log(factor), abs=1e-6)


def test_a_huge_sample_meets_its_limits():
    t, n, prior = 100, 10**7, stats.cauchy(0, np.sqrt(0.5))
    laplace = prior.logpdf(t / np.sqrt(n)) + 0.5 * np.log(2 * np.pi / n) + (n - 1) / 2 * np.log1p(t**2 / (n - 1))
    assert with_t(t, n) == pytest.approx(laplace, abs=2e-3)
    assert with_t(t, n, alternative="greater") == pytest.approx(with_t(t, n) + np.log(2), abs=1e-9)
    # Against the data, the likelihood falls from zero effect at a rate of t sqrt(n).
    assert with_t(t, n, alternative="less") == pytest.approx(np.log(2 * prior.pdf(0) / (t * np.sqrt(n))), abs=2e-3)


def test_the_sleep_data_give_their_published_factor():
    x = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]
    y = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]
    assert answer(x=x, y=y, paired=True).bayes_factor == pytest.approx(17.25888, rel=1e-6)
    apart = answer(x=x, y=y[:7])
    assert (apart.t, apart.dof) == (pytest.approx(stats.ttest_ind(x, y[:7]).statistic), 15)
    # Only t, the degrees of freedom and the prior's scale times the root of the effective size matter.
    assert apart.log_bayes_factor == pytest.approx(with_t(apart.t, 16, scale=np.sqrt(0.5 * 70 / 17 / 16)))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"x": [1]}, "two values"),
        ({"x": [0.1, 0.1, 0.1]}, "do not vary"),
        ({"x": [1.1, 2.2, 3.3], "y": [1, 2.1, 3.2], "paired": True}, "do not vary"),
        ({"x": [1, 2], "y": [1], "paired": True}, "each pair"),
        ({"x": [1, 2], "y": {"n": 2, "mean": 0, "sd": 1}, "paired": True}, "as lists"),
    ],
)
def test_refusals(body, message):
    with pytest.raises(InputError, match=message):
        answer(**body)
