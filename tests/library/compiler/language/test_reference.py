"""The language's reference is current, and its models build."""

import re

import numpy as np
import pytest

from bayesd.compiler.language.reference import with_tables
from tests.modelling import codes, model_of, sample
from tests.running_service import ROOT

PAGE = (ROOT / "docs/language.md").read_text()
DATA = {"y": [1.0, 2.5, 0.5], "x": [0.1, 0.2, 0.3], "group": ["a", "b", "a"], "alive": [0, 1, 0], "size": [4, 7, 4]}


def test_the_tables_are_those_of_the_code():
    assert with_tables(PAGE) == PAGE, "run `make format`"


@pytest.mark.parametrize("text", re.findall(r"```model\n(.*?)```", PAGE, re.S))
def test_the_models_shown_are_valid(text):
    assert model_of(text, DATA).observed == ["y"]


def field_data():
    rng, site, x = np.random.default_rng(0), np.repeat(np.arange(8), 5), np.arange(1.0, 41)
    columns = {
        "x": x,
        "next_visit": x + 3,
        "site": site,
        "left": np.arange(7),
        "right": np.arange(1, 8),
        "y": np.where(x % 20 < 10, -2, 2) + rng.normal(0, 0.7, 40),
        "count": rng.binomial(np.where(site < 4, 9, 3), 0.6),
        "seen": rng.binomial(1, 0.6 * (site % 3 > 0)),
        "rating": rng.choice(["poor", "fair", "good"], 40),
        "spent": rng.lognormal(size=40) * (x % 3 > 0),
        "angle": rng.vonmises(1, 3, 40),
        "dose": np.where(x % 9, rng.normal(size=40), None),
    }
    return {name: own.tolist() for name, own in columns.items()}


STRUCTURES = re.findall(r"```model\n(.*?)```", (ROOT / "docs/structures.md").read_text(), re.S)


@pytest.mark.parametrize("text", STRUCTURES, ids=lambda text: text[2:20])
def test_each_structure_shown_converges(text):
    result, _ = sample(text, field_data(), missing="impute")
    assert result.converged and codes(result) <= {"divergences"}  # a `gev` has a wall that moves
