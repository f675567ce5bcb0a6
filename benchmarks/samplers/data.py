"""A model's data, from a folder of cases or generated."""

import json
from pathlib import Path

import numpy as np

from benchmarks.samplers import generators
from benchmarks.samplers.generators import POVERTY_LEVELS, Data
from benchmarks.samplers.models import DYNAMIC, WITHOUT_SHORTCUT
from benchmarks.samplers.run import NoProgram

DATA_SEED = 0
ELECTION_GROUPS = {"a": "age", "b": "edu", "c": "age_edu", "d": "state", "e": "region_full"}
ELECTION_SCALES = {"a": "s_age", "b": "s_edu", "c": "s_both", "d": "s_state", "e": "s_region"}


def load(model: str, cases: Path | None) -> tuple[Data, str]:
    """Return the data and where they came from: `cases` if it holds the model, else `generated`."""
    generated = getattr(generators, model)(np.random.default_rng(DATA_SEED))
    name = model.replace("_", "-") if model in DYNAMIC + WITHOUT_SHORTCUT else model
    suites = ("posteriordb", "dynamics", "multilevel", "families") if cases and model != "measurement_error" else ()
    found = [json.loads(Path(cases or "", "cases", f"{suite}.json").read_text()).get(name) for suite in suites]
    if cases is None or not (case := next(filter(None, found), None)):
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


def prepared(model: str, data: Data) -> Data:
    """Add what a peer's user works out beforehand: design matrices, and groups counted from 0 with their number."""
    own = dict(data)
    for name in data.keys() & {*ELECTION_GROUPS.values(), "cohort", "student", "lecturer", "subject"}:
        own[f"n_{name}"], own[name] = group_index(data[name])
    if model == "election":
        x = np.column_stack([data["black"], data["female"], data["v_prev_full"], data["female"] * data["black"]])
        own |= {"X": (x - x.mean(axis=0)) / x.std(axis=0), "centre": x.mean(axis=0), "spread": x.std(axis=0)}
    if model == "ordinal":
        own = {"X": np.column_stack([(data["age"] - 45) / 10, data["gender"] == "male"])}
        own["y"] = np.array([POVERTY_LEVELS.index(level) for level in data["poverty"]])
    if model == "sparse_logistic":
        own["N"] = len(data["y"])
    if model == "zero_inflated":
        own["X"] = np.column_stack([np.ones(len(data["art"])), data["ment"] / 10, data["kids"]])
    return own


def stan_program(model: str) -> Path:
    if not (path := Path(__file__).parent / "stan" / f"{model}.stan").exists():
        raise NoProgram
    return path


def for_stan(model: str, data: Data) -> Data:
    own = prepared(model, data)
    given = own | {name: own[name] + 1 for name in own if f"n_{name}" in own}  # Stan counts groups from 1
    return given | {"n": max(len(column) for column in own.values() if hasattr(column, "__len__"))}
