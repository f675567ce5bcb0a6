"""A model's data, from a folder of cases or generated."""

import json
from pathlib import Path

import numpy as np

from benchmarks.samplers import generators
from benchmarks.samplers.generators import Data
from benchmarks.samplers.models import DYNAMIC

DATA_SEED = 0


def load(model: str, cases: Path | None) -> tuple[Data, str]:
    """Return the data and where they came from: `cases` if it holds the model, else `generated`."""
    generated = getattr(generators, model)(np.random.default_rng(DATA_SEED))
    suite, name = ("dynamics", model.replace("_", "-")) if model in DYNAMIC else ("posteriordb", model)
    case = json.loads((cases / "cases" / f"{suite}.json").read_text()).get(name) if cases else None
    if cases is None or case is None:
        return generated, "generated"
    stored = json.loads((cases / "data" / case["data_file"]).read_text())
    # The generator's keys are the columns that the model uses.
    return {key: np.array(stored[key]) if np.ndim(stored[key]) else stored[key] for key in generated}, "cases"


def group_index(labels: np.ndarray) -> tuple[int, np.ndarray]:
    """Return the number of groups and each row's group, counted from 0 in bayesd's (sorted) order."""
    distinct, index = np.unique(labels, return_inverse=True)
    return len(distinct), index


def lags(y: np.ndarray, order: int) -> np.ndarray:
    """Return the design matrix of an autoregression, nearest lag first."""
    return np.column_stack([y[order - lag : -lag] for lag in range(1, order + 1)])
