"""A sample of the generated models that `python -m benchmarks.invariance` checks."""

import pytest

from benchmarks.invariance.cases import Case
from benchmarks.invariance.checks import CHECKS, Trial
from benchmarks.invariance.comparisons import WrongAnswer
from benchmarks.invariance.run import FAULTS, outcomes_of


@pytest.mark.parametrize("seed", [0, 1, 3, 4, 9, 10, 11, 13, 20, 42])
def test_a_generated_model_keeps_every_invariance_and_agrees_with_the_simulator(seed):
    outcomes = outcomes_of(seed, only=CHECKS if seed == 3 else None)
    assert [outcome for outcome in outcomes if outcome.verdict in FAULTS] == []
    assert len(outcomes) > 8


@pytest.mark.parametrize("check", ["predict new rows", "predict fitted rows", "score new rows"])
def test_the_checks_notice_a_simulator_that_disagrees(check):
    trial = Trial(Case(0))
    trial.posterior.values["b_Intercept"] = trial.posterior.values["b_Intercept"] + 0.01
    with pytest.raises(WrongAnswer):
        CHECKS[check][1](trial)
