"""The language's reference is current, and its models build."""

import re

import pytest

from bayesd.compiler.language.reference import with_tables
from tests.modelling import model_of
from tests.running_service import ROOT

PAGE = (ROOT / "docs/language.md").read_text()
DATA = {"y": [1.0, 2.5, 0.5], "x": [0.1, 0.2, 0.3], "group": ["a", "b", "a"], "alive": [0, 1, 0], "size": [4, 7, 4]}


def test_the_tables_are_those_of_the_code():
    assert with_tables(PAGE) == PAGE, "run `make format`"


@pytest.mark.parametrize("text", re.findall(r"```model\n(.*?)```", PAGE, re.S))
def test_the_models_shown_are_valid(text):
    assert model_of(text, DATA).observed == ["y"]
