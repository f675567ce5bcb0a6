"""The worked examples of the architecture page run, and what that page promises of the code holds."""

import re

import pytest
from scipy import stats

from bayesd.compiler.distributions import FAMILIES
from bayesd.compiler.language.functions import FUNCTIONS
from bayesd.entry_points.mcmc import model_to_sample
from bayesd.execution.context import RunContext
from bayesd.execution.runtime import Runtime
from bayesd.inference.sampling.adaptation import SAMPLERS
from bayesd.inference.sampling.run import McmcRun
from bayesd.inference.sampling.schema import McmcRequest
from tests.running_service import ROOT

PAGE = (ROOT / "docs/architecture.md").read_text()


def test_the_worked_examples_sample_a_known_density(monkeypatch):
    for table, name in ((FAMILIES, "rayleigh"), (FUNCTIONS, "hypot"), (SAMPLERS, "unit_walk")):
        monkeypatch.setitem(table, name, None)
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), {"__name__": __name__})
    request = McmcRequest(model="x ~ rayleigh(hypot(3, 4))", seed=0, draws=1500).model_copy(
        update={"method": "unit_walk"}
    )
    with RunContext(Runtime(), 120) as context:
        verdict, _ = McmcRun(request, context, model_to_sample(request)).sample()
    summary = verdict.posterior.summaries(0.95)["x"]
    assert verdict.converged
    assert summary.mean == pytest.approx(stats.rayleigh(scale=5).mean(), abs=4.5 * summary.mcse)


def test_every_package_is_described():
    folders = [path.parent for top in ("bayesd", "service") for path in (ROOT / top).glob("*/**/__init__.py")]
    assert [folder for folder in folders if not re.search(rf"[`/]{folder.name}[`/]", PAGE)] == []
