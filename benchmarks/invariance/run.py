"""Runs the checks of a case, and tells their outcomes apart."""

import re
import traceback
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bayesd.core.errors import InputError
from benchmarks.invariance.cases import Case
from benchmarks.invariance.checks import CHECKS, Trial
from benchmarks.invariance.comparisons import WrongAnswer

FAULTS = ("wrong", "crashed", "refused without cause")
# The start of each message that is right for some generated requests, and the checks that may get it.
_REFUSALS = {
    "Later rows cannot be conditioned on the": ["predict given earlier outcomes"],
    "The rows skip steps of the series": ["predict skipping steps with other values"],
}


class Outcome(NamedTuple):
    check: str
    verdict: str
    detail: str = ""


def kind_of(message):
    """Leave out what differs from case to case."""
    return re.sub(r"(`[^`]*`(, | and )?)+", "`…`", re.sub(r"\d[\d,.]*", "N", message.split(". ")[0]))


def _failure(name, error):
    if isinstance(error, WrongAnswer):
        return Outcome(name, "wrong", str(error))
    if not isinstance(error, InputError):
        frames = (
            f"{Path(frame.filename).name}:{frame.lineno}" for frame in traceback.extract_tb(error.__traceback__, -4)
        )
        return Outcome(name, "crashed", f"{error!r} at {', '.join(frames)}")
    has_cause = any(error.message.startswith(start) and name in checks for start, checks in _REFUSALS.items())
    return Outcome(name, "refused" if has_cause else "refused without cause", error.message)


def outcomes_of(seed, only=None):
    """Each check has its own random numbers, so that one can be repeated alone."""
    try:
        trial = Trial(Case(seed))
    except Exception as error:
        return [_failure("fit", error)]
    outcomes = [Outcome("fit", "passed")]
    for number, (name, (share, check)) in enumerate(CHECKS.items()):
        trial.rng = np.random.default_rng([seed, 2, number])
        if trial.rng.random() < share if only is None else name in only:
            try:
                if check(trial) is not False:
                    outcomes.append(Outcome(name, "passed"))
            except Exception as error:
                outcomes.append(_failure(name, error))
    return outcomes
