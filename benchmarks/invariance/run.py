"""Runs the checks of a case, and tells their outcomes apart."""

import re
import traceback
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bayesd.core.errors import InputError
from benchmarks.invariance import terms
from benchmarks.invariance.cases import Case
from benchmarks.invariance.checks import CHECKS, Trial
from benchmarks.invariance.comparisons import WrongAnswer

FAULTS = ("wrong", "crashed", "refused without cause")
_CARRYING = (terms.Feedback, terms.CarryOver, terms.Doses, terms.Growth)


class Outcome(NamedTuple):
    check: str
    verdict: str
    detail: str = ""


def kind_of(message):
    """Leave out what differs from case to case."""
    return re.sub(r"(`[^`]*`(, | and )?)+", "`…`", re.sub(r"\d[\d,.]*", "N", message.split(". ")[0]))


def _has_cause(case, check, message):
    """Two checks send requests that the manual says some models must refuse."""
    if check == "predict given earlier outcomes":
        return case.has_latent_series and message.startswith("Later rows cannot be conditioned")
    if check == "predict skipping steps with other values":
        return case.has(_CARRYING) and message.startswith("The rows skip steps")
    return False


def _failure(case, name, error):
    if isinstance(error, WrongAnswer):
        return Outcome(name, "wrong", str(error))
    if not isinstance(error, InputError):
        frames = (
            f"{Path(frame.filename).name}:{frame.lineno}" for frame in traceback.extract_tb(error.__traceback__, -4)
        )
        return Outcome(name, "crashed", f"{error!r} at {', '.join(frames)}")
    has_cause = _has_cause(case, name, error.message)
    return Outcome(name, "refused" if has_cause else "refused without cause", error.message)


def outcomes_of(seed, only=None):
    """Each check has its own random numbers, so that one can be repeated alone."""
    case = Case(seed)
    try:
        trial = Trial(case)
    except Exception as error:
        return [_failure(case, "fit", error)]
    outcomes = [Outcome("fit", "passed")]
    for number, (name, (share, check)) in enumerate(CHECKS.items()):
        trial.rng = np.random.default_rng([seed, 2, number])
        if trial.rng.random() < share if only is None else name in only:
            try:
                if check(trial) is not False:
                    outcomes.append(Outcome(name, "passed"))
            except Exception as error:
                outcomes.append(_failure(case, name, error))
    return outcomes
